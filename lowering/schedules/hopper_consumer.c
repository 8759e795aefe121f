// The Hopper schedule's multiplying warpgroups. While the tensor cores add one tile's values, the threads
// take the next tile's softmax.
#include "lowering/parts/input_stream.h"
#include "lowering/parts/numbers.h"
#include "lowering/parts/queries.h"
#include "lowering/parts/warpgroup_products.h"
#include "lowering/schedules/hopper.h"

typedef struct {
  const Hopper *h;
  const Kernel *k;
  Value number;    // of the warpgroup
  Value first_row; // of the warp
  ScoreLayout layout;
  // For the current item
  Item item;
  Value queries_at;
  Softmax softmax;
  InputStream stream;
  Var *sums, *weights;
} Consumer;

static int sum_count(const Consumer *c) { return c->k->fields->value_dim / 2; }
static int weight_words(const Consumer *c) { return c->h->plan->keys / 4; }

static Operand operand(const Consumer *c, Side side) { return hopper_operand(c->h, side); }

// With ping_pong the warpgroups start their products in turn, so that one's softmax hides behind another's.
static void await_turn(const Consumer *c) {
  if (c->h->plan->ping_pong)
    sync_threads(c->k->b, add(c->number, FIRST_CONSUMER_BARRIER), 2 * WARPGROUP);
}

static void pass_turn(const Consumer *c) {
  const KernelPlan *plan = c->h->plan;
  if (plan->ping_pong)
    hw(c->k->b, BARRIER_ARRIVE,
       .in = {add(modulo(add(c->number, 1), plan->consumers), FIRST_CONSUMER_BARRIER)},
       .imm = {2 * WARPGROUP});
}

static Value await_tile(const Consumer *c, Side side) {
  return ring_await_full(&c->h->rings[RING_KEYS + side]);
}

// A fence in the loaders would wait for all their copies. One after a tile's keys also covers the values of
// the tile before.
static Value await_fenced(const Consumer *c, Side side) {
  Value at = await_tile(c, side);
  if (hopper_widens(c->k->fields))
    hw(c->k->b, FENCE_ASYNC, .imm = {0});
  return at;
}

static Pending start_scores(const Consumer *c, Value step, Value keys_at) {
  // This adds 0, but keeps ptxas from holding all of Q's descriptors in registers.
  Value queries_at = add(c->queries_at, bit_and(step, 1 << 30));
  const HopperMemory *memory = &c->h->memory;
  return add_dot_products(c->k, operand(c, SIDE_K), (Pending){0}, &memory->queries, queries_at,
                          &memory->sides[SIDE_K].rows, keys_at);
}

static Pending start_values(const Consumer *c, Value at) {
  const Kernel *k = c->k;
  Value *sums = get_all(k, c->sums, sum_count(c));
  return start_weighted_values(k, operand(c, SIDE_V), sums, get_all(k, c->weights, weight_words(c)),
                               &c->h->memory.sides[SIDE_V].rows, at);
}

static void finish_values(const Consumer *c, Pending values) {
  set_all(c->sums, await_product(c->k, values, 0), sum_count(c));
  ring_release(&c->h->rings[RING_VALUES]);
}

static void request_input(const Consumer *c, Value step) {
  if (c->h->plan->input_stages)
    input_stream_request(&c->stream, step, lt(step, item_tiles(&c->item)),
                         hopper_tile(c->h, &c->item, step).origin);
}

// Turns a tile's dot products into weights, and frees its keys.
static Value *weigh(Consumer *c, Value step, Pending scores, int later, Rescale *rescale) {
  const Kernel *k = c->k;
  const Hopper *h = c->h;
  const ScoreLayout *layout = &c->layout;
  TileFacts facts = {.tile = hopper_tile(h, &c->item, step)};
  Value *elements = by_rows(k, await_product(k, scores, later), scores.count), scales = scales_slot(h);
  facts.key_scales = token_scales(k, &h->memory.sides[SIDE_K], scales, layout->lane_key, layout->key_offsets,
                                  layout->key_count);
  facts.value_scales = token_scales(k, &h->memory.sides[SIDE_V], scales, layout->lane_key,
                                    layout->key_offsets, layout->key_count);
  ring_release(&h->rings[RING_KEYS]);
  if (h->plan->input_stages)
    facts.streamed = input_stream_take(&c->stream, step, layout);
  *rescale = softmax_step(&c->softmax, &facts, elements);
  return elements;
}

static void keep_weights(const Consumer *c, const Value *weights) {
  set_all(c->weights, weights_as_operand(c->k, operand(c, SIDE_V), weights, c->h->plan->keys),
          weight_words(c));
}

static void attend_to_tiles(Consumer *c) {
  const Hopper *h = c->h;
  Builder *b = c->k->b;
  if (h->plan->input_stages) {
    Value own =
        mad(divide(c->first_row, WARP_ROWS), h->memory.warp_input_bytes, add(c->k->shared, h->memory.inputs));
    c->stream = input_stream_open(&c->softmax, own, h->plan->input_stages);
    FOR (b, step, 0, h->plan->input_stages, 1)
      request_input(c, step);
  }
  Rescale rescale;
  keep_weights(c,
               weigh(c, const_i32(0), start_scores(c, const_i32(0), await_fenced(c, SIDE_K)), 0, &rescale));
  request_input(c, const_i32(h->plan->input_stages));
  FOR (b, step, 1, h->plan->single_tile ? const_i32(1) : item_tiles(&c->item), 1) {
    Value keys_at = await_fenced(c, SIDE_K);
    await_turn(c);
    Pending scores = start_scores(c, step, keys_at);
    Pending values = start_values(c, await_tile(c, SIDE_V));
    pass_turn(c);
    Value *weights = weigh(c, step, scores, 1, &rescale);
    finish_values(c, values);
    keep_weights(c, weights);
    request_input(c, add(step, h->plan->input_stages));
    rescale_sums(c->k, &rescale, c->sums, sum_count(c));
  }
  ring_release(&h->rings[RING_QUERIES]);
  finish_values(c, start_values(c, await_fenced(c, SIDE_V)));
}

// A warpgroup without rows or tiles only keeps step with the others.
static void sit_out(const Consumer *c) {
  const Ring *rings = c->h->rings;
  ring_release(&rings[RING_QUERIES]);
  FOR (c->k->b, step, 0, item_tiles(&c->item), 1) {
    await_tile(c, SIDE_K);
    ring_release(&rings[RING_KEYS]);
    IF (c->k->b, gt(step, 0)) {
      await_turn(c);
      pass_turn(c);
    }
    await_tile(c, SIDE_V);
    ring_release(&rings[RING_VALUES]);
  }
}

static void attend_to_item(Consumer *c) {
  const Hopper *h = c->h;
  const Kernel *k = c->k;
  const Item *item = &c->item;
  Builder *b = k->b;
  Value at = ring_await_full(&h->rings[RING_QUERIES]);
  Scale scale = scale_of(k, item->kv_head);
  bool narrows = operand(c, SIDE_K) != operand_of(k->fields->dtype);
  Var magnitude = new_var(b, scale.magnitude);
  IF (b, either(narrows, queries_need_adjusting(k, scale))) {
    queries_adjust(k, &(QueryRows){&h->memory.queries, at, h->plan, item, item->kv_head, const_i32(0)},
                   c->first_row, WARP_ROWS, scale);
    if (narrows)
      set(magnitude, mul(scale.magnitude, narrow_queries(k, &h->memory.queries, at, c->first_row)));
    hw(b, FENCE_ASYNC, .imm = {0});
    sync_threads(b, add(c->number, FIRST_CONSUMER_BARRIER + h->plan->consumers), WARPGROUP);
  }
  c->queries_at = mad(c->number, WGMMA_ROWS * LINE_BYTES, at);
  c->softmax = softmax_open(k, h->plan, item, &c->layout, item->kv_head, get(magnitude));
  c->sums = new_vars(k, sum_count(c), const_f32(0));
  c->weights = new_vars(k, weight_words(c), const_i32(0));
  IF (b, both(gt(item_tiles(item), 0), lt(mul(c->number, WGMMA_ROWS), item->rows)))
    attend_to_tiles(c);
  ELSE (b)
    sit_out(c);
}

void hopper_consume(const Hopper *h) {
  const Kernel *k = h->k;
  Value warp = sub(k->warp, loading_threads(h->plan) / WARP);
  Consumer c = {.h = h, .k = k, .number = divide(warp, WARPGROUP / WARP), .first_row = mul(warp, WARP_ROWS)};
  IF (k->b, eq(c.number, h->plan->consumers - 1))
    pass_turn(&c);
  LOOP (k->b) {
    Value slot = hopper_next_item(h, &c.item);
    Hopper fresh = hopper_afresh(h);
    c.h = &fresh;
    c.k = fresh.k;
    c.layout = warpgroup_layout(c.k, c.first_row, h->plan->keys);
    attend_to_item(&c);
    fresh = hopper_afresh(h);
    c.layout = warpgroup_layout(fresh.k, c.first_row, h->plan->keys);
    hopper_finish_item(&fresh, slot, &c.softmax, c.sums, sum_count(&c), const_i32(0));
    c.h = h;
  }
  IF (k->b, eq(c.number, 0))
    await_turn(&c); // takes back the turn that nobody will use
}
