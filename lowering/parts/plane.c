#include "lowering/parts/plane.h"

enum { SWIZZLE_ROWS = 8, SWIZZLE_BYTES = SWIZZLE_ROWS * LINE_BYTES };

static Plane place(int *size, Plane plane, bool skewed) {
  plane.offset =
      int_round_up(*size, plane.pitch ? int_max(plane.swizzle_bytes, VECTOR_BYTES) : SWIZZLE_BYTES);
  plane.bytes = plane.rows * (plane.pitch ? plane.pitch : int_round_up(plane.row_bytes, LINE_BYTES));
  *size = plane.offset + plane.bytes;
  if (skewed) {
    plane.skews = *size;
    *size += 4 * plane.rows;
  }
  return plane;
}

Plane dense_plane(int *size, int rows, int row_bytes, int multiple) {
  Plane plane = {.rows = rows, .row_bytes = row_bytes, .piece_bytes = int_alignment(row_bytes, VECTOR_BYTES)};
  plane.pitch = int_round_up(row_bytes, multiple);
  plane.pieces = plane.pitch / plane.piece_bytes;
  plane.swizzle_bytes = int_alignment(plane.pitch, LINE_BYTES);
  return place(size, plane, false);
}

Plane loose_plane(int *size, int rows, int row_bytes, int alignment) {
  Plane plane = {.rows = rows, .row_bytes = row_bytes, .piece_bytes = VECTOR_BYTES};
  plane.pieces = int_ceil_div(row_bytes + VECTOR_BYTES - alignment, VECTOR_BYTES);
  plane.pitch = (plane.pieces | 1) * VECTOR_BYTES; // odd, to spread the rows over the banks
  return place(size, plane, alignment < VECTOR_BYTES);
}

Plane scalar_plane(int *size, int rows, int bytes) {
  return place(size, (Plane){.rows = rows, .row_bytes = bytes, .piece_bytes = 4, .pieces = 1, .pitch = 4},
               bytes < 4);
}

Plane slab_plane(int *size, int rows, int row_bytes) {
  Plane plane = {.rows = rows, .row_bytes = row_bytes, .piece_bytes = VECTOR_BYTES};
  plane.swizzle_bytes = LINE_BYTES;
  plane.pieces = int_round_up(row_bytes, SECTOR_BYTES) / VECTOR_BYTES;
  return place(size, plane, false);
}

Plane slab_columns(const Plane *plane, int first, int count) {
  int size = plane->offset + 2 * first * plane->rows;
  return slab_plane(&size, plane->rows, 2 * count);
}

static Value unskewed_address(const Plane *plane, Value stage, Value row, Value byte) {
  int run = plane->swizzle_bytes;
  Value start = mad(row, plane->pitch ? plane->pitch : LINE_BYTES, add(stage, plane->offset));
  if (run <= VECTOR_BYTES)
    return add(start, byte);
  Value order = mul(divide(modulo(row, SWIZZLE_ROWS), LINE_BYTES / run), VECTOR_BYTES);
  return mad(divide(byte, run), plane->pitch ? run : plane->rows * run,
             add(start, bit_xor(modulo(byte, run), order)));
}

Value plane_address_past(const Kernel *k, const Plane *plane, Value stage, Value row, Value byte,
                         int more_rows, int more_bytes) {
  int run = int_max(plane->swizzle_bytes, 1), inside = more_bytes % run;
  if (plane->skews)
    return add(plane_address(k, plane, stage, add(row, more_rows), byte), more_bytes);
  Value corner = unskewed_address(plane, stage, add(row, more_rows % SWIZZLE_ROWS), add(byte, inside));
  int rows = more_rows - more_rows % SWIZZLE_ROWS, bytes = more_bytes - inside;
  return add(corner, plane->pitch ? rows * plane->pitch + bytes : rows * LINE_BYTES + bytes * plane->rows);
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

typedef struct {
  const Kernel *k;
  const Plane *plane;
  Value stage;
  int span; // the bytes of a row that one instruction covers
  Value lane_byte;
} Copying;

// Copies this thread's pieces of row `first + more`.
static void copy_row(const Copying *c, Value exists, RowSource source, int first, Value more) {
  const Plane *plane = c->plane;
  Builder *b = c->k->b;
  int piece = plane->piece_bytes;
  Plane unskewed = *plane;
  unskewed.skews = 0;
  Value skew = const_i32(0);
  if (plane->skews) {
    skew = choose(source.live, bit_and(to_i32(source.address), piece - 1), 0);
    source.address = bit_and(source.address, -piece);
    store_shared(b, both(exists, eq(c->lane_byte, 0)), add(mad(more, 4, c->stage), plane->skews + 4 * first),
                 skew);
  }
  Value from = add(source.address, to_u64(c->lane_byte));
  for (int byte = 0; byte < plane->pieces * piece; byte += c->span) {
    Value to = plane_address_past(c->k, &unskewed, c->stage, more, c->lane_byte, first, byte);
    Value wanted = both(exists, before(c->lane_byte, c->span, byte, plane->pieces * piece));
    if (plane->skews) {
      Value left = clamp(sub(add(skew, plane->row_bytes - byte), c->lane_byte), 0, piece);
      hw(b, COPY_PART, .in = {to, add(from, byte), choose(source.live, left, 0)}, .imm = {width_of(piece)},
         .when = &wanted);
    } else {
      copy_async(b, wanted, to, add(from, byte), piece,
                 both(source.live, before(c->lane_byte, c->span, byte, plane->row_bytes)));
    }
  }
}

void plane_copy(const Kernel *k, const Plane *plane, Value stage, Crew crew, RowFinder find,
                const void *context) {
  int lanes = lanes_per_row(plane, crew), rows_at_once = crew.threads / lanes;
  Copying copying = {k, plane, stage, lanes * plane->piece_bytes,
                     mul(modulo(crew.thread, lanes), plane->piece_bytes)};
  Value row = divide(crew.thread, lanes);
  if (!crew.frugal || plane->rows <= WARP) {
    for (int first = 0; first < plane->rows; first += rows_at_once)
      copy_row(&copying, before(row, rows_at_once, first, plane->rows), find(context, first, 1, row), first,
               row);
    return;
  }
  FOR (k->b, start, 0, plane->rows, WARP)
    for (int first = 0; first < WARP; first += rows_at_once) {
      Value more = add(row, start), exists = plane->rows % WARP ? lt(more, plane->rows - first) : ALWAYS;
      copy_row(&copying, exists, find(context, first, plane->rows, more), first, more);
    }
}
