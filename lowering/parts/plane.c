#include "lowering/parts/plane.h"

enum { SWIZZLE_ROWS = 8, SWIZZLE_BYTES = SWIZZLE_ROWS * LINE_BYTES };

static Plane place(int *size, Plane plane, bool skewed) {
  plane.offset =
      int_round_up(*size, plane.pitch ? int_max(plane.swizzle_bytes, SECTOR_BYTES) : SWIZZLE_BYTES);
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
  // A piece keeps its half of a sector, which may take one more. Aligned rows are spread over the banks.
  plane.pitch = alignment < VECTOR_BYTES ? (int_ceil_div(plane.pieces + 1, 2) | 1) * SECTOR_BYTES
                                         : (plane.pieces | 1) * VECTOR_BYTES;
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
    stage = add(stage, load_shared_once(k, add(mad(row, 4, stage), plane->skews), 4));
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
  Value from = add(source.address, to_u64(c->lane_byte));
  for (int byte = 0; byte < plane->pieces * piece; byte += c->span) {
    Value to = plane_address_past(c->k, plane, c->stage, more, c->lane_byte, first, byte);
    Value wanted = both(exists, before(c->lane_byte, c->span, byte, plane->pieces * piece));
    copy_async(b, wanted, to, add(from, byte), piece,
               both(source.live, before(c->lane_byte, c->span, byte, plane->row_bytes)));
  }
}

// Each lane copies the pieces that its own row may end in. Several lanes then share its others.
static void copy_skewed_rows(const Kernel *k, const Plane *plane, Value stage, Value first_row, int rows,
                             Value has_row, RowSource own) {
  Builder *b = k->b;
  int piece = plane->piece_bytes, period = piece == VECTOR_BYTES ? SECTOR_BYTES : piece;
  int whole = plane->row_bytes / piece, lanes = 1;
  Value row = add(first_row, k->lane);
  Value skew = choose(own.live, bit_and(to_i32(own.address), period - 1), 0),
        from = bit_and(own.address, -piece);
  Value to = unskewed_address(plane, stage, row, bit_and(skew, -piece));
  store_shared(b, has_row, add(mad(row, 4, stage), plane->skews), skew);
  for (int byte = whole * piece; byte < plane->pieces * piece; byte += piece) {
    Value left = clamp(add(bit_and(skew, piece - 1), plane->row_bytes - byte), 0, piece);
    hw(b, COPY_PART, .in = {add(to, byte), add(from, byte), choose(own.live, left, 0)},
       .imm = {width_of(piece)}, .when = &has_row);
  }
  while (lanes < int_min(whole, LINE_BYTES / piece) || lanes * rows < WARP)
    lanes *= 2;
  // Other heads' rows share these cache lines, so L2 fetches them whole. A dead row travels as an odd
  // address.
  Value low = choose(own.live, to_i32(from), 1), high = to_i32(shr(from, 32));
  Value lane_byte = mul(modulo(k->lane, lanes), piece), lane_row = divide(k->lane, lanes);
  for (int first = 0; first < rows && whole; first += WARP / lanes) {
    Value owner = add(lane_row, first), row_low = shuffle_from(b, low, owner),
          row_high = shuffle_from(b, high, owner);
    Value source = add(bit_or(to_u64(row_low), shl(to_u64(row_high), 32)), to_u64(lane_byte));
    Value start = unskewed_address(plane, stage, add(first_row, owner),
                                   add(lane_byte, bit_and(row_low, period - piece)));
    Value exists = plane->rows % rows ? lt(add(first_row, owner), plane->rows) : ALWAYS;
    for (int byte = 0; byte < whole * piece; byte += lanes * piece)
      hw(b, COPY_ASYNC, .in = {add(start, byte), add(source, byte), ne(bit_and(row_low, 1), 0)},
         .imm = {width_of(piece), true, k->fields->kv_heads > 1},
         .when = GUARD(both(exists, before(lane_byte, lanes * piece, byte, whole * piece))));
  }
}

// Each warp takes a run of rows, and each of its lanes finds one of them.
static void copy_by_lanes(const Kernel *k, const Plane *plane, Value stage, Crew crew, RowFinder find,
                          const void *context) {
  int warps = crew.threads / WARP, rows = WARP;
  while (rows / 2 * warps >= plane->rows && rows > 1)
    rows /= 2;
  Value more = mul(warps > 1 ? divide(crew.thread, WARP) : const_i32(0), rows);
  for (int first = 0; first < plane->rows; first += warps * rows)
    IF (k->b, first + warps * rows <= plane->rows + rows - 1 ? ALWAYS : lt(more, plane->rows - first)) {
      Value first_row = add(more, first), row = add(first_row, k->lane);
      Value has_row =
          both(rows < WARP ? lt(k->lane, rows) : ALWAYS, plane->rows % rows ? lt(row, plane->rows) : ALWAYS);
      RowSource own = find(context, first, warps * rows, add(more, modulo(k->lane, rows)));
      if (plane->skews)
        copy_skewed_rows(k, plane, stage, first_row, rows, has_row, own);
      else
        copy_async(k->b, has_row, unskewed_address(plane, stage, row, const_i32(0)), own.address,
                   plane->piece_bytes, own.live);
    }
}

void plane_copy(const Kernel *k, const Plane *plane, Value stage, Crew crew, RowFinder find,
                const void *context) {
  if (plane->skews || (plane->pieces == 1 && crew.frugal)) {
    copy_by_lanes(k, plane, stage, crew, find, context);
    return;
  }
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
