#include "lowering/schedules/latent.h"

bool latent_scales_keys(const Fields *fields) {
  return has_token_scales(fields, SIDE_K) ||
         format_info(fields->k_format.kind)->coefficients == COEFFICIENTS_GROUP_SCALES;
}

static int middle_element(const Fields *fields) { return fields->value_offset + fields->value_dim / 2; }

// Part 0 is freed first, so it is the larger.
static bool is_low_part(const Fields *fields, int part) {
  return (2 * middle_element(fields) >= fields->head_dim) == (part == 0);
}

int latent_first_column(const Fields *fields, int group) {
  return is_low_part(fields, group) ? 0 : fields->value_dim / 2;
}

static HopperMemory latent_memory(const Fields *fields, const KernelPlan *plan) {
  HopperMemory memory = {.sides = {side_of(fields, SIDE_K), side_of(fields, SIDE_V)}};
  int middle = middle_element(fields);
  for (int part = 0; part < LATENT_PARTS && fields->value_in_key; part++) {
    StageSide *side = &memory.sides[part];
    side->first = is_low_part(fields, part) ? 0 : middle;
    side->elements = is_low_part(fields, part) ? middle : fields->head_dim - middle;
  }
  hopper_place_tiles(&memory, fields, plan);
  if (latent_scales_keys(fields))
    memory.sides[SIDE_K].scales = scalar_plane(&memory.scale_slot_bytes, plan->keys, 4);
  if (!fields->value_in_key && has_token_scales(fields, SIDE_V))
    memory.sides[SIDE_V].scales = scalar_plane(&memory.scale_slot_bytes, plan->keys, 4);
  if (fields->topk)
    memory.selected = scalar_plane(&memory.scale_slot_bytes, plan->keys, 4);
  memory.exchange = memory.bytes;
  memory.bytes += EXCHANGE_BYTES;
  for (RingName name = RING_FROM_LEADER; name <= RING_MEETING; name++)
    memory.rings[name].stages = 1;
  hopper_place_rest(&memory, plan);
  return memory;
}

int latent_shared_bytes(const Fields *fields, const KernelPlan *plan) {
  return latent_memory(fields, plan).bytes;
}

Hopper latent_ahead(const Hopper *h, Value tiles) {
  Hopper ahead = *h;
  Var cursor = new_var(h->k->b, add(get(h->rings[RING_KEYS].cursor), tiles));
  for (int part = 0; part < LATENT_PARTS; part++)
    ahead.rings[RING_KEYS + part].cursor = cursor;
  return ahead;
}

void latent_schedule(const Work *work) {
  const Fields *fields = work->k->fields;
  hopper_run(work, latent_memory(fields, work->plan),
             (HopperRoles){.consume = latent_consume,
                           .load_tile = hopper_widens(fields) ? latent_widen_tile : nullptr,
                           .groups_per_slot = {1, fields->value_in_key ? 1 : work->plan->consumers}});
}
