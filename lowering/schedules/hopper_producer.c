// The Hopper schedule's loading warpgroup.
#include "lowering/parts/numbers.h"
#include "lowering/parts/queries.h"
#include "lowering/scheduler/key_tiles.h"
#include "lowering/schedules/hopper.h"

enum { WARPS = WARPGROUP / WARP, CLAIM_AHEAD = 3 };
// With more queries than this, a sequence's keys are mostly in L2 already.
enum { COLD_QUERIES = 16 };

typedef struct {
  const Hopper *h;
  const Kernel *k;
  Crew crew;
  Value maps[SIDE_COUNT];
  Value slot; // of the item, which is read from there again and again so as to hold no registers
  Item item;
  KeyFinder finder;
  TileLoader load_tile;
} Producer;

// From the side's first element.
static CacheTensor source_of(const Hopper *h, Side side) {
  CacheTensor tensor = *side_tensor(h->k, h->k->fields->value_in_key ? SIDE_K : side);
  tensor.base = add(tensor.base, 2 * h->memory.sides[side].first);
  return tensor;
}

static Value tensor_map_of(const Hopper *h, Side side) {
  const Arguments *a = h->k->arguments;
  CacheTensor source = source_of(h, side), *tensor = &source;
  // A map cannot be empty. Nothing is read from an empty cache.
  Value empty = either(eq(a->blocks, 0), eq(a->block_rows, 0));
  Value blocks = h->k->fields->page_size ? a->blocks : a->batch;
  return launch_tensor_map(
      h->k->operation->host,
      (TensorMap){.base = choose(empty, h->k->operation->fault_word, tensor->base),
                  .element_bytes = 2,
                  .rank = 4,
                  .extent = {const_i64(h->memory.sides[side].elements), to_i64(maximum(a->block_rows, 1)),
                             const_i64(h->k->fields->kv_heads), to_i64(maximum(blocks, 1))},
                  .stride = {const_i64(2), tensor->row_stride, tensor->head_stride, tensor->block_stride},
                  .box = {SLAB_ELEMENTS, h->plan->box_rows, 1, 1},
                  .swizzle_bytes = LINE_BYTES,
                  .l2_promotion_bytes = LINE_BYTES});
}

// A bulk copy cannot leave out dead keys, so the threads copy a tile that has any.
static Value tile_is_bulk(const Hopper *h, const Item *item, Value origin) {
  return both(h->plan->box_rows > 0,
              both(ge(origin, item->live_first), le(add(origin, h->plan->keys), item->live_end)));
}

// The warps share the tile's boxes evenly, or if there are few of them, the first takes all.
static void copy_in_bulk(const Producer *p, Side side, Value at, const TileKeys *tile) {
  const Kernel *k = p->k;
  const Plane *plane = &p->h->memory.sides[side].rows;
  int box_rows = p->h->plan->box_rows, boxes = plane->rows / box_rows,
      slabs = int_ceil_div(plane->row_bytes, LINE_BYTES);
  Value own_boxes = add(to_i32(lt(k->warp, boxes % WARPS)), boxes / WARPS);
  Value barrier = ring_expect(&p->h->rings[RING_KEYS + side], mul(own_boxes, box_rows * slabs * LINE_BYTES));
  Value policy = hw(k->b, CACHE_POLICY, .imm = {EVICT_NORMAL});
  for (int first = 0; first < boxes; first += WARPS) {
    Value box = add(k->warp, first);
    IF (k->b, first + WARPS <= boxes ? ALWAYS : lt(box, boxes)) {
      CacheRow row =
          tile_row(tile, first * box_rows, int_min(WARPS, boxes - first) * box_rows, mul(k->warp, box_rows));
      Value coordinates[4] = {const_i32(0), row.row, p->item.kv_head, row.block};
      IF (k->b, hw(k->b, ELECT, .imm = {0}))
        for (int slab = 0; slab < slabs; slab++) {
          coordinates[0] = const_i32(slab * SLAB_ELEMENTS);
          Value to = add(mad(box, box_rows * LINE_BYTES, at), slab * plane->rows * LINE_BYTES);
          hw(k->b, TENSOR_LOAD, .in = {to, p->maps[side], barrier, policy}, .rest = coordinates,
             .rest_count = 4, .imm = {4});
        }
    }
  }
}

static Value has_step(const Producer *p, Value step) { return lt(step, item_tiles(&p->item)); }

static Value origin_of(const Producer *p, Value step) { return hopper_tile(p->h, &p->item, step).origin; }

static void foresee_step(const Producer *p, Value step) {
  key_finder_foresee(&p->finder, has_step(p, step), origin_of(p, step));
}

static void request_step(const Producer *p, Value step) {
  key_finder_request(&p->finder, has_step(p, step), origin_of(p, step), CACHING_PLAIN);
  foresee_step(p, add(step, 1));
}

// Bad keys are noted before their tile is full, and so before its rows are finished.
static TileKeys take_step(const Producer *p, Value step) {
  TileKeys tile = key_finder_take(&p->finder);
  request_step(p, add(step, 1));
  atomic_shared(p->k->b, ATOMIC_OR, get(p->finder.met_bad_key), add(p->slot, NOTES_AT), NOTE_BAD_KEYS);
  return tile;
}

// Where only a pair of tiles fits in shared memory, too few bytes are on their way from DRAM. The loader has
// time to spare while the pair is in use, and has L2 fetch another.
static void prefetch_pair(const Producer *p, Value first_step) {
  const Kernel *k = p->k;
  int keys = p->h->plan->keys, rows = keys / WARPS;
  int bytes = format_storage(k->fields, k->fields->k_format, k->fields->head_dim).row_bytes;
  KeyFinder scouts[2];
  for (int i = 0; i < 2; i++) {
    scouts[i] = key_finder_open(k, p->h->plan, &p->item);
    key_finder_request(&scouts[i], has_step(p, add(first_step, i)), origin_of(p, add(first_step, i)),
                       CACHING_PLAIN);
  }
  for (int i = 0; i < 2; i++) {
    TileKeys tile = key_finder_take(&scouts[i]);
    CacheRow row = tile_row(&tile, 0, keys, mad(k->warp, rows, modulo(k->lane, rows)));
    hw(k->b, BULK_PREFETCH, .in = {cache_address(&k->arguments->k, row, p->item.kv_head), const_i32(bytes)},
       .when = GUARD(both(row.live, lt(k->lane, rows))));
  }
}

void hopper_note_selected(const Hopper *h, const TileKeys *tile) {
  selected_copy(h->k, add(scales_slot(h), h->memory.selected.offset), h->k->thread, tile);
}

static void copy_step(const Producer *p, Value step) {
  const Kernel *k = p->k;
  TileKeys tile = take_step(p, step);
  for (Side side = 0; side < SIDE_COUNT; side++) {
    const Ring *ring = &p->h->rings[RING_KEYS + side];
    Value at = ring_await_vacant(ring);
    CacheTensor source = source_of(p->h, side);
    if (side == SIDE_K)
      hopper_note_selected(p->h, &tile);
    IF (k->b, tile_is_bulk(p->h, &p->item, tile.origin))
      if (p->h->plan->box_rows)
        copy_in_bulk(p, side, at, &tile);
    ELSE (k->b) {
      cache_copy(k, &p->h->memory.sides[side].rows, at, p->crew, &tile, &source, p->item.kv_head);
      ring_fill_after_copies(ring);
    }
  }
}

// An 8-bit cache

static Value stored_stage(const Producer *p, Value step) {
  return mad(bit_and(step, 1), p->h->memory.stored.bytes, add(p->k->shared, p->h->memory.stored_at));
}

static void copy_stored_step(const Producer *p, Value step) {
  IF (p->k->b, lt(step, item_tiles(&p->item))) {
    TileKeys tile = take_step(p, step);
    stage_copy(p->k, &p->h->memory.stored, stored_stage(p, step), p->crew, &tile, p->item.kv_head);
  }
  copy_commit(p->k->b);
}

// Eight elements become 16 bytes.
static void widen_piece(const Kernel *k, const FormatInfo *info, Value *words) {
  Value bytes[2] = {words[0], words[1]};
  for (int i = 0; i < 2 && info->unpack; i++)
    format_widen(k->b, k->operation->target, info, bytes[i], words + 2 * i);
}

// A few rows' loads go first, since ptxas will not move one above a store.
static void widen_rows(const Producer *p, Side side, Value from, Value to) {
  enum { LANES = LINE_BYTES / VECTOR_BYTES, IN_FLIGHT = 8 };
  int rows_at_once = p->crew.threads / LANES;
  const Kernel *k = p->k;
  const StageSide *stored = &p->h->memory.stored.sides[side];
  const FormatInfo *info = format_info(stored->format.kind);
  const Plane *plane = &p->h->memory.sides[side].rows;
  int slabs = int_ceil_div(plane->pieces, LANES), passes = IN_FLIGHT / slabs * 8 / info->bits;
  while (plane->rows % (passes * rows_at_once))
    passes--;
  // Rows four apart lie in opposite halves of the banks, so a half-warp reads two such.
  Value eighth = divide(k->thread, LANES), piece = modulo(k->thread, LANES);
  Value row = add(mad(modulo(eighth, 2), 4, modulo(divide(eighth, 2), 4)), bit_and(eighth, -8));
  FOR (k->b, first, 0, plane->rows, passes * rows_at_once) {
    Value words[IN_FLIGHT][4], inside[IN_FLIGHT], source = mad(first, stored->rows.pitch, from);
    for (int i = 0; i < passes * slabs; i++) {
      int left = plane->pieces - i % slabs * LANES;
      inside[i] = left < LANES ? lt(piece, left) : ALWAYS;
      Value address = plane_address_past(k, &stored->rows, source, row, mul(piece, info->bits),
                                         i / slabs * rows_at_once, i % slabs * LANES * info->bits);
      load_shared_words(k->b, inside[i], address, info->bits, words[i]);
    }
    for (int i = 0; i < passes * slabs; i++) {
      widen_piece(k, info, words[i]);
      Value address = plane_address_past(k, plane, mad(first, LINE_BYTES, to), row, mul(piece, VECTOR_BYTES),
                                         i / slabs * rows_at_once, i % slabs * LINE_BYTES);
      store_shared_words(k->b, inside[i], address, VECTOR_BYTES, words[i]);
    }
  }
}

static void widen_scales(const Producer *p, Value from) {
  const Kernel *k = p->k;
  const HopperMemory *memory = &p->h->memory;
  for (Side side = 0; side < SIDE_COUNT; side++)
    if (memory->sides[side].scales.bytes)
      FOR (k->b, key, k->thread, p->h->plan->keys, p->crew.threads)
        store_shared(k->b, ALWAYS,
                     plane_address(k, &memory->sides[side].scales, scales_slot(p->h), key, const_i32(0)),
                     *token_scales(k, &memory->stored.sides[side], from, key, (int[]){0}, 1));
}

static void widen_step(const Producer *p, Value step) {
  Builder *b = p->k->b;
  copy_wait(b, 0);
  sync_threads(b, PRODUCER_BARRIER, p->crew.threads);
  copy_stored_step(p, add(step, 1));
  for (Side side = 0; side < SIDE_COUNT; side++) {
    const Ring *ring = &p->h->rings[RING_KEYS + side];
    widen_rows(p, side, stored_stage(p, step), ring_await_vacant(ring));
    if (side == SIDE_K)
      widen_scales(p, stored_stage(p, step));
    hw(b, FENCE_ASYNC, .imm = {0});
    ring_fill(ring);
  }
}

static void load_item(Producer *p) {
  const Hopper *h = p->h;
  const Kernel *k = p->k;
  Builder *b = k->b;
  bool widens = hopper_widens(k->fields) && !p->load_tile;
  Value has_cursor = eq(k->warp, 0), tiles = item_tiles(&p->item);
  p->finder = key_finder_open(k, h->plan, &p->item);
  work_await_inputs(h->work);
  p->finder.foresees = k->fields->topk && k->fields->page_size;
  foresee_step(p, const_i32(0));
  request_step(p, const_i32(0));
  IF (b, has_cursor)
    work_begin(h->work, le(tiles, CLAIM_AHEAD + 1));
  Value at = ring_await_vacant(&h->rings[RING_QUERIES]);
  queries_copy(k, &(QueryRows){&h->memory.queries, at, h->plan, &p->item, p->item.kv_head, const_i32(0)},
               p->crew);
  IF (b, eq(k->warp, WARPS - 1)) {
    Item item = item_read(k, p->slot);
    atomic_shared(b, ATOMIC_OR, item_is_spoiled(k, &item), add(p->slot, NOTES_AT), NOTE_SPOILED);
  }
  ring_fill_after_copies(&h->rings[RING_QUERIES]);
  if (widens) {
    sync_threads(b, PRODUCER_BARRIER, p->crew.threads);
    p->item = item_read(k, p->slot);
    copy_stored_step(p, const_i32(0));
  }
  // The later the next item is claimed, the better the balance; this is just early enough.
  Value claim_at = maximum(sub(tiles, CLAIM_AHEAD), 0);
  FOR (b, step, 0, maximum(tiles, 1), 1) {
    IF (b, both(has_cursor, eq(step, claim_at)))
      work_claim(h->work);
    IF (b, lt(step, tiles)) {
      p->item = item_read(k, p->slot);
      if (p->load_tile) {
        TileKeys tile = take_step(p, step);
        p->load_tile(h, &tile, p->item.kv_head, step, eq(add(step, 1), tiles));
      } else {
        (widens ? widen_step : copy_step)(p, step);
      }
      if (h->plan->prefetch) {
        Value first = add(step, h->plan->prefetch), cold = vote_any(b, le(p->item.q_len, COLD_QUERIES));
        IF (b, both(both(ne(bit_and(step, 1), 0), lt(first, tiles)), cold))
          prefetch_pair(p, first);
      }
    }
  }
  IF (b, has_cursor)
    work_fetch(h->work);
}

void hopper_produce(const Hopper *h, TileLoader load_tile) {
  const Kernel *k = h->k;
  Builder *b = k->b;
  Producer p = {
      .h = h, .k = k, .crew = {k->thread, loading_threads(h->plan), .frugal = true}, .load_tile = load_tile};
  for (Side side = 0; side < SIDE_COUNT && h->plan->box_rows; side++) {
    p.maps[side] = materialize(b, tensor_map_of(h, side));
    hw(b, TENSOR_MAP_PREFETCH, .in = {p.maps[side]}, .when = GUARD(eq(k->thread, 0)));
  }
  const Ring *items = &h->rings[RING_ITEMS];
  Ring publishing = *items;
  publishing.cursor = new_var(b, const_i32(0));
  IF (b, eq(k->warp, 0))
    work_start(h->work);
  LOOP (b) {
    IF (b, eq(k->warp, 0)) {
      Value slot = ring_await_vacant(&publishing);
      work_publish(h->work, slot);
      store_shared(b, eq(k->lane, 0), add(slot, NOTES_AT), 0);
      ring_fill(&publishing);
    }
    p.slot = hopper_next_item(h, &p.item);
    load_item(&p);
    ring_release(items);
  }
}
