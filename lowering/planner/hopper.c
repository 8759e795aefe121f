// Plans the Hopper schedule.
#include "lowering/parts/input_stream.h"
#include "lowering/parts/stage.h"
#include "lowering/parts/warpgroup_products.h"
#include "lowering/passes.h"
#include "lowering/planner/planner.h"
#include "lowering/schedules/schedules.h"

// Wider tiles read Q less often, but waste more along a mask's edge.
enum { USUAL_KEYS = 128, UNMASKED_KEYS = 176, OTHER_REGISTERS = 28, PRODUCT_REGISTERS = 32 };

// The loaders multiply a group's coefficients in. What that rounds away from K is well inside the contract
// only where bf16 sets the bound.
static bool wgmma_reads(const Fields *fields, Side side) {
  StageSide stored = side_of(fields, side);
  const FormatInfo *info = format_info(stored.format.kind);
  int group = format_group_elements(stored.format, stored.dim);
  if (group)
    return (side == SIDE_V || has_bf16_bound(fields)) && info->coefficients != COEFFICIENTS_GROUP_SCALES &&
           stored.dim % WGMMA_DEPTH == 0;
  return info->dtype == tensor_dtype(fields->dtype) || info->coefficients == COEFFICIENTS_SCALE_BESIDE;
}

bool suits_hopper(const Planner *p) {
  const Fields *fields = p->fields;
  return p->target->has_wgmma && p->thrift < MOST_THRIFT && dtype_bytes(fields->dtype) == 2 &&
         wgmma_reads(fields, SIDE_K) && wgmma_reads(fields, SIDE_V) && !fields->value_in_key &&
         fields->head_dim <= 256 && fields->value_dim <= 256;
}

// The most keys that an item's rows can see, with the slack of a tile's alignment; 0 if unbounded.
static int band_keys(const Planner *p, const KernelPlan *plan, int key_step) {
  int group = group_size(p->fields), tokens = int_ceil_div(plan->rows, group) + (plan->rows % group != 0);
  bool narrow = p->facts.most_keys && p->facts.most_keys <= MAX_TILE_KEYS && p->facts.range_count == 1;
  return narrow ? (int)p->facts.most_keys + tokens + key_step - 1 : 0;
}

int choose_box_rows(const Planner *p, const KernelPlan *plan) {
  const Fields *fields = p->fields;
  int box = fields->page_size ? greatest_common_divisor(fields->page_size, plan->key_step) : plan->keys;
  bool aligned = fields->head_dim % VECTOR_BYTES == 0 && fields->value_dim % VECTOR_BYTES == 0 &&
                 !format_is_packed(fields->k_format) && !format_is_packed(fields->v_format);
  bool possible = box % 8 == 0 && !fields->topk &&
                  (!hopper_widens(fields) || (plan->schedule == SCHEDULE_HOPPER && aligned));
  return chosen(p->choices, p->part, "bulk", FLAG, true) && possible ? box : 0;
}

static void size_hopper(const Planner *p, KernelPlan *plan) {
  const Fields *fields = p->fields;
  plan->key_step = choose_key_step(fields, plan->keys);
  if (plan->input_stages && plan->key_step % STREAM_KEY_STEP)
    plan->key_step = STREAM_KEY_STEP;
  plan->box_rows = choose_box_rows(p, plan);
  int band = band_keys(p, plan, plan->key_step);
  plan->single_tile = band && band <= plan->keys;
  plan->shared_bytes = hopper_shared_bytes(fields, plan);
}

// The most keys whose scores fit beside O and what the hooks keep. The weights of the tile before take half
// as much again, unless there is none.
static int keys_that_fit(const Planner *p, const KernelPlan *plan, bool single_tile) {
  const Fields *fields = p->fields;
  int others = OTHER_REGISTERS + 12 * p->thrift + 4 * (p->facts.range_count - 1) + 6 * fields->input_count +
               16 * (fields->dropout > 0);
  int quarters = 2 + !single_tile + (has_token_scales(fields, SIDE_K) || has_token_scales(fields, SIDE_V)) +
                 2 * (plan->input_stages > 0) + 2 * p->facts.score_gathers +
                 (!p->facts.mask_exact && (!p->facts.key_block || p->thrift));
  // ptxas also wants each product to fit the registers that a thread starts with.
  return int_min((hopper_consumer_registers(plan) - others - fields->value_dim / 2) * 4 / quarters,
                 2 * (hopper_launch_registers(plan) - PRODUCT_REGISTERS));
}

static int key_multiple(const Planner *p, const KernelPlan *plan) {
  bool two_loaders = plan->threads > WARPGROUP * (plan->consumers + 1);
  return p->fields->dropout > 0 || two_loaders ? 32 : WGMMA_DEPTH;
}

// A narrow band gets the fewest equal tiles that cover it.
static int choose_keys(const Planner *p, const KernelPlan *plan) {
  int step = key_multiple(p, plan);
  int most = int_max(int_min(keys_that_fit(p, plan, false),
                             p->facts.mask_is_true && !p->fields->page_size ? UNMASKED_KEYS : USUAL_KEYS) /
                         step * step,
                     step);
  int band = band_keys(p, plan, p->fields->page_size || plan->input_stages || step > WGMMA_DEPTH ? step : 1);
  // A tile that straddles two of a table's blocks is visited for either, and masked.
  while (!band && p->facts.key_block % step == 0 && p->facts.key_block % most)
    most -= step;
  if (!band)
    return most;
  int whole = int_round_up(band, step);
  return whole <= int_min(keys_that_fit(p, plan, true), MAX_TILE_KEYS)
             ? whole
             : int_round_up(int_ceil_div(band, int_ceil_div(band, most)), step);
}

static void share_registers(const Planner *p, KernelPlan *plan, int consumers) {
  const Fields *fields = p->fields;
  plan->consumers = consumers;
  plan->rows = WGMMA_ROWS * consumers;
  bool may_help = hopper_widens(fields) && consumers == 2;
  int producers =
      1 + (chosen(p->choices, p->part, "second_loader", FLAG, p->thrift < 3 && fields->value_dim <= 128) &&
           may_help);
  plan->threads = WARPGROUP * (consumers + producers);
  int registers = consumers > 2 ? 32 : 40;
  if (fields->head_dim > 128 || (consumers > 2 ? p->facts.range_count > 1 : fields->page_size))
    registers = 56;
  if (hopper_widens(fields))
    registers = producers > 1 ? 64 : fields->value_dim <= 128 ? 88 : 72;
  plan->producer_registers = chosen(p->choices, p->part, "producer_registers", (Allowed){24, 120, 8},
                                    registers + 16 / producers * (p->thrift / 2));
}

// A third warpgroup fills the gaps that the others' exponentials leave, and each key serves more rows. It
// gives the keys that then fit, or 0.
static int keys_for_three(const Planner *p, const KernelPlan *plan) {
  KernelPlan three = *plan;
  share_registers(p, &three, 3);
  bool suits = p->has_decode && p->fields->head_dim <= 128 && !hopper_widens(p->fields) && p->thrift < 2 &&
               !p->facts.key_block;
  return suits ? keys_that_fit(p, &three, false) : 0;
}

static bool fill_plan(const Planner *p, KernelPlan *plan) {
  Choices *choices = p->choices;
  plan->keys =
      chosen(choices, p->part, "keys", (Allowed){key_multiple(p, plan), MAX_TILE_KEYS, key_multiple(p, plan)},
             choose_keys(p, plan));
  // Short tiles pass too quickly for two stages to hide memory, unless the score slows them.
  plan->stages = chosen(choices, p->part, "stages", (Allowed){2, 6, 1},
                        plan->least_rows && p->facts.score_is_plain ? 3 : 2);
  plan->query_stages = chosen(choices, p->part, "query_stages", (Allowed){1, 3, 1}, 2);
  // An item's first softmax hides behind no product, so it is best left without a causal mask's edge. But a
  // score such as ALiBi rises toward the last keys, and little is rescaled if those come first.
  plan->ascends = chosen(choices, p->part, "ascends", FLAG, p->facts.score_is_plain);
  plan->ping_pong = chosen(choices, p->part, "ping_pong", FLAG, true);
  for (size_hopper(p, plan); !fits_shared_memory(p, plan); size_hopper(p, plan))
    if (plan->stages > 2 && plan->least_rows)
      plan->stages--;
    else if (plan->query_stages > 1)
      plan->query_stages--;
    else if (plan->keys > key_multiple(p, plan))
      plan->keys -= key_multiple(p, plan);
    else
      return false;
  return true;
}

bool plan_hopper(const Planner *p, KernelPlan *plan) {
  const Fields *fields = p->fields;
  Choices *choices = p->choices;
  *plan = (KernelPlan){.schedule = SCHEDULE_HOPPER,
                       .gang = 1,
                       .blocks_per_sm = 1,
                       .resident = 1,
                       .least_piece = p->has_decode ? 512 : 256,
                       .merges_apart = true};
  if (p->facts.streamed_input >= 0) {
    plan->input_stages = chosen(choices, p->part, "input_stages", (Allowed){1, 4, 1}, 2);
    plan->input_bytes = dtype_bytes(fields->inputs[p->facts.streamed_input].dtype);
  }
  bool three = keys_for_three(p, plan) >= 96;
  share_registers(p, plan, chosen(choices, p->part, "consumers", (Allowed){2, 3, 1}, three ? 3 : 2));
  return fill_plan(p, plan);
}

// Where a third warpgroup leaves room only for short tiles, it pays in large calls alone.
void plan_large(const Planner *p, const KernelPlan *prefill, KernelPlan *plan) {
  KernelPlan large = *prefill;
  bool worth_it = prefill->schedule == SCHEDULE_HOPPER && prefill->consumers == 2 && !p->thrift &&
                  !p->fields->batch_invariant && prefill->box_rows && !prefill->summaries &&
                  !prefill->head_tiles && keys_for_three(p, prefill) >= 80;
  if (!chosen(p->choices, p->part, "wanted", FLAG, true) || !worth_it)
    return;
  // The fewer heads share a tile, the more of it a causal mask wastes.
  large.least_rows = chosen(p->choices, p->part, "least_rows", (Allowed){1, 1 << 20, 1},
                            int_max(8192 / group_size(p->fields), 2048));
  share_registers(p, &large, 3);
  if (fill_plan(p, &large))
    *plan = large;
}
