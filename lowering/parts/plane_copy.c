#include "lowering/parts/plane_copy.h"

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

// Rows that follow one another in memory are copied as one, and their skews undo the plane's pitch.
static void copy_unbroken_run(const Kernel *k, const Plane *plane, Value stage, const Run *run, Value start) {
  Builder *b = k->b;
  int bytes = run->count * plane->row_bytes;
  Value skew = bit_and(to_i32(start), SECTOR_BYTES - 1), lane_byte = mul(k->lane, VECTOR_BYTES);
  Value from = add(bit_and(start, -VECTOR_BYTES), to_u64(lane_byte));
  Value to = unskewed_address(plane, stage, run->first, add(bit_and(skew, VECTOR_BYTES), lane_byte));
  Value left = sub(add(bit_and(skew, VECTOR_BYTES - 1), bytes), lane_byte);
  store_shared(b, before(k->lane, WARP, 0, run->count),
               add(mad(add(run->first, k->lane), 4, stage), plane->skews),
               mad(k->lane, plane->row_bytes - plane->pitch, skew));
  for (int byte = 0; byte < bytes + VECTOR_BYTES; byte += WARP * VECTOR_BYTES) {
    bool whole = byte + WARP * VECTOR_BYTES <= bytes;
    hw(b, COPY_PART,
       .in = {add(to, byte), add(from, byte),
              whole ? const_i32(VECTOR_BYTES) : minimum(sub(left, byte), VECTOR_BYTES)},
       .imm = {WIDTH_16}, .when = GUARD(whole ? ALWAYS : gt(left, byte)));
  }
}

// As in a loose plane: room to keep a sector's half, and an odd number of sectors.
static int joint_pitch(const Plane *plane, int count) {
  return (int_ceil_div(count * plane->row_bytes + VECTOR_BYTES, SECTOR_BYTES) | 1) * SECTOR_BYTES;
}

bool suits_neighbours(const Plane *plane, int count) {
  return plane->skews && plane->piece_bytes == VECTOR_BYTES && plane->rows <= WARP &&
         count * plane->row_bytes % VECTOR_BYTES == 0 && joint_pitch(plane, count) <= count * plane->pitch;
}

static void copy_with_neighbours(const Kernel *k, const Plane *plane, Value stage, const Run *run,
                                 Neighbours neighbours) {
  Builder *b = k->b;
  int rows = plane->rows / neighbours.count, bytes = neighbours.count * plane->row_bytes;
  int pitch = joint_pitch(plane, neighbours.count);
  Value own_byte = mul(neighbours.place, plane->row_bytes);
  RowSource own = {run->own.live, sub(run->own.address, to_u64(own_byte))};
  Value holder = mul(sub(divide(k->lane, rows), neighbours.place), neighbours.stride);
  Value start =
      mad(modulo(k->lane, rows), pitch, choose(own.live, bit_and(to_i32(own.address), VECTOR_BYTES), 0));
  store_shared(b, before(k->lane, WARP, 0, run->count), add(mad(k->lane, 4, stage), plane->skews),
               add(mad(k->lane, -plane->pitch, add(holder, own_byte)), start));
  // As many lanes as a row has pieces take most of it, and then a few take its end.
  int wide = int_min(WARP, 1 << (31 - __builtin_clz((unsigned)bytes / VECTOR_BYTES)));
  for (int lanes = wide, done = 0; done < bytes; lanes = WARP / rows) {
    Copying c = copying_open(k, plane, stage, (Crew){k->lane, WARP}, int_max(lanes, WARP / rows));
    int end = done || bytes < c.span ? bytes : bytes / c.span * c.span;
    for (int first = 0; first < rows; first += c.rows_at_once) {
      Value row = add(c.lane_row, first);
      RowSource source = row_of_lane(b, own, mad(neighbours.place, rows, row));
      Value to = add(mad(row, pitch, add(stage, plane->offset)),
                     add(bit_and(to_i32(source.address), VECTOR_BYTES), c.lane_byte));
      Value from = add(source.address, to_u64(c.lane_byte));
      for (int byte = done; byte < end; byte += c.span)
        copy_async(b, before(c.lane_byte, c.span, byte, end), add(to, byte), add(from, byte), VECTOR_BYTES,
                   source.live);
    }
    done = end;
  }
}

static void copy_loose_run(const Kernel *k, const Plane *plane, Value stage, const Run *run,
                           Neighbours neighbours) {
  if (neighbours.count && suits_neighbours(plane, neighbours.count)) {
    IF (k->b, neighbours.join)
      copy_with_neighbours(k, plane, stage, run, neighbours);
    ELSE (k->b)
      copy_skewed_run(k, plane, stage, run);
    return;
  }
  if (k->fields->kv_heads > 1 || k->fields->topk || plane->piece_bytes < VECTOR_BYTES ||
      plane->rows % run->count) {
    copy_skewed_run(k, plane, stage, run);
    return;
  }
  Value start = row_of_lane(k->b, run->own, const_i32(0)).address;
  Value follows = eq(run->own.address, step_address(start, modulo(k->lane, run->count), plane->row_bytes));
  IF (k->b, vote_any(k->b, invert(both(run->own.live, follows))))
    copy_skewed_run(k, plane, stage, run);
  ELSE (k->b)
    copy_unbroken_run(k, plane, stage, run, start);
}

static void copy_round(const Kernel *k, const Plane *plane, Value stage, Crew crew, RowFinder find,
                       const void *context, Value round) {
  int warps = crew.threads / WARP, rows = run_length(plane->rows, warps);
  Value first = mad(modulo(k->warp, warps), rows, round);
  IF (k->b, int_round_up(plane->rows, rows) % (warps * rows) ? lt(first, plane->rows) : ALWAYS) {
    Run run = {first, rows, find(context, 0, plane->rows, add(first, modulo(k->lane, rows)))};
    if (plane->skews)
      copy_loose_run(k, plane, stage, &run, crew.neighbours);
    else
      copy_run(k, plane, stage, &run);
  }
}

// Even a loop of one turn keeps ptxas from holding addresses in registers, which only a lone warp has to
// spare.
static void copy_in_runs(const Kernel *k, const Plane *plane, Value stage, Crew crew, RowFinder find,
                         const void *context) {
  int warps = crew.threads / WARP, at_once = warps * run_length(plane->rows, warps);
  if (warps == 1 && plane->rows <= at_once)
    copy_round(k, plane, stage, crew, find, context, const_i32(0));
  else
    FOR (k->b, round, 0, plane->rows, at_once)
      copy_round(k, plane, stage, crew, find, context, round);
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
