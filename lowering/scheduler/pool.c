// Fills the pool. A *unit* is a row tile for one KV head. Most items keep the order of sequence, head and
// row tile, so that the blocks at work share keys in L2. The last few rounds are sorted longest first, so
// that the blocks end together.
//
// One block decides for each row tile where its units go. A second kernel writes their items.
#include "lowering/scheduler/prepare.h"

enum { SORTED_ROUNDS = 2, ITEM_THREADS = 128, ITEM_BLOCKS_PER_SM = 4 };
// Starting and ending an item takes as long as this many keys, and more if it is a piece to store and merge.
enum { ITEM_KEYS = 128, PIECE_KEYS = 512 };

typedef struct {
  const Prepare *p;
  const Queue *queue;
  Value share;       // f32: a block's key tiles
  Value sorted_from; // i64: the units that start at or after this many key tiles are sorted
} Pool;

// What the row tiles in front of one add up to, for one head.
typedef struct {
  Value tiles; // i64
  Value items, slots;
} Totals;

// Where a row tile's items go. Each head's splits follow one another.
typedef struct {
  Value splits; // 0: the tile is the line's
  Value first_slot;
  Value first_item, head_stride; // for the heads that keep their order
  Value first_sorted_head, kind, place_in_class, unused;
} Placement;

_Static_assert(4 * sizeof(Placement) / sizeof(Value) == POOL_PLACEMENT_BYTES, "the list has room for it");

static int heads_per_tile(const Operation *operation, const Queue *queue) {
  return operation->fields.kv_heads / tiles_per_rows(operation, queue->plan);
}

// A unit near or above a share is cut so that its pieces fill whole rounds, as many as end soonest. Those
// about as long as the longest are cut as it is, since pieces of two sizes would not fill them.
static Value choose_splits(const Pool *pool, Outline outline) {
  const KernelPlan *plan = pool->queue->plan;
  Builder *b = pool->p->k->b;
  Value per_tile = reciprocal(b, pool->share), own = to_f32(outline.tiles);
  Value longest = to_f32(pool->p->longest[QUEUE_POOL]);
  Value tiles = choose(ge(own, mul(longest, 0.9)), longest, own);
  Value most = minimum(to_i32(mul(mul(own, per_tile), (double)POOL_MOST_WAVES)),
                       divide(outline.tiles, int_ceil_div(plan->least_piece, plan->keys)));
  Value splits = const_i32(1), soonest = const_f32(INFINITY);
  for (int rounds = 1; rounds <= POOL_MOST_WAVES; rounds++) {
    Value fitting = to_i32(mul(mul(tiles, per_tile), (double)rounds)),
          pieces = maximum(minimum(fitting, most), 1);
    Value fixed =
        choose(gt(pieces, 1), const_f32(1.0 * PIECE_KEYS / plan->keys), 1.0 * ITEM_KEYS / plan->keys);
    Value end = mul(mad(tiles, reciprocal(b, to_f32(pieces)), fixed), (double)rounds);
    Value sooner = both(gt(fitting, 0), lt(end, soonest));
    splits = choose(sooner, pieces, splits);
    soonest = choose(sooner, end, soonest);
  }
  Value forced = pool->p->list->forced_splits;
  splits = choose(gt(forced, 0), forced, splits);
  return choose(both(pool->queue->may_split, outline.live), splits, 1);
}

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
    Value splits = choose(belongs, choose_splits(pool, outline), 0);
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

static Value placement_address(const WorkList *list, Value index) {
  return step_address(list->pool_placements, index, POOL_PLACEMENT_BYTES);
}

// Also counts the sorted items of each class, in the table.
static void place_row_tile(const Pool *pool, Value index) {
  const Prepare *p = pool->p;
  const Kernel *k = p->k;
  int heads = heads_per_tile(k->operation, pool->queue);
  Value siblings[2];
  load_global_words(k->b, ALWAYS, add(item_address(k, p->list->row_tiles, index), ITEM_OFFSET(next)), 8,
                    CACHING_COHERENT, siblings);
  Totals own = totals_before(pool, index), next = totals_before(pool, add(index, 1));
  Totals first = totals_before(pool, siblings[0]), end = totals_before(pool, siblings[1]);
  Placement at = {.splits = sub(next.items, own.items), .unused = const_i32(0)};
  at.first_slot = mul(own.slots, heads);
  at.first_item = mad(first.items, heads - 1, own.items);
  at.head_stride = sub(end.items, first.items);
  at.first_sorted_head =
      heads_in_order(pool, heads, mad(first.tiles, heads - 1, own.tiles), sub(end.tiles, first.tiles));
  Value longest = mul(to_f32(maximum(at.splits, 1)), to_f32(maximum(p->longest[QUEUE_POOL], 1)));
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

void order_pool(const Prepare *p, const Queue *queue, Value shares_gpu) {
  const Kernel *k = p->k;
  int heads = heads_per_tile(k->operation, queue);
  Value tiles = mul(p->tiles[QUEUE_POOL], heads);
  Pool pool = {.p = p, .queue = queue};
  // A little large, so that rounding never makes more pieces than the workspace has slots.
  pool.share = maximum(mul(mul(to_f32(tiles), 1.0001), reciprocal(k->b, to_f32(queue->blocks))), 1.0);
  pool.sorted_from = sub(tiles, mul(to_i64(p->longest[QUEUE_POOL]), mul(queue->blocks, SORTED_ROUNDS)));
  Value counter = mad(k->thread, 4, p->table), counts = lt(k->thread, POOL_CLASSES);
  store_shared(k->b, counts, counter, 0);
  Totals all = sum_row_tiles(&pool);
  sync_prepare(k);
  FOR (k->b, index, k->thread, p->row_tile_count, k->threads)
    place_row_tile(&pool, index);
  sync_prepare(k);

  Value items = mul(all.items, heads), leads = eq(k->thread, 0);
  Var sorted = new_var(k->b, const_i32(0));
  Value before = block_scan_one(k, ARITH_ADD, load_shared_words(k->b, counts, counter, 4, NULL), sorted);
  store_global(k->b, counts, step_address(p->list->pool_classes, k->thread, 4),
               add(sub(items, get(sorted)), before));
  store_global_words(k->b, leads, queue->slot_count, 8, // and the ticket
                     ((Value[]){mul(all.slots, heads), const_i32(0)}));
  // Blocks that must wait for a decode's SM start late, so then none has an item set aside.
  Value set_aside = choose(shares_gpu, 0, minimum(items, queue->blocks));
  store_global_words(k->b, leads, p->list->row_tile_count, VECTOR_BYTES,
                     ((Value[]){p->row_tile_count, set_aside, items, const_i32(0)}));
}

static Placement placement_at(const Kernel *k, const WorkList *list, Value index) {
  Value w[2][4];
  for (int i = 0; i < 2; i++)
    load_global_words(k->b, ALWAYS, add(placement_address(list, index), i * VECTOR_BYTES), VECTOR_BYTES,
                      CACHING_COHERENT, w[i]);
  return (Placement){w[0][0], w[0][1], w[0][2], w[0][3], w[1][0], w[1][1], w[1][2], w[1][3]};
}

// The lanes of a warp take the tile's heads and splits.
static void store_items(const Kernel *k, const WorkList *list, Value index, Value set_aside, Value items) {
  const Queue *queue = &list->queues[QUEUE_POOL];
  Placement at = placement_at(k, list, index);
  Item tile = row_tile_at(k, list, index);
  Value in_class =
      add(load_coherent(k->b, ALWAYS, step_address(list->pool_classes, at.kind, 4)), at.place_in_class);
  FOR (k->b, piece, k->lane, mul(at.splits, heads_per_tile(k->operation, queue)), WARP) {
    Item item = tile;
    Value head = divide(piece, at.splits), sorted_heads = sub(head, at.first_sorted_head);
    item.kv_head = add(tile.kv_head, head);
    item.splits = at.splits;
    item.split = modulo(piece, at.splits);
    item.first_slot = mad(head, at.splits, at.first_slot);
    item.next = set_aside;
    item.end = items;
    cut_evenly(&item, tile.end_tile, const_i32(1));
    Value place = add(item.split, choose(ge(sorted_heads, 0), mad(sorted_heads, at.splits, in_class),
                                         mad(head, at.head_stride, at.first_item)));
    store_piece(k, list, queue, place, &item);
    item_store(k, lt(place, set_aside), item_address(k, queue->first_items, place), item_bytes(k->operation),
               &item);
  }
}

bool emit_pool_items(const Operation *operation, const WorkList *list) {
  const Queue *queue = &list->queues[QUEUE_POOL];
  Kernel kernel = kernel_open(operation, "prepare_items", ITEM_THREADS, 1), *k = &kernel;
  int warps = ITEM_THREADS / WARP;
  Value blocks = minimum(ceil_div(list->most_row_tiles, warps),
                         mul(launch_sm_count(operation->host), ITEM_BLOCKS_PER_SM));
  Value counts[4]; // row tiles, items set aside, items
  await_earlier_kernels(k);
  load_global_words(k->b, ALWAYS, list->row_tile_count, VECTOR_BYTES, CACHING_COHERENT, counts);
  FOR (k->b, index, mad(k->block, warps, k->warp), counts[0], mul(blocks, warps))
    store_items(k, list, index, counts[1], counts[2]);

  Item none = item_blank();
  none.state = const_i32(STATE_NONE);
  none.next = counts[1];
  none.end = counts[2];
  FOR (k->b, block, add(mad(k->block, ITEM_THREADS, k->thread), counts[1]), queue->blocks,
       mul(blocks, ITEM_THREADS))
    item_store(k, ALWAYS, item_address(k, queue->first_items, block), item_bytes(operation), &none);
  hw(k->b, FENCE_GLOBAL, .imm = {0});
  return kernel_close(k, (LaunchStep){.phase = PHASE_PREPARE, .condition = queue->runs, .blocks = blocks});
}
