// The latent schedule's multiplying warpgroups. They weigh alternate tiles, and hand each other the weights
// and the softmax's references. For a pair of tiles A and B:
//
//   leader:    Q A'   weigh A   add A             add B
//   follower:         Q B'      add A   weigh B   add B
//
// So each softmax hides behind the other's products, and A is refilled while B is added.
#include "lowering/parts/queries.h"
#include "lowering/schedules/latent.h"

enum { LEADER, FOLLOWER };
enum { GROUP_WARPS = WARPGROUP / WARP };

typedef struct {
  Hopper h; // the rings of both parts follow one cursor
  const Kernel *k;
  Value leads;        // the warpgroup
  Value warp, thread; // within it
  Value exchange;
  ScoreLayout layout;
  // For the current item
  Item item;
  Value tiles, queries_at;
  Softmax softmax;
  Var *sums;
} Consumer;

static int sum_count(const Consumer *c) { return c->k->fields->value_dim / 4; }
static int weight_words(const Consumer *c) { return c->h.plan->keys / 4; }
static Operand operand(const Consumer *c, Side side) { return hopper_operand(&c->h, side); }
static bool has_own_values(const Consumer *c) { return !c->k->fields->value_in_key; }

static void sync_both(const Consumer *c) { ring_meet(&c->h.rings[RING_MEETING]); }

// Handing over. Threads of the same number hold the same elements.
// They take turns, so whoever writes has read what was there.

static Value weights_address(const Consumer *c, int word) {
  return add(mad(c->thread, VECTOR_BYTES, c->exchange), WEIGHTS_AT + 4 * word * WARPGROUP);
}

static Value references_address(const Consumer *c) {
  return add(mad(divide(c->thread, 4), VECTOR_BYTES, c->exchange), REFERENCES_AT);
}

static void send_weights(const Consumer *c, int sender, const Value *weights) {
  Builder *b = c->k->b;
  const Softmax *softmax = &c->softmax;
  for (int word = 0; word < weight_words(c); word += 4)
    store_shared_words(b, ALWAYS, weights_address(c, word), VECTOR_BYTES, weights + word);
  Value references[4] = {get(softmax->tops[0]), get(softmax->tops[1]), get(softmax->value_power),
                         const_f32(0)};
  sync_warp(b);
  store_shared_words(b, eq(c->layout.lane_key, 0), references_address(c),
                     softmax->scales_values ? VECTOR_BYTES : 8, references);
  ring_fill(&c->h.rings[RING_FROM_LEADER + sender]);
}

static Value *receive_weights(const Consumer *c, int sender, Rescale *rescale) {
  Builder *b = c->k->b;
  Value *weights = NEW_VALUES(c->k, weight_words(c)), words[4];
  ring_receive(&c->h.rings[RING_FROM_LEADER + sender]);
  load_shared_words(b, ALWAYS, references_address(c), VECTOR_BYTES >> !c->softmax.scales_values, words);
  for (int word = 0; word < weight_words(c); word += 4)
    load_shared_words(b, ALWAYS, weights_address(c, word), VECTOR_BYTES, weights + word);
  Value tops[2] = {as_f32(words[0]), as_f32(words[1])};
  *rescale = softmax_follow(&c->softmax, tops, c->softmax.scales_values ? as_f32(words[2]) : const_f32(1));
  return weights;
}

// Each has summed only the weights of its own tiles.
static void join_sums(const Consumer *c) {
  Builder *b = c->k->b;
  Value *own = get_all(c->k, c->softmax.sums, 2), others[2], place = choose(c->leads, const_i32(0), 8);
  sync_both(c);
  store_shared_words(b, ALWAYS, add(weights_address(c, 0), place), 8, own);
  sync_both(c);
  load_shared_words(b, ALWAYS, add(weights_address(c, 0), bit_xor(place, 8)), 8, others);
  sync_both(c);
  for (int r = 0; r < 2; r++)
    set(c->softmax.sums[r], add(own[r], as_f32(others[r])));
}

// The steps of a tile

// Of the tile at the cursor of `h`. Its first part is multiplied while the second lands.
static Value *dot_products(const Consumer *c, const Hopper *h, Value step) {
  Pending dots = {0};
  for (int part = 0; part < LATENT_PARTS - has_own_values(c); part++) {
    const StageSide *side = &h->memory.sides[part];
    Value at = ring_await_full(&h->rings[RING_KEYS + part]);
    Plane queries = slab_columns(&h->memory.queries, side->first, side->elements);
    dots = add_dot_products(c->k, operand(c, SIDE_K), dots, &queries, c->queries_at, &side->rows, at);
  }
  Value *elements = by_rows(c->k, await_product(c->k, dots, 0), dots.count);
  IF (c->k->b, ge(add(step, 2), c->tiles))
    ring_release(&c->h.rings[RING_QUERIES]);
  return elements;
}

// The word for each of the thread's keys, from a plane beside the tile.
static Value *words_of_keys(const Consumer *c, const Hopper *h, const Plane *plane) {
  const ScoreLayout *layout = &c->layout;
  Value *words = NEW_VALUES(c->k, layout->key_count);
  Value first = plane_address(c->k, plane, scales_slot(h), layout->lane_key, const_i32(0));
  for (int i = 0; i < layout->key_count; i += 2)
    load_shared_words(c->k->b, ALWAYS, add(first, 4 * layout->key_offsets[i]), 8, words + i);
  return words;
}

static Value *scales_of_keys(const Consumer *c, const Hopper *h, Side side) {
  if (!h->memory.sides[side].scales.bytes)
    return nullptr;
  Value *scales = words_of_keys(c, h, &h->memory.sides[side].scales);
  reals_of_words(c->k->b, DTYPE_F32, scales, c->layout.key_count, scales);
  return scales;
}

static Value *weigh(Consumer *c, int group, const Hopper *h, Value step, Value *elements, Rescale *rescale) {
  const Kernel *k = c->k;
  TileFacts facts = {.tile = hopper_tile(h, &c->item, step)};
  if (k->fields->topk)
    facts.selected = words_of_keys(c, h, &h->memory.selected);
  if (k->fields->topk && k->operation->facts.mask_is_true) {
    Value pair[2], first = modulo(mul(k->lane, 2), h->plan->keys);
    load_shared_words(k->b, ALWAYS,
                      plane_address(k, &h->memory.selected, scales_slot(h), first, const_i32(0)), 8, pair);
    facts.tile.partial = vote_any(k->b, lt(bit_or(pair[0], pair[1]), 0));
  }
  facts.key_scales = facts.value_scales = scales_of_keys(c, h, SIDE_K);
  if (has_own_values(c)) {
    facts.value_scales = scales_of_keys(c, h, SIDE_V);
    Hopper staying = latent_ahead(h, const_i32(0)); // the cursor moves on with the values
    ring_release(&staying.rings[RING_KEYS]);
  }
  *rescale = softmax_step(&c->softmax, &facts, elements);
  Value *weights = weights_as_operand(k, operand(c, SIDE_V), elements, h->plan->keys);
  send_weights(c, group, weights);
  return weights;
}

static int part_with_values(const Consumer *c, int group) { return has_own_values(c) ? SIDE_V : group; }

// Of the tile at the cursor. Whoever weighed it has seen K land.
static Pending start_values(const Consumer *c, int group, Value *weights, const Rescale *rescale) {
  const Fields *fields = c->k->fields;
  const StageSide *side = &c->h.memory.sides[part_with_values(c, group)];
  const Ring *ring = &c->h.rings[RING_KEYS + part_with_values(c, group)];
  Plane values =
      slab_columns(&side->rows, fields->value_offset + latent_first_column(fields, group) - side->first,
                   fields->value_dim / 2);
  rescale_sums(c->k, rescale, c->sums, sum_count(c));
  Value at = has_own_values(c) ? ring_await_full(ring) : ring_slot(ring);
  return start_weighted_values(c->k, operand(c, SIDE_V), get_all(c->k, c->sums, sum_count(c)), weights,
                               &values, at);
}

static void finish_values(const Consumer *c, int group, Pending values) {
  set_all(c->sums, await_product(c->k, values, 0), sum_count(c));
  ring_release(&c->h.rings[RING_KEYS + part_with_values(c, group)]);
}

static Pending start_others_values(const Consumer *c, int group) {
  Rescale rescale;
  Value *weights = receive_weights(c, !group, &rescale);
  return start_values(c, group, weights, &rescale);
}

static void lead(Consumer *c) {
  Builder *b = c->k->b;
  FOR (b, step, 0, c->tiles, 2) {
    Rescale rescale;
    Value *weights = weigh(c, LEADER, &c->h, step, dot_products(c, &c->h, step), &rescale);
    finish_values(c, LEADER, start_values(c, LEADER, weights, &rescale));
    IF (b, lt(add(step, 1), c->tiles))
      finish_values(c, LEADER, start_others_values(c, LEADER));
  }
}

static void follow(Consumer *c) {
  Builder *b = c->k->b;
  bool overlaps = c->h.plan->overlaps_softmax;
  FOR (b, step, 1, c->tiles, 2) {
    Rescale rescale;
    Hopper next = latent_ahead(&c->h, const_i32(1));
    Value *elements = dot_products(c, &next, step);
    Pending values = start_others_values(c, FOLLOWER);
    if (!overlaps)
      finish_values(c, FOLLOWER, values);
    Value *weights = weigh(c, FOLLOWER, &next, step, elements, &rescale);
    if (overlaps)
      finish_values(c, FOLLOWER, values);
    finish_values(c, FOLLOWER, start_values(c, FOLLOWER, weights, &rescale));
  }
  IF (b, ne(bit_and(c->tiles, 1), 0))
    finish_values(c, FOLLOWER, start_others_values(c, FOLLOWER));
}

// The leader makes Q ready for both. Gives the scale that goes with it.
static Value adjust_queries(const Consumer *c) {
  const Kernel *k = c->k;
  Builder *b = k->b;
  const Plane *plane = &c->h.memory.queries;
  Scale scale = scale_of(k, c->item.kv_head);
  bool narrows = operand(c, SIDE_K) != operand_of(k->fields->dtype);
  Value first_row = mul(c->warp, WARP_ROWS), power = add(mad(c->warp, 4, c->exchange), MAGNITUDES_AT);
  IF (b, either(narrows, queries_need_adjusting(k, scale))) {
    IF (b, c->leads) {
      queries_adjust(k,
                     &(QueryRows){plane, c->queries_at, c->h.plan, &c->item, c->item.kv_head, const_i32(0)},
                     first_row, WARP_ROWS, scale);
      if (narrows)
        store_shared(b, eq(k->lane, 0), power, narrow_queries(k, plane, c->queries_at, first_row));
      hw(b, FENCE_ASYNC, .imm = {0});
    }
    sync_both(c);
  }
  return narrows ? mul(scale.magnitude, as_f32(load_shared(b, power))) : scale.magnitude;
}

static void attend_to_item(Consumer *c) {
  const Kernel *k = c->k;
  c->tiles = item_tiles(&c->item);
  c->queries_at = ring_await_full(&c->h.rings[RING_QUERIES]);
  c->softmax = softmax_open(k, c->h.plan, &c->item, &c->layout, c->item.kv_head, adjust_queries(c));
  c->sums = new_vars(k, sum_count(c), const_f32(0));
  IF (k->b, le(c->tiles, choose(c->leads, const_i32(LEADER), FOLLOWER)))
    ring_release(&c->h.rings[RING_QUERIES]);
  IF (k->b, c->leads)
    lead(c);
  ELSE (k->b)
    follow(c);
  join_sums(c);
}

void latent_consume(const Hopper *h) {
  const Kernel *k = h->k;
  Consumer c = {.h = latent_ahead(h, const_i32(0)),
                .k = k,
                .leads = lt(k->warp, 2 * GROUP_WARPS),
                .warp = modulo(k->warp, GROUP_WARPS),
                .thread = modulo(k->thread, WARPGROUP),
                .exchange = add(k->shared, h->memory.exchange)};
  c.layout = warpgroup_layout(k, mul(c.warp, WARP_ROWS), h->plan->keys);
  Value first_column = choose(c.leads, const_i32(latent_first_column(k->fields, LEADER)),
                              latent_first_column(k->fields, FOLLOWER));
  LOOP (k->b) {
    Value slot = hopper_next_item(h, &c.item);
    attend_to_item(&c);
    hopper_finish_item(h, slot, &c.softmax, c.sums, sum_count(&c), first_column);
  }
}
