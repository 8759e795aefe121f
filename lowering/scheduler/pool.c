// Orders the pool. Most items keep the order of sequence, head and
// row tile, so that the blocks at work share keys in L2. The last few rounds are sorted longest first, so
// that the blocks end together.
#include "lowering/scheduler/pool.h"

enum { SORTED_ROUNDS = 2 };
// What the row tiles in front of one add up to, for one head.
typedef struct {
  Value tiles; // i64
  Value items, slots;
} Totals;

static Value totals_address(const Pool *pool, Value index) {
  return step_address(pool->p->list->pool_totals, index, VECTOR_BYTES);
}

static Totals totals_before(const Pool *pool, Value index) {
  Value words[4];
  load_global_words(pool->p->k->b, ALWAYS, totals_address(pool, index), VECTOR_BYTES, CACHING_PLAIN, words);
  return (Totals){join_words(words[0], words[1]), words[2], words[3]};
}

// Stores the totals before each row tile, and those of all, which it also gives.
static Totals sum_row_tiles(const Pool *pool) {
  const Prepare *p = pool->p;
  const Kernel *k = p->k;
  Var tiles = new_var(k->b, const_i64(0)), *counts = new_vars(k, 2, const_i32(0));
  FOR_BLOCK (k, index, inside, add(p->row_tile_count, 1)) {
    Value exists = lt(index, p->row_tile_count);
    Outline outline = outline_at(k, p->list, exists, index);
    Value belongs = both(exists, eq(outline.queue, QUEUE_POOL));
    Value splits = choose(belongs, choose_splits(pool, index, outline), 0);
    Tally before[] = {{ARITH_ADD, choose(belongs, outline.tiles, 0), tiles},
                      {ARITH_ADD, splits, counts[0]},
                      {ARITH_ADD, choose(gt(splits, 1), splits, 0), counts[1]}};
    block_scan(k, before, COUNT_OF(before));
    Value words[] = {to_i32(before[0].x), to_i32(shr(before[0].x, 32)), before[1].x, before[2].x};
    store_global_words(k->b, inside, totals_address(pool, index), VECTOR_BYTES, words);
  }
  return (Totals){get(tiles), get(counts[0]), get(counts[1])};
}

// How many of the heads start before `sorted_from`, if the first starts at `start`.
static Value heads_in_order(const Pool *pool, int heads, Value start, Value stride) {
  Value count = const_i32(0), room = sub(pool->sorted_from, start);
  for (int step = 1 << (31 - __builtin_clz((unsigned)heads)); step; step /= 2)
    count = add(count, choose(lt(mul(stride, add(count, step - 1)), room), step, 0));
  return minimum(count, heads);
}

// Also counts the sorted items of each class, in the table.
static void place_row_tile(const Pool *pool, Value index) {
  const Prepare *p = pool->p;
  const Kernel *k = p->k;
  int heads = heads_per_tile(k->fields, pool->queue->plan);
  Value siblings[2];
  load_global_words(k->b, ALWAYS, add(item_address(k, p->list->row_tiles, index), ITEM_OFFSET(next)), 8,
                    CACHING_COHERENT, siblings);
  Totals own = totals_before(pool, index), next = totals_before(pool, add(index, 1));
  Totals first = totals_before(pool, siblings[0]),
         end = totals_before(pool, minimum(siblings[1], pool->tail));
  Placement at = {.splits = sub(next.items, own.items), .unused = const_i32(0)};
  at.first_slot = mul(own.slots, heads);
  at.first_item = mad(first.items, heads - 1, own.items);
  at.head_stride = sub(end.items, first.items);
  at.first_sorted_head = choose(
      lt(index, pool->tail),
      heads_in_order(pool, heads, mad(first.tiles, heads - 1, own.tiles), sub(end.tiles, first.tiles)), 0);
  Value longest = to_f32(maximum(p->longest[QUEUE_POOL], 1));
  longest = mul(to_f32(maximum(at.splits, 1)),
                choose(gt(pool->first_cut, 0), longest, minimum(longest, pool->piece_length)));
  Value piece = mul(to_f32(to_i32(sub(next.tiles, own.tiles))), reciprocal(k->b, longest));
  at.kind = clamp(to_i32(mad(piece, -1.0 * POOL_CLASSES, 1.0 * POOL_CLASSES)), 0, POOL_CLASSES - 1);
  Value sorted = mul(sub(heads, at.first_sorted_head), at.splits);
  at.place_in_class = atomic_shared(k->b, ATOMIC_ADD, gt(sorted, 0), mad(at.kind, 4, p->table), sorted);
  Value halves[2][4] = {{at.splits, at.first_slot, at.first_item, at.head_stride},
                        {at.first_sorted_head, at.kind, at.place_in_class, at.unused}};
  for (int i = 0; i < 2; i++)
    store_global_words(k->b, ALWAYS, add(placement_address(p->list, index), i * VECTOR_BYTES), VECTOR_BYTES,
                       halves[i]);
}

void order_pool(const Prepare *p, const Queue *queue, Value line_blocks) {
  const Kernel *k = p->k;
  int heads = heads_per_tile(k->fields, queue->plan);
  Pool pool = {.p = p, .queue = queue};
  Value tail_tiles = plan_cuts(&pool, line_blocks), tiles = mul(p->tiles[QUEUE_POOL], heads);
  pool.sorted_from =
      sub(sub(tiles, tail_tiles), mul(to_i64(p->longest[QUEUE_POOL]), mul(queue->blocks, SORTED_ROUNDS)));
  Value counter = mad(k->thread, 4, p->table), counts = lt(k->thread, POOL_CLASSES);
  store_shared(k->b, counts, counter, 0);
  Totals all = sum_row_tiles(&pool);
  sync_prepare(k);
  FOR (k->b, index, k->thread, p->row_tile_count, k->threads)
    place_row_tile(&pool, index);
  sync_prepare(k);

  Value items = mul(all.items, heads), leads = eq(k->thread, 0);
  Var sorted = new_var(k->b, const_i32(0));
  Value before = block_scan_one(k, ARITH_ADD, load_shared_words(k->b, counts, counter, 4, nullptr), sorted);
  store_global(k->b, counts, step_address(p->list->pool_classes, k->thread, 4),
               add(sub(items, get(sorted)), before));
  store_global_words(k->b, leads, queue->slot_count, 8, // and the ticket
                     ((Value[]){mul(all.slots, heads), const_i32(0)}));
  // Blocks that must wait for a decode's SM start late, so then none has an item set aside.
  Value set_aside = choose(gt(line_blocks, 0), 0, minimum(items, queue->blocks));
  store_global_words(k->b, leads, p->list->row_tile_count, VECTOR_BYTES,
                     ((Value[]){p->row_tile_count, set_aside, items, const_i32(0)}));
}
