// Fills the pool. A *unit* is a row tile for one KV head. Most items keep the order of sequence and head,
// so that the blocks at work share keys in L2. The last few rounds are sorted longest first, so that the
// blocks end together.
#include "lowering/scheduler/prepare.h"

enum { CLASSES = 64, SORTED_ROUNDS = 2 };

typedef struct {
  const Prepare *p;
  const Queue *queue;
  Value share;       // f32: a block's key tiles
  Value sorted_from; // i64: the units that start at or after this many key tiles are sorted
} Pool;

typedef struct {
  Item item;  // with its `splits`, 0 for an index that is no unit
  Value kind; // the address of its class's counter
  Value sorted;
} Unit;

// A unit near or above a share is cut so that its pieces fill whole rounds, as few as do it well.
static Value choose_splits(const Pool *pool, const Item *item) {
  Builder *b = pool->p->k->b;
  Value shares = mul(to_f32(item->end_tile), reciprocal(b, pool->share)), splits = const_i32(1);
  for (int rounds = POOL_MOST_WAVES; rounds > 0; rounds--) {
    Value ideal = mul(shares, (double)rounds), whole = to_i32(ideal);
    splits = choose(either(rounds == POOL_MOST_WAVES, ge(to_f32(whole), mul(ideal, 0.85))), whole, splits);
  }
  splits = maximum(minimum(splits, divide(item->end_tile, int_ceil_div(pool->queue->plan->least_piece,
                                                                       pool->queue->plan->keys))),
                   1);
  Value forced = pool->p->list->forced_splits;
  splits = choose(gt(forced, 0), forced, splits);
  return choose(both(pool->queue->may_split, eq(item->state, STATE_LIVE)), splits, 1);
}

static Unit unit_at(const Pool *pool, Value inside, Value index, Var position) {
  const Prepare *p = pool->p;
  const Kernel *k = p->k;
  int kv_heads = k->fields->kv_heads;
  // A sequence's units are numbered by head, then from its last rows to its first.
  Value any_tile = item_address(k, p->list->row_tiles, divide(index, kv_heads)), tiles[2];
  Value record = step_address(
      p->list->sequences, load_coherent(k->b, inside, add(any_tile, ITEM_OFFSET(record))), SEQUENCE_BYTES);
  load_global_words(k->b, inside, add(record, ITEM_OFFSET(first_row)), 8, CACHING_COHERENT, tiles);
  Value local = sub(index, mul(tiles[0], kv_heads)), count = maximum(tiles[1], 1);
  Unit unit = {.item = row_tile_at(p, inside, sub(add(tiles[0], sub(count, 1)), modulo(local, count)))};
  Item *item = &unit.item;
  Value belongs = both(inside, eq(item->queue, QUEUE_POOL));
  item->kv_head = divide(local, count);
  item->splits = choose(belongs, choose_splits(pool, item), 0);
  unit.sorted =
      ge(block_scan(k, ARITH_ADD, to_i64(choose(belongs, item->end_tile, 0)), position), pool->sorted_from);
  Value piece = mul(to_f32(item->end_tile),
                    reciprocal(k->b, to_f32(mul(maximum(item->splits, 1), p->longest[QUEUE_POOL]))));
  unit.kind = mad(clamp(to_i32(mad(piece, -1.0 * CLASSES, 1.0 * CLASSES)), 0, CLASSES - 1), 4, p->table);
  return unit;
}

// Leaves in each class's counter the index of its first item, and gives the number of items.
static Value count_classes(const Pool *pool, Value unit_count) {
  const Kernel *k = pool->p->k;
  Value counter = mad(k->thread, 4, pool->p->table), counts = lt(k->thread, CLASSES);
  Var position = new_var(k->b, const_i64(0)), unsorted = new_var(k->b, const_i32(0)),
      items = new_var(k->b, const_i32(0));
  store_shared(k->b, counts, counter, 0);
  FOR_BLOCK (k, index, inside, unit_count) {
    Unit unit = unit_at(pool, inside, index, position);
    atomic_shared(k->b, ATOMIC_ADD, unit.sorted, unit.kind, unit.item.splits);
    set(unsorted, add(get(unsorted), choose(unit.sorted, 0, unit.item.splits)));
  }
  block_scan(k, ARITH_ADD, get(unsorted), items);
  Value first = block_scan(k, ARITH_ADD, load_shared_words(k->b, counts, counter, 4, NULL), items);
  store_shared(k->b, counts, counter, first);
  return get(items);
}

static void store_items(const Pool *pool, Value unit_count) {
  const Kernel *k = pool->p->k;
  Var position = new_var(k->b, const_i64(0)), items_and_slots = new_var(k->b, const_i64(0));
  FOR_BLOCK (k, index, inside, unit_count) {
    Unit unit = unit_at(pool, inside, index, position);
    Item *item = &unit.item;
    Value tiles = item->end_tile, slots = to_i64(choose(gt(item->splits, 1), item->splits, 0));
    Value before = block_scan(k, ARITH_ADD, add(shl(slots, 32), item->splits), items_and_slots);
    Value in_class = atomic_shared(k->b, ATOMIC_ADD, unit.sorted, unit.kind, item->splits);
    item->first_slot = to_i32(shr(before, 32));
    FOR (k->b, split, 0, item->splits, 1) {
      item->split = split;
      cut_evenly(item, tiles, const_i32(1));
      store_piece(pool->p, pool->queue, add(choose(unit.sorted, in_class, to_i32(before)), split), item);
    }
  }
  Value header[2] = {to_i32(shr(get(items_and_slots), 32)), const_i32(0)}; // slot_count and ticket
  store_global_words(k->b, eq(k->thread, 0), pool->queue->slot_count, 8, header);
}

void fill_pool(const Prepare *p, const Queue *queue, Value shares_gpu) {
  const Kernel *k = p->k;
  Value tiles = mul(p->tiles[QUEUE_POOL], k->fields->kv_heads);
  Pool pool = {.p = p, .queue = queue};
  // A little large, so that rounding never makes more pieces than the workspace has slots.
  pool.share = maximum(mul(mul(to_f32(tiles), 1.0001), reciprocal(k->b, to_f32(queue->blocks))), 1.0);
  pool.sorted_from = sub(tiles, mul(to_i64(p->longest[QUEUE_POOL]), mul(queue->blocks, SORTED_ROUNDS)));
  Value unit_count = mul(p->row_tile_count, k->fields->kv_heads);
  Value items = count_classes(&pool, unit_count);
  store_items(&pool, unit_count);
  sync_threads(k->b, 0, PREPARE_THREADS);

  // Blocks that must wait for a decode's SM start late, so then none has an item set aside.
  Value set_aside = choose(shares_gpu, 0, minimum(items, queue->blocks));
  int bytes = item_bytes(k->operation);
  FOR (k->b, block, k->thread, queue->blocks, PREPARE_THREADS) {
    Item item = item_load(k, lt(block, set_aside), item_address(k, queue->items, block), bytes);
    item.state = choose(lt(block, set_aside), item.state, STATE_NONE);
    item.next = set_aside;
    item.end = items;
    item_store(k, ALWAYS, item_address(k, queue->first_items, block), bytes, &item);
  }
}
