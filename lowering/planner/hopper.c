// Plans the Hopper schedule.
#include "lowering/parts/stage.h"
#include "lowering/parts/warpgroup_products.h"
#include "lowering/planner/planner.h"
#include "lowering/schedules/schedules.h"

static bool wgmma_reads(const Fields *fields, Format format) {
  const FormatInfo *info = format_info(format.kind);
  return info->dtype == tensor_dtype(fields->dtype) || info->coefficients == COEFFICIENTS_SCALE_BESIDE;
}

bool suits_hopper(const Planner *p) {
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

bool plan_hopper(const Planner *p, KernelPlan *plan) {
  const Fields *fields = p->fields;
  Choices *choices = p->choices;
  *plan = (KernelPlan){.schedule = SCHEDULE_HOPPER,
                       .gang = 1,
                       .blocks_per_sm = 1,
                       .resident = 1,
                       .least_piece = 512,
                       .merges_apart = true};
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
