// Which of the pool's units are split. Long ones are, where there are few. And units of much the same length
// cannot end together, so those beyond the last whole round, the *tail*, are split too.
#include "lowering/scheduler/pool.h"

enum { LEAST_TAIL_KEYS = 2048 }; // in a unit; shorter ones gain less than their pieces cost

Value choose_splits(const Pool *pool, Value index, Outline outline) {
  Value forced = pool->p->list->forced_splits;
  Value own = choose(ge(index, pool->first_cut), count_pieces(pool, outline, pool->piece_length), 1);
  return choose(both(pool->queue->may_split, outline.live), choose(gt(forced, 0), forced, own), 1);
}

static Value is_long(const Prepare *p, Outline outline) {
  return both(eq(outline.queue, QUEUE_POOL), gt(outline.tiles, shr(p->longest[QUEUE_POOL], 1)));
}

// The number of long row tiles if the units are alike, a few short ones apart; else 0.
static Value count_alike(const Prepare *p, Value wanted) {
  const Kernel *k = p->k;
  Var *own = new_vars(k, 2, const_i32(0)), count = new_var(k->b, const_i32(0)),
      tiles = new_var(k->b, const_i64(0));
  IF (k->b, wanted) {
    FOR (k->b, index, k->thread, p->row_tile_count, k->threads) {
      Outline outline = outline_at(k, p->list, ALWAYS, index);
      set(own[0], add(get(own[0]), to_i32(is_long(p, outline))));
      set(own[1], add(get(own[1]), choose(is_long(p, outline), outline.tiles, 0)));
    }
    block_total(k, (Tally[]){{ARITH_ADD, get(own[0]), count}, {ARITH_ADD, get(own[1]), tiles}}, 2);
  }
  Value if_equal = mul(to_i64(p->longest[QUEUE_POOL]), get(count));
  return choose(ge(mul(get(tiles), 5), mul(maximum(p->tiles[QUEUE_POOL], if_equal), 4)), get(count), 0);
}

// Sets the pool's tail, and gives its key tiles for one head.
static Value find_tail(Pool *pool, Value blocks) {
  const Prepare *p = pool->p;
  const Kernel *k = p->k;
  int heads = heads_per_tile(k->fields, pool->queue->plan);
  Value longest = p->longest[QUEUE_POOL];
  Value few_rounds =
      lt(mul(p->tiles[QUEUE_POOL], heads), mul(to_i64(longest), mul(blocks, POOL_MOST_ROUNDS)));
  Value rounds = divide(mul(count_alike(p, both(pool->queue->may_split, few_rounds)), heads), blocks);
  Value worth_it = both(gt(rounds, 0), ge(longest, divide(const_i32(LEAST_TAIL_KEYS), pool->queue->keys)));
  Var tiles = new_var(k->b, const_i64(0)), before = new_var(k->b, const_i32(0)),
      length = new_var(k->b, const_i32(0));
  FOR_BLOCK (k, index, inside, choose(worth_it, p->row_tile_count, 0)) {
    Outline outline = outline_at(k, p->list, inside, index);
    Value counts = to_i32(is_long(p, outline)),
          so_far = add(block_scan_one(k, ARITH_ADD, counts, before), counts);
    Value in_tail = both(eq(outline.queue, QUEUE_POOL), gt(so_far, divide(mul(rounds, blocks), heads)));
    Tally tallies[] = {{ARITH_ADD, choose(in_tail, outline.tiles, 0), tiles},
                       {ARITH_MAX, choose(in_tail, sub(p->row_tile_count, index), 0), length}};
    block_total(k, tallies, COUNT_OF(tallies));
  }
  pool->tail = sub(p->row_tile_count, get(length));
  pool->first_cut = choose(gt(get(length), 0), pool->tail, 0);
  return get(tiles);
}

Value plan_cuts(Pool *pool, Value line_blocks) {
  const Prepare *p = pool->p;
  int heads = heads_per_tile(p->k->fields, pool->queue->plan);
  Value own_blocks = maximum(sub(pool->queue->blocks, line_blocks), 1);
  Value tail_tiles = mul(find_tail(pool, own_blocks), heads), has_tail = gt(tail_tiles, 0);
  Value tiles = to_f32(choose(has_tail, tail_tiles, mul(p->tiles[QUEUE_POOL], heads)));
  Value blocks = to_f32(choose(has_tail, own_blocks, pool->queue->blocks));
  pool->piece_length = choose_piece_length(pool, tiles, blocks);
  return tail_tiles;
}
