#include "lowering/parts/warp_products.h"

#include "lowering/parts/merge.h"
#include "lowering/parts/warp_operands.h"

// A query row's largest element is brought to about this power of two, high in f16's range.
enum { QUERY_BITS = 14, MAX_UNIT_FRAGMENTS = 4, MAX_ROW_TILES = MAX_THREAD_ROWS / 2 };
enum { WIDE_SUMS = 128, GROUPS_AT_ONCE = 6 };

static const FormatInfo *key_info(const Fields *fields) { return format_info(fields->k_format.kind); }

static bool scales_queries(const Fields *fields) {
  return key_info(fields)->operand == OPERAND_F16 && fields->dtype != DTYPE_F16;
}

// Q is never rounded to less than the contract needs: it takes as many terms as hold it.
static int query_terms(const Fields *fields, Operand operand) {
  if (fields->dtype == DTYPE_F32)
    return int_max(key_info(fields)->terms, 2);
  return fields->dtype == DTYPE_F16 && operand == OPERAND_BF16 ? 2 : 1;
}

static Operand step_operand(const StageSide *side, int step) {
  return format_operand(side->format, stream_element(side, 2 * step));
}

static int key_steps(const Fields *fields) {
  StageSide side = side_of(fields, SIDE_K);
  return row_units(&side).fragments;
}

static int terms_before(const Fields *fields, int step) {
  StageSide side = side_of(fields, SIDE_K);
  int terms = 0;
  while (step--)
    terms += query_terms(fields, step_operand(&side, step));
  return terms;
}

int query_fragment_words(const Fields *fields, int warp_rows) {
  return terms_before(fields, key_steps(fields)) * warp_rows / MMA_ROWS * 2;
}

int output_fragment_words(const Fields *fields, int warp_rows) {
  StageSide side = side_of(fields, SIDE_V);
  return row_units(&side).fragments * warp_rows / MMA_ROWS * 4;
}

static int row_tiles(const WarpProducts *products) { return products->plan->warp_rows / MMA_ROWS; }

static void multiply_add(Builder *b, Operand operand, const Value *a, const Value *pair, Value *sums) {
  Value before[4] = {sums[0], sums[1], sums[2], sums[3]};
  hw(b, MMA, .in = {a[0], a[1], a[2], a[3], pair[0], pair[1]}, .rest = before, .rest_count = 4,
     .imm = {operand}, .out = sums);
}

static Value *zeros(const Kernel *k, int count) {
  Value *values = NEW_VALUES(k, count);
  for (int i = 0; i < count; i++)
    values[i] = const_f32(0);
  return values;
}

WarpProducts warp_products_open(const Kernel *k, const KernelPlan *plan, const Stage *stage,
                                Value first_row) {
  WarpProducts products = {
      .k = k, .plan = plan, .stage = stage, .sum_count = output_fragment_words(k->fields, plan->warp_rows)};
  ScoreLayout *layout = &products.layout;
  *layout = (ScoreLayout){
      .row_count = 2 * row_tiles(&products), .key_count = plan->keys / 8, .key_run = 1, .peer_mask = 28};
  layout->lane_key = divide(k->lane, 4);
  for (int r = 0; r < layout->row_count; r++)
    layout->rows[r] = add(mad(modulo(k->lane, 4), 2, first_row), r / 2 * MMA_ROWS + r % 2);
  for (int i = 0; i < layout->key_count; i++)
    layout->key_offsets[i] = 8 * i;
  products.sums = new_vars(k, products.sum_count, const_f32(0));
  return products;
}

// Q

static int fragment_index(const WarpProducts *products, int term, int step, int tile) {
  return ((terms_before(products->k->fields, step) + term) * row_tiles(products) + tile) * 2;
}

// The stored element that is this lane's first in every pair, less stream_element.
static Value lane_element(const Kernel *k) {
  return mul(modulo(k->lane, 4), 2 * format_halfword_step(k->fields->k_format));
}

// The steps that hold any of the elements [first, end) have only those: lanes with others give zeros.
static void query_fragment(const WarpProducts *products, int term, int step, int tile, int first, int end,
                           Value *pair) {
  const Kernel *k = products->k;
  const StageSide *side = &products->stage->sides[SIDE_K];
  int index = fragment_index(products, term, step, tile), unit = format_unit_elements(side->format);
  if (products->queries)
    pair[0] = products->queries[index], pair[1] = products->queries[index + 1];
  else
    load_shared_words(k->b, ALWAYS, add(products->query_store, index * 4 * WARP), 8, pair);
  int start = stream_element(side, 2 * step) / unit * unit;
  if (start < first || int_min(start + unit, side->dim) > end)
    for (int half = 0; half < 2; half++)
      pair[half] = choose(below(add(lane_element(k), start - first), end - first), pair[half], 0);
}

static bool step_touches(const StageSide *side, int step, int first, int end) {
  int unit = format_unit_elements(side->format), start = stream_element(side, 2 * step) / unit * unit;
  return start < end && start + int_max(unit, 16) > first;
}

static int key_group_elements(const StageSide *side) {
  int elements = format_group_elements(side->format, side->dim);
  return elements ? elements : side->dim;
}

typedef struct {
  const Plane *plane;
  Value at;
  int tile; // the lane reads row g of these eight
} QueryRow;

static Value query_address(const Kernel *k, const QueryRow *row, Value byte, int more_bytes) {
  return plane_address_past(k, row->plane, row->at, divide(k->lane, 4), byte, row->tile * MMA_ROWS,
                            more_bytes);
}

// The two elements of Q that meet pair `pair` of K's stream, or the word that holds them as they are.
static void read_query_pair(const WarpProducts *products, const QueryRow *row, int pair, Value *word,
                            Value *reals) {
  const Kernel *k = products->k;
  const StageSide *side = &products->stage->sides[SIDE_K];
  int element = stream_element(side, pair), step = format_halfword_step(side->format),
      bytes = dtype_bytes(k->fields->dtype);
  Value inside = element + 7 * step < side->dim ? ALWAYS : lt(lane_element(k), side->dim - element), words[2];
  Value byte = mul(lane_element(k), bytes);
  if (format_widens_directly(k->operation->target, side->format))
    element += pair % 2, step = 1;
  if (step == 1) {
    load_shared_words(k->b, inside, query_address(k, row, byte, element * bytes), 2 * bytes, words);
  } else {
    for (int e = 0; e < 2; e++)
      words[e] = load_shared_words(k->b, inside, query_address(k, row, byte, (element + e * step) * bytes),
                                   bytes, nullptr);
    if (bytes == 2)
      words[0] = low_halves(k->b, words[0], words[1]);
  }
  *word = words[0];
  if (reals)
    reals_of_words(k->b, k->fields->dtype, words, 2, reals);
}

// Gives the factor that brings a row into f16's range, and notes what undoes it.
static Value fit_row_to_f16(WarpProducts *products, const QueryRow *row) {
  const Kernel *k = products->k;
  Dtype dtype = k->fields->dtype;
  Var largest = new_var(k->b, const_f32(0));
  int count = VECTOR_BYTES / dtype_bytes(dtype);
  FOR (k->b, byte, mul(modulo(k->lane, 4), VECTOR_BYTES), k->fields->head_dim * dtype_bytes(dtype),
       4 * VECTOR_BYTES) {
    Value words[4], reals[8];
    load_shared_words(k->b, ALWAYS, query_address(k, row, byte, 0), VECTOR_BYTES, words);
    reals_of_words(k->b, dtype, words, count, reals);
    for (int i = 0; i < count; i++)
      set(largest, maximum(get(largest), absolute(reals[i])));
  }
  Value top = across_lanes(k->b, ARITH_MAX, get(largest), 3);
  Value power = power_of_two_below(top), undo = mul(power, ldexp(1, -QUERY_BITS));
  for (int e = 0; e < 2; e++)
    products->query_powers[2 * row->tile + e] = shuffle_from(k->b, undo, mad(modulo(k->lane, 4), 8, 4 * e));
  return inverse_power(power, QUERY_BITS);
}

// A row of ones for K gives each group's sum of Q, laid out as the dot products are.
static void sum_queries(WarpProducts *products) {
  const Kernel *k = products->k;
  const StageSide *side = &products->stage->sides[SIDE_K];
  int size = key_group_elements(side), rows = products->layout.row_count;
  Value one = const_i32(ones_of(OPERAND_F16)), ones[4] = {one, one, one, one}, pair[2];
  products->query_sums = NEW_VALUES(k, side->dim / size * rows);
  for (int first = 0; first < side->dim; first += size)
    for (int tile = 0; tile < row_tiles(products); tile++) {
      Value *sums = zeros(k, 4), *row = products->query_sums + first / size * rows + 2 * tile;
      for (int step = 0; step < key_steps(k->fields); step++)
        for (int term = 0;
             term < query_terms(k->fields, OPERAND_F16) && step_touches(side, step, first, first + size);
             term++) {
          query_fragment(products, term, step, tile, first, first + size, pair);
          multiply_add(k->b, OPERAND_F16, ones, pair, sums);
        }
      row[0] = sums[0], row[1] = sums[1];
    }
}

void warp_take_queries(WarpProducts *products, const Plane *plane, Value at, Value query_store) {
  const Kernel *k = products->k;
  const Fields *fields = k->fields;
  Value *fragments = NEW_VALUES(k, query_fragment_words(fields, products->plan->warp_rows));
  products->query_store = mad(k->lane, 8, query_store);
  products->query_powers = scales_queries(fields) ? NEW_VALUES(k, products->layout.row_count) : nullptr;
  for (int tile = 0; tile < row_tiles(products); tile++) {
    QueryRow row = {plane, at, tile};
    Value to_f16 = products->query_powers ? fit_row_to_f16(products, &row) : const_f32(1);
    for (int pair = 0; pair < 2 * key_steps(fields); pair++) {
      Operand operand = step_operand(&products->stage->sides[SIDE_K], pair / 2);
      int terms = query_terms(fields, operand);
      bool as_stored = terms == 1 && operand == operand_of(fields->dtype);
      Value reals[2], split[MAX_TERMS], factor = operand == OPERAND_F16 ? to_f16 : const_f32(1);
      read_query_pair(products, &row, pair, split, as_stored ? nullptr : reals);
      if (!as_stored)
        split_pair(k->b, operand, mul(reals[0], factor), mul(reals[1], factor), terms, split);
      for (int term = 0; term < terms; term++) {
        int index = fragment_index(products, term, pair / 2, tile);
        fragments[index + pair % 2] = split[term];
        if (products->plan->shared_queries && pair % 2)
          store_shared_words(k->b, ALWAYS, add(products->query_store, index * 4 * WARP), 8,
                             fragments + index);
      }
    }
  }
  products->queries = products->plan->shared_queries ? nullptr : fragments;
  if (has_shift(&products->stage->sides[SIDE_K]))
    sum_queries(products);
}

// K Q'

// Adds one step into sums[chain][tile][4]. The small terms of a split have a chain of their own, since
// a tensor core truncates; otherwise a lone tile alternates, so that no product waits for the one before.
static void add_key_step(const WarpProducts *products, const Fragment *keys, int step, int first, int end,
                         Value *sums) {
  const Kernel *k = products->k;
  const FormatInfo *info = key_info(k->fields);
  Operand operand = step_operand(&products->stage->sides[SIDE_K], step);
  int tiles = row_tiles(products), terms = query_terms(k->fields, operand),
      order = int_max(terms, info->terms);
  bool alternates = tiles * products->plan->keys == MMA_KEYS && end - first > 64;
  for (int term = 0; term < terms; term++)
    for (int tile = 0; tile < tiles; tile++) {
      Value pair[2];
      query_fragment(products, term, step, tile, first, end, pair);
      for (int key_term = 0; key_term < int_min(info->terms, order - term); key_term++) {
        int chain = order > 1 ? term + key_term > 0 : alternates && step % 2;
        multiply_add(k->b, operand, keys->terms[key_term], pair, sums + (chain * tiles + tile) * 4);
      }
    }
}

// Adds a finished group's sums, with the group's coefficients, to the dot products of 16 keys.
static void add_key_group(const WarpProducts *products, Value at, int first_key, int group, const Value *sums,
                          Value *dots) {
  const Kernel *k = products->k;
  const StageSide *side = &products->stage->sides[SIDE_K];
  const ScoreLayout *layout = &products->layout;
  for (int half = 0; half < 2; half++) {
    Value coefficients[2] = {const_f32(1)}, key = add(layout->lane_key, first_key + 8 * half);
    if (has_group_scales(side))
      coefficients[0] = read_group_scale(k, side, at, key, group);
    else if (format_group_elements(side->format, side->dim))
      unpack_pair(k->b, OPERAND_F16, read_coefficients(k, side, at, key, const_i32(group)), coefficients);
    for (int r = 0; r < layout->row_count; r++) {
      int index = r / 2 * 4 + half * 2 + r % 2;
      Value *dot = &dots[r * layout->key_count + first_key / 8 + half];
      Value sum = add(sums[index], sums[index + 4 * row_tiles(products)]);
      // An f32 scale may be so large that Q's scaling must be undone first.
      if (has_group_scales(side) && products->query_powers &&
          !format_in_tail(side->format, group * MLA_GROUP))
        sum = mul(sum, products->query_powers[r]);
      *dot = mad(sum, coefficients[0], *dot);
      if (products->query_sums)
        *dot = mad(products->query_sums[group * layout->row_count + r], coefficients[1], *dot);
    }
  }
}

// Left alone, ptxas loads far ahead and adds late, and beside a wide O what it holds spills. This gives the
// same address, but only once the sums are made.
static Value after_sums(const Value *sums, int count, Value at) {
  Value above = const_i32(1 << 30);
  for (int i = 0; i < count; i++)
    above = bit_or(above, as_bits(sums[i]));
  return minimum(at, bit_and(above, INT32_MAX));
}

static bool starts_batch(const WarpProducts *products, int unit) {
  return products->plan->paced_units && unit > 0 && unit % products->plan->paced_units == 0;
}

Value *warp_dot_products(const WarpProducts *products, Value at) {
  const Kernel *k = products->k;
  const StageSide *side = &products->stage->sides[SIDE_K];
  const ScoreLayout *layout = &products->layout;
  RowUnits row = row_units(side);
  int size = key_group_elements(side), key_tiles = products->plan->keys / MMA_KEYS,
      per_tile = 2 * 4 * row_tiles(products);
  Value *dots = zeros(k, layout->row_count * layout->key_count),
        *sums = zeros(k, int_ceil_div(side->dim, size) * key_tiles * per_tile), *latest = sums;
  for (int unit = 0; unit < row.units; unit += 2)
    for (int tile = 0; tile < key_tiles; tile++) {
      Fragment keys[MAX_UNIT_FRAGMENTS];
      if (products->sum_count >= WIDE_SUMS && tile == 0 && unit > 0 &&
          unit * format_unit_elements(side->format) % (GROUPS_AT_ONCE * size) == 0)
        at = after_sums(dots, layout->row_count * layout->key_count, at);
      if (starts_batch(products, unit))
        at = after_sums(latest, per_tile, at);
      int count = read_keys(k, side, at, tile * MMA_KEYS, unit, keys);
      for (int i = 0, step = unit * row.pairs_per_unit / 2; i < count; i++, step++)
        for (int first = 0; first < side->dim; first += size) {
          if (!step_touches(side, step, first, first + size))
            continue;
          Value *group = latest = sums + (first / size * key_tiles + tile) * per_tile;
          add_key_step(products, &keys[i], step, first, first + size, group);
          if (step + 1 == row.fragments || !step_touches(side, step + 1, first, first + size))
            add_key_group(products, at, tile * MMA_KEYS, first / size, group, dots);
        }
    }
  for (int i = 0;
       i < layout->row_count * layout->key_count && products->query_powers && !has_group_scales(side); i++)
    dots[i] = mul(dots[i], products->query_powers[i / layout->key_count]);
  return dots;
}

// V' P'

static int row_of_sum(const WarpProducts *products, int index) {
  return index / 4 % row_tiles(products) * 2 + index % 2;
}

// weights[term][tile][half]: 16 keys of P', turned so that a lane has neighbouring keys of one row.
static void transpose_weights(const WarpProducts *products, const Value *weights, int first_key,
                              Operand operand, int terms, Value turned[][MAX_ROW_TILES][2]) {
  Builder *b = products->k->b;
  int keys = products->layout.key_count;
  for (int tile = 0; tile < row_tiles(products); tile++)
    for (int half = 0; half < 2; half++) {
      const Value *even_row = weights + 2 * tile * keys + first_key / 8 + half;
      Value split[MAX_TERMS];
      split_pair(b, operand, even_row[0], even_row[keys], terms, split);
      for (int term = 0; term < terms; term++)
        turned[term][tile][half] = hw(b, TRANSPOSE_MATRIX, .in = {split[term]});
    }
}

// Where V has several terms the sums are f32's: each step's are formed apart and added with proper rounding.
static void add_value_step(const WarpProducts *products, const Fragment *values, const FormatInfo *info,
                           int terms, Value turned[][MAX_ROW_TILES][2], Value *sums) {
  const Kernel *k = products->k;
  for (int tile = 0; tile < row_tiles(products); tile++, sums += 4) {
    Value *step = info->terms > 1 ? zeros(k, 4) : sums;
    for (int order = terms - 1; order >= 0; order--)
      for (int term = int_max(order + 1 - info->terms, 0); term <= order; term++)
        multiply_add(k->b, value_operand(k->fields), values->terms[order - term], turned[term][tile], step);
    for (int i = 0; i < 4 && info->terms > 1; i++)
      sums[i] = add(sums[i], step[i]);
  }
}

Value *warp_value_scales(const WarpProducts *products, Value at) {
  const Kernel *k = products->k;
  const StageSide *side = &products->stage->sides[SIDE_V];
  const ScoreLayout *layout = &products->layout;
  if (!has_group_scales(side) || value_operand(k->fields) != OPERAND_F16)
    return token_scales(k, side, at, layout->lane_key, layout->key_offsets, layout->key_count);
  Value *scales = NEW_VALUES(k, layout->key_count);
  for (int i = 0; i < layout->key_count; i++)
    scales[i] = common_value_scale(k, side, at, add(layout->lane_key, layout->key_offsets[i]));
  return scales;
}

// Scales that V's operand cannot hold exactly go into the weights, of the 16 keys from `first_key`.
static Value *scaled_weights(const WarpProducts *products, Value at, const Value *weights,
                             const Value *applied, int first_key, int group) {
  const ScoreLayout *layout = &products->layout;
  Value *scaled = NEW_VALUES(products->k, layout->row_count * layout->key_count);
  for (int key = first_key; key < first_key + MMA_KEYS; key += 8) {
    Value scale =
        read_group_scale(products->k, &products->stage->sides[SIDE_V], at, add(layout->lane_key, key), group);
    if (applied)
      scale = mul(scale, reciprocal(products->k->b, applied[key / 8]));
    for (int i = key / 8; i < layout->row_count * layout->key_count; i += layout->key_count)
      scaled[i] = mul(weights[i], scale);
  }
  return scaled;
}

void warp_add_values(const WarpProducts *products, Value at, const Rescale *rescale, const Value *weights,
                     const Value *value_scales) {
  const Kernel *k = products->k;
  const StageSide *side = &products->stage->sides[SIDE_V];
  const FormatInfo *info = format_info(side->format.kind);
  RowUnits row = row_units(side);
  int terms = int_min(info->terms, 2), unit_elements = format_unit_elements(side->format);
  Operand operand = value_operand(k->fields);
  int weight_terms =
      has_group_scales(side) && operand == OPERAND_BF16 && !has_bf16_bound(k->fields) ? 2 : terms;
  IF (k->b, rescale->needed)
    for (int i = 0; i < products->sum_count; i++)
      set(products->sums[i], mul(get(products->sums[i]), rescale->factors[row_of_sum(products, i)]));
  Value *sums = get_all(k, products->sums, products->sum_count);
  for (int first_key = 0; first_key < products->plan->keys; first_key += MMA_KEYS) {
    Value turned[MAX_TERMS][MAX_ROW_TILES][2];
    for (int unit = 0; unit < row.units; unit += 2) {
      int element = (row.first_unit + unit) * unit_elements;
      if (has_group_scales(side) && (unit == 0 || element % MLA_GROUP == 0))
        transpose_weights(products,
                          scaled_weights(products, at, weights, value_scales, first_key, element / MLA_GROUP),
                          first_key, operand, weight_terms, turned);
      else if (unit == 0)
        transpose_weights(products, weights, first_key, operand, terms, turned);
      Fragment values[MAX_UNIT_FRAGMENTS];
      int unit_sums = row.pairs_per_unit * row_tiles(products) * 2;
      if (starts_batch(products, unit))
        at = after_sums(sums + (unit - products->plan->paced_units) * unit_sums,
                        products->plan->paced_units * unit_sums, at);
      int count = read_values(k, side, at, first_key, unit, terms, values);
      for (int i = 0; i < count; i++)
        add_value_step(products, &values[i], info, weight_terms, turned,
                       sums + (unit * row.pairs_per_unit / 2 + i) * row_tiles(products) * 4);
    }
  }
  set_all(products->sums, sums, products->sum_count);
}

void warp_store_parts(const WarpProducts *products, const Softmax *softmax, Value address) {
  const Kernel *k = products->k;
  const StageSide *side = &products->stage->sides[SIDE_V];
  int pitch = shared_part_row_bytes(k->fields), step = format_halfword_step(side->format);
  Value lane_column = mul(divide(k->lane, 4), step), lane_row = mad(modulo(k->lane, 4), 2 * pitch, address);
  RowTotals totals[MAX_THREAD_ROWS] = {0};
  for (int r = 0; r < products->layout.row_count; r++) {
    totals[r] = softmax_totals(softmax, r);
    store_shared_words(k->b, lt(k->lane, 4),
                       add(lane_row, (r / 2 * MMA_ROWS + r % 2) * pitch + part_stats_offset(k->fields)), 8,
                       ((Value[]){totals[r].top, totals[r].sum}));
  }
  for (int i = 0; i < products->sum_count; i++) {
    int r = row_of_sum(products, i), pair = i / 4 / row_tiles(products) * 2 + i % 4 / 2;
    int column = stream_element(side, pair) - side->first;
    Value inside = column >= 0 && column + 7 * step < side->elements
                       ? ALWAYS
                       : below(add(lane_column, column), side->elements);
    store_shared(k->b, inside,
                 add(mad(lane_column, 4, lane_row), (r / 2 * MMA_ROWS + r % 2) * pitch + 4 * column),
                 mul(get(products->sums[i]), totals[r].value_factor));
  }
}
