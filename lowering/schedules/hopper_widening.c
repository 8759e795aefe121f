// How the Hopper schedule's loaders turn a tile of a quantised cache into f16. A thread makes one *piece* at
// a time: eight elements, or 16 bytes.
#include "lowering/parts/warp_operands.h"
#include "lowering/schedules/hopper.h"

enum { PIECE_ELEMENTS = VECTOR_BYTES / 2, LANES = LINE_BYTES / VECTOR_BYTES };

typedef struct {
  Value inside; // the row
  Value words[4], coefficients;
} Piece;

static bool in_blocks(const FormatInfo *info) { return info->coefficients == COEFFICIENTS_BLOCK_SCALE; }

// Where a slab's piece is stored, from the slab's first element.
static Value piece_offset(const StageSide *stored, Value piece) {
  const FormatInfo *info = format_info(stored->format.kind);
  if (!in_blocks(info))
    return mul(piece, info->bits);
  int block_pieces = format_group_elements(stored->format, stored->dim) / PIECE_ELEMENTS;
  return mad(divide(piece, block_pieces), format_coefficient_step(stored->format),
             mul(modulo(piece, block_pieces >> info->halves_apart), PIECE_ELEMENTS));
}

// Of row `row + more_rows`.
static Piece read_piece(const Kernel *k, const StageSide *stored, Value at, Value row, int more_rows,
                        int slab, Value number) {
  Format format = stored->format;
  const FormatInfo *info = format_info(format.kind);
  int first = slab * SLAB_ELEMENTS, group = format_group_elements(format, stored->dim);
  int left = int_round_up(stored->dim, 2 * PIECE_ELEMENTS) - first;
  Piece piece = {left < SLAB_ELEMENTS ? lt(number, left / PIECE_ELEMENTS) : ALWAYS};
  Value address = plane_address_past(k, &stored->rows, at, row, piece_offset(stored, number), more_rows,
                                     format_unit_offset(format, first / format_unit_elements(format)));
  for (int i = 0; i < 2 && in_blocks(info); i++) // blocks are aligned to two bytes
    piece.words[i] = low_halves(k->b, load_shared_words(k->b, piece.inside, add(address, 4 * i), 2, nullptr),
                                load_shared_words(k->b, piece.inside, add(address, 4 * i + 2), 2, nullptr));
  if (!in_blocks(info))
    load_shared_words(k->b, piece.inside, address, info->bits, piece.words);
  Value element = minimum(mad(number, PIECE_ELEMENTS, first), stored->dim - 1);
  if (group)
    piece.coefficients = read_coefficients(k, stored, at, add(row, more_rows),
                                           group < stored->dim ? divide(element, group) : const_i32(0));
  return piece;
}

static void widen_piece(const Kernel *k, const StageSide *stored, Value number, Piece *piece) {
  const FormatInfo *info = format_info(stored->format.kind);
  Builder *b = k->b;
  Value bytes[2] = {piece->words[0], piece->words[1]}, *words = piece->words, pairs[MAX_UNPACKED_PAIRS];
  if (info->halves_apart) {
    for (int i = 0; i < 4; i += 2) {
      format_widen(b, k->operation->target, stored->format, shr(bytes[i / 2], mul(bit_and(number, 2), 2)),
                   pairs);
      words[i] = pairs[0], words[i + 1] = pairs[2];
    }
  } else if (info->bits == 4) {
    info->unpack(b, k->operation->target, info->operand, bytes[0], pairs);
    for (int i = 0; i < 4; i += 2) {
      words[i / 2] = low_halves(b, pairs[i], pairs[i + 1]);
      words[2 + i / 2] = high_halves(b, pairs[i], pairs[i + 1]);
    }
  } else {
    for (int i = 0; i < 4 && info->unpack; i += 2)
      format_widen(b, k->operation->target, stored->format, bytes[i / 2], words + i);
  }
  if (!format_group_elements(stored->format, stored->dim))
    return;
  Value word = piece->coefficients, shifts = has_shift(stored) ? high_halves(b, word, word) : const_i32(0);
  for (int i = 0; i < 4; i++)
    words[i] = pair_fma(b, OPERAND_F16, words[i], low_halves(b, word, word), shifts);
}

// A few rows' loads go first, since ptxas will not move one above a store.
static void widen_rows(const Hopper *h, Side side, Value from, Value to) {
  enum { IN_FLIGHT = 8 };
  int rows_at_once = loading_threads(h->plan) / LANES;
  const StageSide *stored = &h->memory.stored[side];
  const FormatInfo *info = format_info(stored->format.kind);
  const Plane *plane = &h->memory.sides[side].rows;
  int slabs = int_ceil_div(plane->pieces, LANES),
      passes = IN_FLIGHT / slabs / (info->bits == 16 || format_is_packed(stored->format) ? 2 : 1);
  while (plane->rows % (passes * rows_at_once))
    passes--;
  // Rows four apart lie in opposite halves of the banks, so a half-warp reads two such.
  Value eighth = divide(h->k->thread, LANES), number = modulo(h->k->thread, LANES);
  Value row = add(mad(modulo(eighth, 2), 4, modulo(divide(eighth, 2), 4)), bit_and(eighth, -8));
  FOR (h->k->b, first, 0, plane->rows, passes * rows_at_once) {
    Kernel settled = kernel_settled(h->k), *k = &settled;
    Value own_row = mad(divide(first, 8), 8, row);
    Piece pieces[IN_FLIGHT];
    for (int i = 0; i < passes * slabs; i++)
      pieces[i] = read_piece(k, stored, from, own_row, i / slabs * rows_at_once, i % slabs, number);
    for (int i = 0; i < passes * slabs; i++) {
      widen_piece(k, stored, number, &pieces[i]);
      Value address = plane_address_past(k, plane, mad(first, LINE_BYTES, to), row, mul(number, VECTOR_BYTES),
                                         i / slabs * rows_at_once, i % slabs * LINE_BYTES);
      store_shared_words(k->b, pieces[i].inside, address, VECTOR_BYTES, pieces[i].words);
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
    ring_fill(ring);
  }
}
