// Chooses each kernel's schedule and sizes from the description and the target alone.
#include "lowering/plan.h"

#include "dialect/attn.h"
#include "dialect/context.h"
#include "lowering/choices.h"
#include "lowering/parts/warp_products.h"
#include "lowering/parts/warpgroup_products.h"
#include "lowering/passes.h"
#include "lowering/schedules/schedules.h"

enum {
  STREAMING_WARPS = 8,
  STEP_BYTES = 8192,    // of the cache, that a decoding warp takes at a time
  TILE_REGISTERS = 168, // of a streaming thread's 255, for Q, O and the scores
  THRIFT_REGISTERS = 32,
  MERGE_APART_BYTES = 8192 // a split's part above this is too much for one block to merge many of
};

static const Allowed FLAG = {0, 1, 1};

typedef struct {
  const Fields *fields;
  const Target *target;
  HookFacts facts;
  Choices *choices;
  int thrift; // of the kernel being planned
} Planner;

static int power_of_two_above(int n) { return n <= 1 ? 1 : 2 * power_of_two_above(int_ceil_div(n, 2)); }
static int greatest_common_divisor(int a, int b) { return b ? greatest_common_divisor(b, a % b) : a; }

// Tiles start where a query's keys do, unless pages or dropout's stream want them aligned.
static int choose_key_step(const Fields *fields, int keys) {
  if (fields->dropout > 0)
    return int_alignment(keys, 32);
  return fields->page_size ? greatest_common_divisor(fields->page_size, keys) : 1;
}

static bool fits_shared_memory(const Planner *p, const KernelPlan *plan) {
  return plan->shared_bytes <= p->target->block_shared_bytes;
}

// Streaming

static int tile_registers(const Planner *p, int warp_rows, int keys, bool shared_queries) {
  const Fields *fields = p->fields;
  int scores = warp_rows * keys / WARP,
      per_row = 2 + 2 * p->facts.range_count + 2 * fields->input_count + !p->facts.mask_exact;
  StageSide side = side_of(fields, SIDE_K);
  int shift_groups = side.format.kind == FORMAT_INT4 ? side.format.groups : 0;
  return output_fragment_words(fields, warp_rows) +
         (shared_queries ? 0 : query_fragment_words(fields, warp_rows)) + scores +
         warp_rows / 4 * (per_row + shift_groups);
}

static bool fits_registers(const Planner *p, int warp_rows, int keys, bool shared_queries) {
  return tile_registers(p, warp_rows, keys, shared_queries) <= TILE_REGISTERS - THRIFT_REGISTERS * p->thrift;
}

static void size_streaming(const Planner *p, KernelPlan *plan) {
  plan->schedule = SCHEDULE_STREAMING;
  plan->rows = plan->warp_rows * plan->team_warps;
  plan->threads = WARP * plan->team_warps * plan->teams;
  plan->key_step = choose_key_step(p->fields, plan->keys);
  plan->shared_bytes = streaming_shared_bytes(p->fields, plan);
}

// Gives up stages, then keys, then teams, then rows, until the block fits.
static bool fit_streaming(const Planner *p, KernelPlan *plan) {
  int stages = plan->stages;
  for (size_streaming(p, plan); !fits_shared_memory(p, plan); size_streaming(p, plan))
    if (plan->stages > 2)
      plan->stages--;
    else if (plan->keys > MMA_KEYS)
      plan->keys /= 2, plan->stages = stages;
    else if (plan->teams > 1)
      plan->teams /= 2, plan->stages = stages;
    else if (plan->team_warps > 1)
      plan->team_warps /= 2, plan->stages = stages;
    else
      return false;
  return true;
}

static void choose_streaming(const Planner *p, const char *part, KernelPlan *plan) {
  plan->warp_rows = chosen(p->choices, part, "warp_rows", (Allowed){MMA_ROWS, 32, -1}, plan->warp_rows);
  plan->team_warps = chosen(p->choices, part, "team_warps", (Allowed){1, 8, -1}, plan->team_warps);
  plan->keys = chosen(p->choices, part, "keys", (Allowed){MMA_KEYS, 128, -1}, plan->keys);
  plan->stages = chosen(p->choices, part, "stages", (Allowed){2, 8, 1}, plan->stages);
  plan->shared_queries = chosen(p->choices, part, "shared_queries", FLAG,
                                !fits_registers(p, plan->warp_rows, plan->keys, false));
  plan->blocks_per_sm = chosen(p->choices, part, "blocks_per_sm", (Allowed){1, 4, 1}, 1);
  plan->resident = chosen(p->choices, part, "resident", (Allowed){1, 4, 1}, plan->blocks_per_sm);
}

static bool plan_decode(const Planner *p, KernelPlan *plan) {
  const Fields *fields = p->fields;
  int group = group_size(fields), key_bytes = stage_layout(fields, MMA_KEYS, false).bytes / MMA_KEYS;
  plan->keys = key_bytes * 2 * MMA_KEYS <= STEP_BYTES * 9 / 8 && p->thrift < 2 ? 2 * MMA_KEYS : MMA_KEYS;
  plan->warp_rows =
      group > MMA_ROWS && fits_registers(p, 2 * MMA_ROWS, plan->keys, false) ? 2 * MMA_ROWS : MMA_ROWS;
  plan->team_warps = int_min(power_of_two_above(int_ceil_div(group, plan->warp_rows)), STREAMING_WARPS);
  plan->stages = 3;
  choose_streaming(p, "decode", plan);
  plan->teams = chosen(p->choices, "decode", "teams",
                       (Allowed){1, int_min(32 / plan->team_warps, plan->team_warps > 1 ? 8 : 16), -1},
                       STREAMING_WARPS / plan->team_warps);
  if (!fit_streaming(p, plan))
    return false;
  int gang =
      chosen(p->choices, "decode", "gang", (Allowed){1, 16, -1}, fields->batch_invariant ? 4 : plan->teams);
  plan->gang = int_alignment(fields->kv_heads, int_min(gang, plan->teams));
  plan->merges_apart = chosen(p->choices, "decode", "merges_apart", FLAG,
                              int_min(group, plan->rows) * fields->value_dim * 4 > MERGE_APART_BYTES);
  return true;
}

// The decode kernel with twice the rows, for a few queries at a time. It serves the same work list.
static void plan_draft(const Planner *p, const KernelPlan *decode, KernelPlan *plan) {
  KernelPlan draft = *decode;
  draft.warp_rows *= 2;
  draft.resident = draft.blocks_per_sm;
  size_streaming(p, &draft);
  bool worth_it = !p->thrift && decode->rows == MMA_ROWS && !p->fields->topk && !p->fields->batch_invariant &&
                  fits_registers(p, draft.warp_rows, draft.keys, draft.shared_queries) &&
                  fits_shared_memory(p, &draft);
  if (chosen(p->choices, "draft", "wanted", FLAG, true) && worth_it)
    *plan = draft;
}

static bool plan_streaming_prefill(const Planner *p, KernelPlan *plan) {
  *plan = (KernelPlan){.teams = 1,
                       .gang = 1,
                       .team_warps = STREAMING_WARPS,
                       .keys = p->thrift < 3 ? 2 * MMA_KEYS : MMA_KEYS,
                       .stages = 3,
                       .warp_rows = 32,
                       .merges_apart = true};
  while (plan->warp_rows > MMA_ROWS && !fits_registers(p, plan->warp_rows, plan->keys, plan->warp_rows < 32))
    plan->warp_rows /= 2;
  choose_streaming(p, "prefill", plan);
  return fit_streaming(p, plan);
}

// Hopper

static bool wgmma_reads(const Fields *fields, Format format) {
  const FormatInfo *info = format_info(format.kind);
  return info->dtype == tensor_dtype(fields->dtype) || info->coefficients == COEFFICIENTS_SCALE_BESIDE;
}

static bool suits_hopper(const Planner *p) {
  const Fields *fields = p->fields;
  return p->target->has_wgmma && dtype_bytes(fields->dtype) == 2 && wgmma_reads(fields, fields->k_format) &&
         wgmma_reads(fields, fields->v_format) && !fields->value_in_key && fields->head_dim <= 256 &&
         fields->value_dim <= 256;
}

static void size_hopper(const Planner *p, KernelPlan *plan) {
  const Fields *fields = p->fields;
  plan->key_step = choose_key_step(fields, plan->keys);
  int box = fields->page_size ? greatest_common_divisor(fields->page_size, plan->key_step) : plan->keys;
  plan->box_rows =
      chosen(p->choices, "prefill", "bulk", FLAG, true) && box % 8 == 0 && !hopper_widens(fields) ? box : 0;
  plan->shared_bytes = hopper_shared_bytes(fields, plan);
}

// The most keys whose scores and weights fit beside O, with room for what the hooks keep.
static int hopper_keys(const Planner *p, const KernelPlan *plan) {
  const Fields *fields = p->fields;
  int registers = hopper_consumer_registers(plan) - 40 - 8 * p->thrift - 4 * (p->facts.range_count - 1) -
                  6 * fields->input_count - fields->value_dim / 2;
  int quarters = 3 + has_token_scales(fields, SIDE_K) + has_token_scales(fields, SIDE_V) +
                 (p->facts.streamed_input >= 0) + !p->facts.mask_exact;
  int step = fields->dropout > 0 ? 32 : WGMMA_DEPTH;
  return int_max(int_min(registers * 4 / quarters / step * step, 128), step);
}

static bool plan_hopper(const Planner *p, KernelPlan *plan) {
  const Fields *fields = p->fields;
  Choices *choices = p->choices;
  *plan = (KernelPlan){
      .schedule = SCHEDULE_HOPPER, .gang = 1, .blocks_per_sm = 1, .resident = 1, .merges_apart = true};
  plan->consumers = chosen(choices, "prefill", "consumers", (Allowed){2, 3, 1}, 2);
  plan->rows = WGMMA_ROWS * plan->consumers;
  plan->threads = WARPGROUP * (plan->consumers + 1);
  plan->producer_registers = chosen(choices, "prefill", "producer_registers", (Allowed){24, 120, 8},
                                    (hopper_widens(fields) ? 72 : 56) + 16 * ((p->thrift + 1) / 2));
  plan->keys = chosen(choices, "prefill", "keys", (Allowed){WGMMA_DEPTH, MAX_TILE_KEYS, WGMMA_DEPTH},
                      hopper_keys(p, plan));
  plan->stages = chosen(choices, "prefill", "stages", (Allowed){2, 6, 1}, 2);
  plan->query_stages = chosen(choices, "prefill", "query_stages", (Allowed){1, 3, 1}, 2);
  plan->ping_pong = chosen(choices, "prefill", "ping_pong", FLAG, true);
  plan->late_wait = chosen(choices, "prefill", "late_wait", FLAG, !plan->ping_pong);
  for (size_hopper(p, plan); !fits_shared_memory(p, plan); size_hopper(p, plan))
    if (plan->query_stages > 1)
      plan->query_stages--;
    else if (plan->keys > WGMMA_DEPTH)
      plan->keys -= WGMMA_DEPTH;
    else
      return false;
  return true;
}

static LinePlan plan_line(const Planner *p) {
  Allowed steps = {1, 1024, 1};
  return (LinePlan){
      .item_steps = chosen(p->choices, "line", "item_steps", steps, 1),
      .least_share = chosen(p->choices, "line", "least_share", steps, 2),
      .least_piece = chosen(p->choices, "line", "least_piece", steps, 2),
      .steps_per_gang = chosen(p->choices, "line", "steps_per_gang", steps, 8),
      .most_splits = chosen(p->choices, "line", "most_splits", steps, p->fields->batch_invariant ? 32 : 64),
  };
}

static const char *unsupported(const Fields *fields) {
  if (fields->k_format.kind == FORMAT_FP8_MLA || fields->v_format.kind == FORMAT_FP8_MLA)
    return "no schedule reads the format fp8_mla";
  if (fields->append || fields->rope != ROPE_NONE)
    return "no schedule appends or rotates";
  if (fields->topk && fields->dropout > 0)
    return "dropout draws its numbers for runs of neighbouring keys, which `select = topk` does not have";
  return NULL;
}

static const Planner *for_role(Planner *p, Arena *arena, Role role) {
  const char *kernel = arena_format(arena, "%s_%s", p->fields->name, role_name(role));
  p->thrift = chosen(p->choices, "thrift", kernel, (Allowed){0, MOST_THRIFT, 1}, 0);
  return p;
}

static bool plan_operation(Planner *p, Arena *arena, MlirOperation operation) {
  MlirLocation location = mlirOperationGetLocation(operation);
  const char *reason = unsupported(p->fields);
  if (reason)
    return report_error(location, "cannot compile '%s': %s", p->fields->name, reason);
  Plan plan = {.line = plan_line(p)};
  KernelPlan *prefill = &plan.kernels[ROLE_PREFILL];
  bool fits = plan_decode(for_role(p, arena, ROLE_DECODE), &plan.kernels[ROLE_DECODE]);
  if (fits && !p->fields->topk) {
    plan_draft(for_role(p, arena, ROLE_DRAFT), &plan.kernels[ROLE_DECODE], &plan.kernels[ROLE_DRAFT]);
    for_role(p, arena, ROLE_PREFILL);
    bool hopper = chosen(p->choices, "prefill", "hopper", FLAG, true) && suits_hopper(p);
    fits = hopper ? plan_hopper(p, prefill) : plan_streaming_prefill(p, prefill);
  }
  if (!fits)
    return report_error(location,
                        "cannot compile '%s': even its smallest tiles need more than the %d bytes of shared "
                        "memory that %s has",
                        p->fields->name, p->target->block_shared_bytes, p->target->name);
  plan_write(operation, &plan);
  return true;
}

bool pass_plan(Arena *arena, MlirModule module) {
  const Target *target = attn_module_target(module);
  int count;
  MlirOperation *operations = attn_module_operations(arena, module, &count);
  if (!target || !count)
    return target;
  Choices choices =
      choices_parse(arena, mlirOperationGetLocation(operations[0]), attn_module_choices(arena, module));
  bool ok = true;
  for (int i = 0; i < count; i++) {
    Fields fields = attn_fields(arena, operations[i]);
    if (fields.kind == OPERATION_ATTENTION)
      ok = plan_operation(&(Planner){&fields, target, hooks_facts(arena, operations[i]), &choices}, arena,
                          operations[i]) &&
           ok;
  }
  return ok && choices_finish(&choices);
}
