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

// To copy `pieces` of a row: enough lanes to read whole cache lines, and at least `least`.
static int lanes_per_row(const Plane *plane, int pieces, int least) {
  int lanes = 1;
  while (lanes < int_max(int_min(pieces, LINE_BYTES / plane->piece_bytes), least))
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
  int span, rows_at_once;    // the bytes of a row, and the rows, that one instruction covers
  Value lane_byte, lane_row; // this thread's part of those
} Copying;

static Copying copying_open(const Kernel *k, const Plane *plane, Value stage, Crew crew, int lanes) {
  return (Copying){k,
                   plane,
                   stage,
                   lanes * plane->piece_bytes,
                   crew.threads / lanes,
                   mul(modulo(crew.thread, lanes), plane->piece_bytes),
                   divide(crew.thread, lanes)};
}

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

// Rows that one warp copies. Each lane has found one of them.
typedef struct {
  Value first;
  int count;
  RowSource own;
} Run;

static Value run_has_row(const Plane *plane, const Run *run, Value row) {
  return plane->rows % run->count ? lt(add(run->first, row), plane->rows) : ALWAYS;
}

// A dead row travels as an odd address.
static RowSource row_of_lane(Builder *b, RowSource own, Value lane) {
  Value low = shuffle_from(b, choose(own.live, to_i32(own.address), 1), lane);
  Value high = shuffle_from(b, to_i32(shr(own.address, 32)), lane);
  return (RowSource){eq(bit_and(low, 1), 0), bit_or(to_u64(low), shl(to_u64(high), 32))};
}

static void copy_run(const Kernel *k, const Plane *plane, Value stage, const Run *run) {
  int lanes = lanes_per_row(plane, plane->pieces, 1);
  Copying c = copying_open(k, plane, stage, (Crew){k->lane, WARP}, lanes);
  int unrolled = int_min(int_max(SWIZZLE_ROWS, c.rows_at_once), run->count);
  FOR (k->b, start, 0, run->count, unrolled)
    for (int first = 0; first < unrolled; first += c.rows_at_once) {
      Value more = add(c.lane_row, start), row = add(more, first);
      copy_row(&c, both(before(c.lane_row, c.rows_at_once, first, unrolled), run_has_row(plane, run, row)),
               lanes > 1 ? row_of_lane(k->b, run->own, row) : run->own, first, add(run->first, more));
    }
}

// Each lane copies the pieces that its own row may end in. Several lanes then share its others.
static void copy_skewed_run(const Kernel *k, const Plane *plane, Value stage, const Run *run) {
  Builder *b = k->b;
  int piece = plane->piece_bytes, period = piece == VECTOR_BYTES ? SECTOR_BYTES : piece;
  int whole = plane->row_bytes / piece;
  Value row = add(run->first, k->lane);
  Value has_row = both(before(k->lane, WARP, 0, run->count), run_has_row(plane, run, k->lane));
  Value skew = choose(run->own.live, bit_and(to_i32(run->own.address), period - 1), 0);
  RowSource own = {run->own.live, bit_and(run->own.address, -piece)};
  Value to = unskewed_address(plane, stage, row, bit_and(skew, -piece));
  store_shared(b, has_row, add(mad(row, 4, stage), plane->skews), skew);
  for (int byte = whole * piece; byte < plane->pieces * piece; byte += piece) {
    Value left = clamp(add(bit_and(skew, piece - 1), plane->row_bytes - byte), 0, piece);
    hw(b, COPY_PART, .in = {add(to, byte), add(own.address, byte), choose(own.live, left, 0)},
       .imm = {width_of(piece)}, .when = &has_row);
  }
  Copying c =
      copying_open(k, plane, stage, (Crew){k->lane, WARP}, lanes_per_row(plane, whole, WARP / run->count));
  for (int first = 0; first < run->count && whole; first += c.rows_at_once) {
    Value owner = add(c.lane_row, first);
    RowSource source = row_of_lane(b, own, owner);
    Value from = add(source.address, to_u64(c.lane_byte));
    Value start = unskewed_address(plane, stage, add(run->first, owner),
                                   add(c.lane_byte, bit_and(to_i32(source.address), period - piece)));
    // Other heads' rows share these cache lines, so L2 fetches them whole.
    for (int byte = 0; byte < whole * piece; byte += c.span)
      hw(b, COPY_ASYNC, .in = {add(start, byte), add(from, byte), invert(source.live)},
         .imm = {width_of(piece), true, k->fields->kv_heads > 1},
         .when =
             GUARD(both(run_has_row(plane, run, owner), before(c.lane_byte, c.span, byte, whole * piece))));
  }
}

static void copy_in_runs(const Kernel *k, const Plane *plane, Value stage, Crew crew, RowFinder find,
                         const void *context) {
  int warps = crew.threads / WARP, rows = WARP;
  while (rows / 2 * warps >= plane->rows && rows > 1)
    rows /= 2;
  Value more = mul(modulo(k->warp, warps), rows);
  FOR (k->b, round, 0, plane->rows, warps * rows) {
    Value first = add(more, round);
    IF (k->b, int_round_up(plane->rows, rows) % (warps * rows) ? lt(first, plane->rows) : ALWAYS) {
      Run run = {first, rows, find(context, 0, plane->rows, add(first, modulo(k->lane, rows)))};
      (plane->skews ? copy_skewed_run : copy_run)(k, plane, stage, &run);
    }
  }
}

void plane_copy(const Kernel *k, const Plane *plane, Value stage, Crew crew, RowFinder find,
                const void *context) {
  if (plane->skews || crew.in_runs) {
    copy_in_runs(k, plane, stage, crew, find, context);
    return;
  }
  // Few enough rows at a time for one shuffle to find them.
  int lanes = lanes_per_row(plane, plane->pieces, int_ceil_div(crew.threads, int_min(plane->rows, WARP)));
  Copying c = copying_open(k, plane, stage, crew, lanes);
  for (int first = 0; first < plane->rows; first += c.rows_at_once)
    copy_row(&c, before(c.lane_row, c.rows_at_once, first, plane->rows), find(context, first, 1, c.lane_row),
             first, c.lane_row);
}
