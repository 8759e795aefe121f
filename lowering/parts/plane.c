#include "lowering/parts/plane.h"

enum { SWIZZLE_ROWS = 8, SWIZZLE_BYTES = SWIZZLE_ROWS * LINE_BYTES };

static Plane place(int *size, Plane plane, bool skewed) {
  plane.offset = int_round_up(*size, plane.pitch ? VECTOR_BYTES : SWIZZLE_BYTES);
  plane.bytes = plane.rows * (plane.pitch ? plane.pitch : int_round_up(plane.row_bytes, LINE_BYTES));
  *size = plane.offset + plane.bytes;
  if (skewed) {
    plane.skews = *size;
    *size += 4 * plane.rows;
  }
  return plane;
}

// An odd number of 16-byte units.
static int bank_spreading_pitch(int bytes) { return int_round_up(bytes, VECTOR_BYTES) | VECTOR_BYTES; }

Plane padded_plane(int *size, int rows, int row_bytes, int padded_bytes, bool spread) {
  int piece = int_alignment(row_bytes, VECTOR_BYTES);
  Plane plane = {.rows = rows, .row_bytes = row_bytes, .piece_bytes = piece, .pieces = padded_bytes / piece};
  plane.pitch = spread ? bank_spreading_pitch(padded_bytes) : padded_bytes;
  return place(size, plane, false);
}

Plane loose_plane(int *size, int rows, int row_bytes, int alignment) {
  Plane plane = {.rows = rows, .row_bytes = row_bytes, .piece_bytes = VECTOR_BYTES};
  plane.pieces = int_ceil_div(row_bytes + VECTOR_BYTES - alignment, VECTOR_BYTES);
  plane.pitch = bank_spreading_pitch(plane.pieces * VECTOR_BYTES);
  return place(size, plane, alignment < VECTOR_BYTES);
}

Plane scalar_plane(int *size, int rows, int bytes) {
  return place(size, (Plane){.rows = rows, .row_bytes = bytes, .piece_bytes = 4, .pieces = 1, .pitch = 4},
               bytes < 4);
}

Plane swizzled_plane(int *size, int rows, int row_bytes) {
  Plane plane = {.rows = rows, .row_bytes = row_bytes, .piece_bytes = VECTOR_BYTES};
  plane.pieces = int_round_up(row_bytes, SECTOR_BYTES) / VECTOR_BYTES;
  return place(size, plane, false);
}

static Value unskewed_address(const Plane *plane, Value stage, Value row, Value byte) {
  Value start = add(stage, plane->offset);
  if (plane->pitch)
    return add(mad(row, plane->pitch, start), byte);
  Value swizzled = bit_xor(modulo(byte, LINE_BYTES), mul(modulo(row, SWIZZLE_ROWS), VECTOR_BYTES));
  return mad(divide(byte, LINE_BYTES), plane->rows * LINE_BYTES, add(mad(row, LINE_BYTES, start), swizzled));
}

Value plane_address(const Kernel *k, const Plane *plane, Value stage, Value row, Value byte) {
  if (plane->skews)
    stage = add(stage, load_shared(k->b, add(mad(row, 4, stage), plane->skews)));
  return unskewed_address(plane, stage, row, byte);
}

// Enough lanes to read whole cache lines, and few enough rows at a time for one shuffle to find them.
static int lanes_per_row(const Plane *plane, Crew crew) {
  int lanes = 1;
  while (lanes < int_min(plane->pieces, LINE_BYTES / plane->piece_bytes) ||
         crew.threads > lanes * int_min(plane->rows, WARP))
    lanes *= 2;
  return lanes;
}

// byte < limit, for byte = lane_byte + more with lane_byte below `span`.
static Value before(Value lane_byte, int span, int more, int limit) {
  return more + span <= limit ? ALWAYS : more >= limit ? const_bool(false) : lt(lane_byte, limit - more);
}

void plane_copy(const Kernel *k, const Plane *plane, Value stage, Crew crew, RowFinder find,
                const void *context) {
  int piece = plane->piece_bytes, lanes = lanes_per_row(plane, crew), rows_at_once = crew.threads / lanes;
  int span = lanes * piece, row_pitch = plane->pitch ? plane->pitch : LINE_BYTES;
  Value more = divide(crew.thread, lanes), lane_byte = mul(modulo(crew.thread, lanes), piece);
  for (int first = 0; first < plane->rows; first += rows_at_once) {
    RowSource source = find(context, first, more);
    Value exists = before(more, rows_at_once, first, plane->rows), skew = const_i32(0);
    if (plane->skews) {
      skew = choose(source.live, bit_and(to_i32(source.address), piece - 1), 0);
      source.address = bit_and(source.address, -piece);
      store_shared(k->b, both(exists, eq(lane_byte, 0)), add(mad(more, 4, stage), plane->skews + 4 * first),
                   skew);
    }
    // Whole swizzle periods and slabs are constant offsets from one address.
    Value corner = unskewed_address(plane, stage, add(more, first % SWIZZLE_ROWS), lane_byte);
    Value from = add(source.address, to_u64(lane_byte));
    for (int byte = 0; byte < plane->pieces * piece; byte += span) {
      Value to = add(corner,
                     (first - first % SWIZZLE_ROWS) * row_pitch + (plane->pitch ? byte : byte * plane->rows));
      Value wanted = both(exists, before(lane_byte, span, byte, plane->pieces * piece));
      if (plane->skews) {
        Value left =
            choose(source.live, clamp(sub(add(skew, plane->row_bytes - byte), lane_byte), 0, piece), 0);
        hw(k->b, COPY_PART, .in = {to, add(from, byte), left}, .imm = {width_of(piece)}, .when = &wanted);
      } else {
        Value live = both(source.live, before(lane_byte, span, byte, plane->row_bytes));
        copy_async(k->b, wanted, to, add(from, byte), piece, live);
      }
    }
  }
}
