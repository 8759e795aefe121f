// Widens an 8-bit cache to f16 inside a tile's own slots, there being no room beside them. A *line* is a
// row's 128 bytes of one slab. Its 64 stored elements land at its start, and one thread then rewrites it.
// Each warp has its own quarter of the rows, so it waits for no other.
#include "lowering/schedules/latent.h"

enum {
  LINE_PIECES = LINE_BYTES / VECTOR_BYTES,
  LINE_WORDS = LINE_BYTES / 4,
  ROWS_AT_ONCE = WARP / LINE_PIECES
};
// Where a row's scales are applied here, its largest value is brought to about this power of two.
enum { RANGE_BITS = 14, E4M3_LARGEST = 448 };

// What rewriting a row needs to know waits at the end of its first line.
enum { NOTES_PIECE = LINE_PIECES - 1 };

typedef struct {
  const Kernel *k;
  Format format; // K's. A V of its own is laid out alike
  const FormatInfo *info;
  int rows; // of a warp
  Value lane;
  Value row;      // of the tile, whose lines this thread rewrites
  Value turn;     // among the lanes of that row, which take its slabs in turn
  Value notes[4]; // of the row: the low word of its address, or its groups' scales
} Widener;

static Widener widener_open(const Hopper *h) {
  const Kernel *k = h->k;
  int rows = h->plan->keys / (WARPGROUP / WARP);
  Value lane = hidden_lane(k);
  return (Widener){.k = k,
                   .format = k->fields->k_format,
                   .info = format_info(k->fields->k_format.kind),
                   .rows = rows,
                   .lane = lane,
                   .row = mad(k->warp, rows, modulo(lane, rows)),
                   .turn = divide(lane, rows)};
}

static int slab_count(const StageSide *part) { return part->elements / SLAB_ELEMENTS; }

// Where slab `slab` of the whole row is stored, with any scales among its elements.
static int line_offset(const Widener *w, int slab) {
  int offset = format_unit_offset(w->format, slab * SLAB_ELEMENTS / format_unit_elements(w->format));
  return w->info->coefficients == COEFFICIENTS_BLOCK_SCALE ? offset - 2 : offset;
}

static bool is_tail(const Widener *w, int slab) { return format_in_tail(w->format, slab * SLAB_ELEMENTS); }

static int line_bytes(const Widener *w, int slab) {
  return is_tail(w, slab) ? LINE_BYTES : line_offset(w, 1);
}

// Such lines come with the rest of the aligned pieces that they touch.
static bool is_skewed(const Widener *w) { return line_offset(w, 1) % VECTOR_BYTES; }

static void copy_part(const Widener *w, const StageSide *part, const CacheTensor *tensor, Value at,
                      const TileKeys *tile, Value kv_head) {
  const Kernel *k = w->k;
  Value byte = mul(modulo(w->lane, LINE_PIECES), VECTOR_BYTES);
  FOR (k->b, first, 0, w->rows, ROWS_AT_ONCE) {
    Value row = add(mad(k->warp, w->rows, divide(w->lane, LINE_PIECES)), first);
    CacheRow source = tile_row(tile, 0, part->rows.rows, row);
    Value address = add(cache_address(tensor, source, kv_head), to_u64(byte));
    for (int i = 0; i < slab_count(part); i++) {
      int slab = part->first / SLAB_ELEMENTS + i, bytes = line_bytes(w, slab);
      Value from = add(address, line_offset(w, slab)),
            to = plane_address_past(k, &part->rows, at, row, byte, 0, i * LINE_BYTES);
      if (!is_skewed(w) || (slab > 0 && (slab + 1) * SLAB_ELEMENTS < k->fields->head_dim)) {
        copy_async(k->b, lt(byte, bytes), to, is_skewed(w) ? bit_and(from, -VECTOR_BYTES) : from,
                   VECTOR_BYTES, source.live);
        continue;
      }
      // These pieces may reach outside the row.
      Value left = clamp(sub(add(bit_and(to_i32(from), VECTOR_BYTES - 1), bytes), byte), 0, VECTOR_BYTES);
      hw(k->b, COPY_PART, .in = {to, bit_and(from, -VECTOR_BYTES), choose(source.live, left, 0)},
         .imm = {WIDTH_16}, .when = GUARD(lt(byte, bytes)));
    }
  }
}

static Value piece_address(const Widener *w, const StageSide *part, Value line, Value piece) {
  return plane_address(w->k, &part->rows, line, w->row, mul(piece, VECTOR_BYTES));
}

static void remove_skew(Value *words, int count, Value skew) {
  for (int distance = 2; distance > 0; distance--) {
    Value moves = ne(bit_and(skew, 4 * distance), 0);
    for (int i = 0; i + distance < count; i++)
      words[i] = choose(moves, words[i + distance], words[i]);
  }
}

// The four elements from `byte`, which is even, as two pairs of neighbours.
static void widen_four(const Kernel *k, Format format, const Value *words, int byte, Value *pairs) {
  const Target *target = k->operation->target;
  if (byte % 4 == 0)
    format_widen(k->b, target, format, words[byte / 4], pairs);
  else // one permutation both aligns and orders them
    format_info(format.kind)
        ->unpack(k->b, target, OPERAND_F16, permute_bytes(k->b, words[byte / 4], words[byte / 4 + 1], 0x5342),
                 pairs);
}

// The f16 scale of a line's element, twice.
static Value scale_pair(const Widener *w, const Value *words, int slab, int element) {
  int group = format_group_elements(w->format, w->k->fields->head_dim);
  if (w->info->coefficients == COEFFICIENTS_GROUP_SCALES) {
    Value scale = w->notes[slab * SLAB_ELEMENTS / group];
    return pack_pair(w->k->b, OPERAND_F16, scale, scale);
  }
  int byte = element / group * format_coefficient_step(w->format);
  return permute_bytes(w->k->b, words[byte / 4], 0, byte % 4 ? 0x3232 : 0x1010);
}

// Slab `index + turn` of the part.
static void widen_line(const Widener *w, const StageSide *part, Value at, int index) {
  Builder *b = w->k->b;
  int slab = part->first / SLAB_ELEMENTS + index, bytes = line_bytes(w, slab),
      unit = format_unit_elements(w->format);
  int pieces = int_ceil_div(bytes, VECTOR_BYTES);
  Value line = mad(add(w->turn, index), part->rows.rows * LINE_BYTES, at),
        *words = NEW_VALUES(w->k, LINE_WORDS);
  for (int piece = 0; piece < pieces; piece++)
    load_shared_words(b, ALWAYS, piece_address(w, part, line, const_i32(piece)), VECTOR_BYTES,
                      words + 4 * piece);
  if (is_skewed(w))
    remove_skew(words, 4 * pieces, mad(add(w->turn, slab), bytes, w->notes[0]));
  for (int piece = 0; piece < LINE_PIECES; piece++) {
    Value pairs[4];
    int element = 8 * piece, byte = format_unit_offset(w->format, element / unit) + element % unit;
    for (int i = 0; i < 4; i += 2)
      widen_four(w->k, part->format, words, byte + 2 * i, pairs + i);
    for (int i = 0; i < 4 && format_is_packed(w->format); i++)
      pairs[i] = pair_fma(b, OPERAND_F16, pairs[i], scale_pair(w, words, slab, element), 0);
    store_shared_words(b, ALWAYS, piece_address(w, part, line, const_i32(piece)), VECTOR_BYTES, pairs);
  }
}

// A row with f32 scales and a bf16 tail may have any magnitude. This divides the scales and the tail, which
// is the part's last slab, by a power of two, and gives that as the key's scale.
static Value normalize_row(Widener *w, const StageSide *part, Value at) {
  enum { PIECES = LINE_PIECES / 2, COUNT = SLAB_ELEMENTS / 2 };
  Builder *b = w->k->b;
  Value line = add(at, (slab_count(part) - 1) * part->rows.rows * LINE_BYTES), largest = const_f32(0);
  Value words[COUNT / 2], addresses[PIECES], reals[COUNT];
  for (int i = 0; i < PIECES; i++) {
    addresses[i] = piece_address(w, part, line, mad(w->turn, PIECES, i));
    load_shared_words(b, ALWAYS, addresses[i], VECTOR_BYTES, words + 4 * i);
  }
  reals_of_words(b, DTYPE_BF16, words, COUNT, reals);
  reals_of_words(b, DTYPE_F32, w->notes, MLA_GROUPS, w->notes);
  for (int group = 0; group < MLA_GROUPS; group++)
    largest = maximum(largest, mul(absolute(w->notes[group]), (double)E4M3_LARGEST));
  for (int i = 0; i < COUNT; i++)
    largest = maximum(largest, absolute(reals[i]));
  Value power = power_of_two_below(maximum(largest, shuffle_xor(b, largest, w->rows)));
  Value factor = inverse_power(power, RANGE_BITS);
  for (int group = 0; group < MLA_GROUPS; group++)
    w->notes[group] = mul(w->notes[group], factor);
  for (int i = 0; i < COUNT; i++)
    reals[i] = mul(reals[i], factor);
  words_of_reals(b, DTYPE_F16, reals, COUNT, words);
  for (int i = 0; i < PIECES; i++)
    store_shared_words(b, ALWAYS, addresses[i], VECTOR_BYTES, words + 4 * i);
  return mul(power, ldexp(1, -RANGE_BITS));
}

static void widen_part(const Widener *w, const StageSide *part, Value at) {
  int slabs = slab_count(part) - is_tail(w, part->first / SLAB_ELEMENTS + slab_count(part) - 1);
  for (int index = 0, turns = WARP / w->rows; index < slabs; index += turns)
    IF (w->k->b, index + turns <= slabs ? ALWAYS : lt(w->turn, slabs - index))
      widen_line(w, part, at, index);
  hw(w->k->b, FENCE_ASYNC, .imm = {0});
}

static bool has_groups(const Widener *w) { return w->info->coefficients == COEFFICIENTS_GROUP_SCALES; }

static Value notes_address(const Widener *w, const Hopper *h) {
  return piece_address(w, h->memory.sides, ring_slot(&h->rings[RING_KEYS]), const_i32(NOTES_PIECE));
}

static void store_scale(const Widener *w, const Hopper *h, Side side, Value scale) {
  const Plane *plane = &h->memory.sides[side].scales;
  store_shared(w->k->b, eq(w->turn, 0), plane_address(w->k, plane, scales_slot(h), w->row, const_i32(0)),
               scale);
}

// These two work at the cursor of `h`.
static void copy_tile(const Widener *w, const Hopper *h, const TileKeys *tile, Value kv_head) {
  const Kernel *k = w->k;
  Builder *b = k->b;
  for (int part = 0; part < LATENT_PARTS; part++)
    copy_part(w, &h->memory.sides[part], side_tensor(k, k->fields->value_in_key ? SIDE_K : part),
              ring_await_vacant(&h->rings[RING_KEYS + part]), tile, kv_head);
  hopper_note_selected(h, tile);
  CacheRow row = tile_row(tile, 0, h->plan->keys, w->row);
  Value address = cache_address(&k->arguments->k, row, kv_head);
  if (is_skewed(w))
    store_shared(b, eq(w->turn, 0), notes_address(w, h), to_i32(address));
  if (has_groups(w))
    copy_async(b, eq(w->turn, 0), notes_address(w, h), add(address, MLA_LATENT), VECTOR_BYTES, row.live);
  copy_commit(b);
  for (Side side = 0; side < SIDE_COUNT; side++)
    if (has_token_scales(k->fields, side) && h->memory.sides[side].scales.bytes) {
      Value word = load_global_words(b, row.live, cache_address(side_scales(k, side), row, kv_head),
                                     dtype_bytes(k->fields->scale_dtype), CACHING_PLAIN, nullptr);
      store_scale(w, h, side, real_of_word(b, k->fields->scale_dtype, word));
    }
}

static void widen_tile(Widener *w, const Hopper *h) {
  Builder *b = w->k->b;
  sync_warp(b);
  if (format_is_packed(w->format)) {
    load_shared_words(b, ALWAYS, notes_address(w, h), has_groups(w) ? VECTOR_BYTES : 4, w->notes);
    sync_warp(b);
  }
  if (has_groups(w))
    store_scale(w, h, SIDE_K, normalize_row(w, h->memory.sides, ring_slot(&h->rings[RING_KEYS])));
  for (int part = 0; part < LATENT_PARTS; part++) {
    const Ring *ring = &h->rings[RING_KEYS + part];
    widen_part(w, &h->memory.sides[part], ring_slot(ring));
    ring_fill(ring);
  }
}

// A pair's slots are freed at nearly the same time, so both tiles are sent for before either is widened.
void latent_widen_tile(const Hopper *h, const TileKeys *tile, Value kv_head, Value step, Value is_last) {
  Builder *b = h->k->b;
  Widener w = widener_open(h);
  Value waiting = bit_and(step, 1);
  Hopper ahead = latent_ahead(h, waiting);
  copy_tile(&w, &ahead, tile, kv_head);
  FOR (b, i, 0, choose(either(is_last, ne(waiting, 0)), add(waiting, 1), 0), 1) {
    IF (b, eq(i, waiting))
      copy_commit(b); // so that the last tile has a group behind it too
    copy_wait(b, 1);
    w = widener_open(h);
    widen_tile(&w, h);
  }
}
