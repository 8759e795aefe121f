// How long the pool's pieces may be. One piece too many costs a whole round, so lengths are tried on the real
// units: each lane has a length, and each warp some of the row tiles.
#include "lowering/scheduler/pool.h"

// Starting and ending an item takes as long as this many keys, or a piece, which stores f32. All blocks then
// share the merging.
enum { ITEM_KEYS = 128, PIECE_KEYS = 256, MERGE_KEYS = 256 };
// In octaves between the lanes' lengths: first around a block's share, and then around the best of those.
static const double COARSE_STEP = 0.1, FINE_STEP = 0.005;
enum { MIDDLE_LANE = 20, WHOLE_LANE = WARP - 1 };

// What one length makes of the units. Costs are in key tiles, and a *large* item has over half of the most
// that one may cost.
enum { COST, MOST_COST, ITEMS, SLOTS, LARGE_COST, LARGE_ITEMS, LEAST_LARGE, FIGURES };
static_assert((int)FIGURES <= PREPARE_NOTE_WORDS, "each thread notes them");

Value count_pieces(const Pool *pool, Outline outline, Value length) {
  const Queue *queue = pool->queue;
  Value wanted = to_i32(mul(add(to_f32(outline.tiles), sub(length, 0.5)), reciprocal(pool->p->k->b, length)));
  Value most = divide(outline.tiles, ceil_div(const_i32(queue->plan->least_piece), queue->keys));
  return choose(outline.live, maximum(minimum(wanted, most), 1), 1);
}

static Value rounded_up(Value x) { return to_f32(to_i32(add(x, 0.999))); }

static Value tiles_of_keys(const Pool *pool, Value keys) {
  Builder *b = pool->p->k->b;
  return mul(keys, reciprocal(b, to_f32(materialize(b, pool->queue->keys))));
}

static Value item_cost(const Pool *pool, Value tiles, Value is_piece) {
  return add(tiles, tiles_of_keys(pool, choose(is_piece, const_f32(PIECE_KEYS), 1.0 * ITEM_KEYS)));
}

static Var *no_figures(const Kernel *k) {
  Var *figures = new_vars(k, FIGURES, const_f32(0));
  set(figures[LEAST_LARGE], const_f32(INFINITY));
  return figures;
}

static void gather(const Var *figures, const Value *more) {
  for (int i = 0; i < FIGURES; i++) {
    Arith op = i == MOST_COST ? ARITH_MAX : i == LEAST_LARGE ? ARITH_MIN : ARITH_ADD;
    set(figures[i], build_arith(op, get(figures[i]), more[i]));
  }
}

static Value *figures_of_warp(const Pool *pool, Value length, Value longest) {
  const Prepare *p = pool->p;
  const Kernel *k = p->k;
  Var *figures = no_figures(k);
  Value half = mul(item_cost(pool, minimum(length, longest), lt(length, longest)), 0.5);
  FOR (k->b, index, add(pool->first_cut, k->warp), p->row_tile_count, k->threads / WARP) {
    Outline outline = outline_at(k, p->list, ALWAYS, index);
    Value pieces = to_f32(count_pieces(pool, outline, length)), is_split = gt(pieces, 1.0);
    Value tiles = mul(to_f32(outline.tiles), reciprocal(k->b, pieces)),
          cost = item_cost(pool, tiles, is_split);
    Value items = mul(pieces, 1.0 * heads_per_tile(k->fields, pool->queue->plan));
    Value large = choose(gt(cost, half), items, 0.0);
    IF (k->b, eq(outline.queue, QUEUE_POOL))
      gather(figures, (Value[]){[COST] = mul(cost, items),
                                [MOST_COST] = item_cost(pool, rounded_up(tiles), is_split),
                                [ITEMS] = items,
                                [SLOTS] = choose(is_split, items, 0.0),
                                [LARGE_COST] = mul(cost, large),
                                [LARGE_ITEMS] = large,
                                [LEAST_LARGE] = choose(gt(cost, half), cost, INFINITY)});
  }
  return get_all(k, figures, FIGURES);
}

// Every warp adds in the same order, and so decides alike.
static Value *figures_of_block(const Pool *pool, Value length, Value longest) {
  const Prepare *p = pool->p;
  const Kernel *k = p->k;
  Value *words = figures_of_warp(pool, length, longest);
  sync_prepare(k);
  for (int i = 0; i < FIGURES; i++)
    store_shared(k->b, ALWAYS, note_address(p, k->thread, i), words[i]);
  sync_prepare(k);
  Var *figures = no_figures(k);
  FOR (k->b, thread, k->lane, k->threads, WARP) {
    for (int i = 0; i < FIGURES; i++)
      words[i] = as_f32(load_shared(k->b, note_address(p, thread, i)));
    gather(figures, words);
  }
  return get_all(k, figures, FIGURES);
}

// Blocks take the longest items first, so those that run a last, part-empty round of large items have the
// shortest of them. Their costs are taken to be evenly spread.
static Value end_of_large(Builder *b, const Value *figures, Value blocks) {
  Value count = maximum(figures[LARGE_ITEMS], 1.0), per_item = reciprocal(b, count);
  Value rounds = rounded_up(mul(sub(count, 0.5), reciprocal(b, blocks)));
  Value mean = mul(figures[LARGE_COST], per_item), least = minimum(figures[LEAST_LARGE], mean);
  Value part = mul(mul(rounds, mad(sub(1.0, rounds), blocks, count)), per_item);
  return mul(rounds, mad(part, sub(mean, least), least));
}

// The other items fill the gaps, but for a tenth of one.
static Value estimate_end(const Pool *pool, const Value *figures, Value blocks) {
  Builder *b = pool->p->k->b;
  Value per_block = reciprocal(b, blocks);
  Value gap = choose(gt(figures[ITEMS], blocks), mul(reciprocal(b, figures[ITEMS]), 0.1), 0.0);
  Value end = maximum(maximum(figures[MOST_COST], end_of_large(b, figures, blocks)),
                      mul(figures[COST], add(per_block, gap)));
  end = mad(tiles_of_keys(pool, mul(figures[SLOTS], 1.0 * MERGE_KEYS)), per_block, end);
  return choose(gt(figures[SLOTS], to_f32(mul(pool->queue->blocks, POOL_MOST_WAVES))), INFINITY, end);
}

Value choose_piece_length(const Pool *pool, Value tiles, Value blocks) {
  const Kernel *k = pool->p->k;
  Builder *b = k->b;
  Value longest = to_f32(maximum(pool->p->longest[QUEUE_POOL], 1)), share = mul(tiles, reciprocal(b, blocks));
  Value whole = mul(longest, 2.0), stays_whole = eq(k->lane, WHOLE_LANE);
  Value may_gain = both(both(pool->queue->may_split, eq(pool->p->list->forced_splits, 0)), lt(share, whole));
  Var best = new_var(b, choose(may_gain, share, whole));
  FOR (b, pass, 0, 2, 1)
    IF (b, lt(get(best), whole)) {
      Value step = choose(eq(pass, 0), const_f32(COARSE_STEP), FINE_STEP);
      Value length = mul(get(best), exp2_of(b, mul(to_f32(sub(k->lane, MIDDLE_LANE)), step)));
      length = choose(stays_whole, whole, maximum(rounded_up(length), 1.0));
      Value end = estimate_end(pool, figures_of_block(pool, length, longest), blocks);
      // A split must gain more than the estimate can be wrong by. Of equals, the longer pieces win.
      end = mul(end, choose(stays_whole, const_f32(0.96), 1.0));
      Value soonest =
          warp_reduce(b, ATOMIC_MIN, bit_or(bit_and(as_bits(end), -WARP), sub(WHOLE_LANE, k->lane)));
      set(best, shuffle_from(b, length, sub(WHOLE_LANE, bit_and(soonest, WARP - 1))));
    }
  return get(best);
}
