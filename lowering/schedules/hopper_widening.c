// How the Hopper schedule's loaders turn a tile of an 8-bit cache into f16.
#include "lowering/schedules/hopper.h"

// Eight elements become 16 bytes.
static void widen_piece(const Kernel *k, const FormatInfo *info, Value *words) {
  Value bytes[2] = {words[0], words[1]};
  for (int i = 0; i < 2 && info->unpack; i++)
    format_widen(k->b, k->operation->target, info, bytes[i], words + 2 * i);
}

// A few rows' loads go first, since ptxas will not move one above a store.
static void widen_rows(const Hopper *h, Side side, Value from, Value to) {
  enum { LANES = LINE_BYTES / VECTOR_BYTES, IN_FLIGHT = 8 };
  int rows_at_once = loading_threads(h->plan) / LANES;
  const Kernel *k = h->k;
  const StageSide *stored = &h->memory.stored[side];
  const FormatInfo *info = format_info(stored->format.kind);
  const Plane *plane = &h->memory.sides[side].rows;
  int slabs = int_ceil_div(plane->pieces, LANES), passes = IN_FLIGHT / slabs * 8 / info->bits;
  while (plane->rows % (passes * rows_at_once))
    passes--;
  // Rows four apart lie in opposite halves of the banks, so a half-warp reads two such.
  Value eighth = divide(k->thread, LANES), piece = modulo(k->thread, LANES);
  Value row = add(mad(modulo(eighth, 2), 4, modulo(divide(eighth, 2), 4)), bit_and(eighth, -8));
  FOR (k->b, first, 0, plane->rows, passes * rows_at_once) {
    Value words[IN_FLIGHT][4], inside[IN_FLIGHT],
        source = mad(first, stored->rows.pitch ? stored->rows.pitch : LINE_BYTES, from);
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

static void widen_scales(const Hopper *h, Side side, Value from, Value to) {
  const Kernel *k = h->k;
  const HopperMemory *memory = &h->memory;
  if (memory->sides[side].scales.bytes)
    FOR (k->b, key, k->thread, h->plan->keys, loading_threads(h->plan))
      store_shared(k->b, ALWAYS, plane_address(k, &memory->sides[side].scales, to, key, const_i32(0)),
                   *token_scales(k, &memory->stored[side], from, key, (int[]){0}, 1));
}

void hopper_widen(const Hopper *h, const Ring stored[SIDE_COUNT]) {
  for (Side side = 0; side < SIDE_COUNT; side++) {
    const Ring *ring = &h->rings[RING_KEYS + side];
    Value from = ring_await_full(&stored[side]);
    widen_rows(h, side, from, ring_await_vacant(ring));
    if (side == SIDE_K)
      widen_scales(h, SIDE_K, from, scales_slot(h));
    if (side == SIDE_K && h->memory.sides[SIDE_V].scales.bytes)
      widen_scales(h, SIDE_V, ring_await_full(&stored[SIDE_V]), scales_slot(h));
    ring_release(&stored[side]);
    hw(h->k->b, FENCE_ASYNC, .imm = {0});
    ring_fill(ring);
  }
}
