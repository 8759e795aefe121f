#include "lowering/parts/warp_operands.h"

static const FormatInfo *info_of(const StageSide *side) { return format_info(side->format.kind); }

RowUnits row_units(const StageSide *side) {
  int elements = format_unit_elements(side->format);
  RowUnits row = {.first_unit = side->first / elements, .pairs_per_unit = elements / 8};
  if (row.pairs_per_unit == 1 || has_group_scales(side)) // two units are read together, in one group
    row.first_unit -= row.first_unit % 2;
  row.fragments = int_ceil_div(
      (int_ceil_div(side->first + side->elements, elements) - row.first_unit) * row.pairs_per_unit, 2);
  row.units = row.fragments * 2 / row.pairs_per_unit;
  return row;
}

int stream_element(const StageSide *side, int pair) {
  RowUnits row = row_units(side);
  return format_element(side->format, row.first_unit + pair / row.pairs_per_unit, pair % row.pairs_per_unit);
}

bool has_shift(const StageSide *side) {
  Coefficients coefficients = info_of(side)->coefficients;
  return coefficients == COEFFICIENTS_AFFINE_BESIDE || coefficients == COEFFICIENTS_AFFINE_HEADER;
}

Value read_coefficients(const Kernel *k, const StageSide *side, Value at, Value key, Value group) {
  const Plane *plane = side->scales.bytes ? &side->scales : &side->rows;
  Value address = plane_address(k, plane, at, key, mul(group, format_coefficient_step(side->format)));
  return load_shared_once(k, address, has_shift(side) ? 4 : 2);
}

bool has_group_scales(const StageSide *side) {
  return info_of(side)->coefficients == COEFFICIENTS_GROUP_SCALES;
}

Value read_group_scale(const Kernel *k, const StageSide *side, Value at, Value key, int group) {
  if (format_in_tail(side->format, group * MLA_GROUP))
    return const_f32(1);
  return as_f32(load_shared(k->b, plane_address(k, &side->rows, at, key, const_i32(MLA_LATENT + 4 * group))));
}

Value common_value_scale(const Kernel *k, const StageSide *side, Value at, Value key) {
  Value scales[MLA_GROUPS], largest = const_f32(0x1p-126);
  load_shared_words(k->b, ALWAYS, plane_address(k, &side->rows, at, key, const_i32(MLA_LATENT)), VECTOR_BYTES,
                    scales);
  for (int group = side->first / MLA_GROUP; group * MLA_GROUP < side->first + side->elements; group++)
    largest = maximum(largest, absolute(as_f32(scales[group])));
  return minimum(largest, 0x1p126); // its reciprocal is a normal number too
}

static bool is_tail(const StageSide *side, int unit) {
  return format_in_tail(side->format, unit * format_unit_elements(side->format));
}

// `bytes` of a unit, `lane_byte` into it. Past the row's end a packed format gives zeros, as padding does.
static Value read_packed(const Kernel *k, const StageSide *side, Value at, Value key, int unit,
                         Value lane_byte, int bytes) {
  int offset = format_unit_offset(side->format, unit), left = side->rows.row_bytes - offset;
  Value address = add(plane_address(k, &side->rows, at, key, lane_byte), offset);
  Value inside = left < VECTOR_BYTES ? lt(lane_byte, left) : ALWAYS;
  if (bytes == 2 || (offset % 4 == 0 && side->rows.row_bytes % 4 == 0))
    return load_shared_words(k->b, inside, address, bytes, nullptr);
  Value low = load_shared_words(k->b, inside, address, 2, nullptr);
  return low_halves(k->b, low, load_shared_words(k->b, inside, add(address, 2), 2, nullptr));
}

// Whether these units are whole and aligned, one after the other.
static bool suits_matrices(const StageSide *side, int unit, int units) {
  if (!format_is_packed(side->format))
    return info_of(side)->bits < 32;
  int first = format_unit_offset(side->format, unit),
      last = format_unit_offset(side->format, unit + units - 1);
  return !side->rows.skews && !is_tail(side, unit + units - 1) && first % VECTOR_BYTES == 0 &&
         last == first + (units - 1) * VECTOR_BYTES && last < side->rows.row_bytes;
}

// words[unit][half]: for keys 0 to 7 and 8 to 15 of up to two units.
static void read_matrices(const Kernel *k, const StageSide *side, Value at, int first_key, int unit,
                          bool transposed, int units, Value words[2][2]) {
  // V's 16-bit matrices go to the tensor cores as they are, so they are read in the order that those want.
  bool units_first = transposed && info_of(side)->bits == 16;
  Value second = modulo(divide(k->lane, 8), 2), third = divide(k->lane, 16), matrices[4];
  Value key = mad(units_first ? third : second, 8, modulo(k->lane, 8));
  Value address = plane_address_past(k, &side->rows, at, key, mul(units_first ? second : third, VECTOR_BYTES),
                                     first_key, format_unit_offset(side->format, unit));
  hw(k->b, LOAD_MATRIX, .in = {address}, .imm = {transposed}, .out = matrices, .out_count = 2 * units);
  for (int i = 0; i < 2 * units; i++)
    *(units_first ? &words[i % 2][i / 2] : &words[i / 2][i % 2]) = matrices[i];
}

// pairs[pair][term] of one word, or of the two that f32 and a tail have.
static void unpack(const Kernel *k, const StageSide *side, int unit, const Value *words, Operand operand,
                   int terms, Value pairs[][MAX_TERMS]) {
  const FormatInfo *info = info_of(side);
  Value unpacked[MAX_UNPACKED_PAIRS] = {words[0]};
  if (info->bits == 32) {
    split_pair(k->b, operand, as_f32(words[0]), as_f32(words[1]), terms, pairs[0]);
    return;
  }
  if (is_tail(side, unit)) {
    unpacked[0] = low_halves(k->b, words[0], words[1]);
    unpacked[1] = high_halves(k->b, words[0], words[1]);
  } else if (info->unpack) {
    info->unpack(k->b, k->operation->target, operand, words[0], unpacked);
  }
  for (int p = 0; p < 16 / info->bits; p++)
    pairs[p][0] = unpacked[p];
}

static void widen_in_order(const Kernel *k, const StageSide *side, int unit, Value words[2],
                           Value pairs[][MAX_TERMS]) {
  if (!is_tail(side, unit))
    format_widen(k->b, k->operation->target, side->format, words[0], words);
  pairs[0][0] = words[0], pairs[1][0] = words[1];
}

int read_keys(const Kernel *k, const StageSide *side, Value at, int first_key, int unit,
              Fragment *fragments) {
  RowUnits row = row_units(side);
  const FormatInfo *info = info_of(side);
  int units = int_min(2, row.units - unit);
  // ptxas unpacks a matrix of nibbles far ahead, and beside the groups' sums that spills.
  bool by_matrix = suits_matrices(side, unit, units) && info->bits > 4;
  Value g = divide(k->lane, 4), c = modulo(k->lane, 4), matrices[2][2];
  if (by_matrix)
    read_matrices(k, side, at, first_key, unit, false, units, matrices);
  for (int u = 0; u < units; u++)
    for (int half = 0; half < 2; half++) {
      Value key = add(g, first_key + 8 * half), words[2], pairs[MAX_UNPACKED_PAIRS][MAX_TERMS];
      if (by_matrix)
        words[0] = matrices[u][half];
      else if (info->bits == 32)
        load_shared_words(k->b, ALWAYS,
                          plane_address_past(k, &side->rows, at, g, mul(c, 8), first_key + 8 * half,
                                             format_unit_offset(side->format, unit + u)),
                          8, words);
      else if (is_tail(side, unit + u))
        for (int i = 0; i < 2; i++)
          words[i] = read_packed(k, side, at, key, unit + u, mad(c, 8, 4 * i), 4);
      else
        words[0] = read_packed(k, side, at, key, unit + u, mul(c, 4), 4);
      if (format_widens_directly(k->operation->target, side->format))
        widen_in_order(k, side, unit + u, words, pairs);
      else
        unpack(k, side, unit + u, words, info->operand, info->terms, pairs);
      for (int p = 0, pair = u * row.pairs_per_unit; p < row.pairs_per_unit; p++, pair++)
        for (int term = 0; term < info->terms; term++)
          fragments[pair / 2].terms[term][pair % 2 * 2 + half] = pairs[p][term];
    }
  return units * row.pairs_per_unit / 2;
}

// The pairs hold two keys' elements, from halfword g of a unit.
static void apply_coefficients(const Kernel *k, const StageSide *side, Value at, const Value keys[2],
                               int unit, Value pairs[][MAX_TERMS]) {
  int group_elements = format_group_elements(side->format, side->dim),
      unit_elements = format_unit_elements(side->format);
  int first = unit * unit_elements, last = int_min(first + unit_elements, side->dim) - 1;
  Value group = const_i32(first / group_elements);
  if (last / group_elements != first / group_elements)
    group = divide(minimum(mad(divide(k->lane, 4), format_halfword_step(side->format), first), last),
                   group_elements);
  Value low = read_coefficients(k, side, at, keys[0], group),
        high = read_coefficients(k, side, at, keys[1], group);
  Value scales = low_halves(k->b, low, high),
        shifts = has_shift(side) ? high_halves(k->b, low, high) : const_i32(0);
  for (int p = 0; p < unit_elements / 8; p++)
    pairs[p][0] = pair_fma(k->b, OPERAND_F16, pairs[p][0], scales, shifts);
}

int read_values(const Kernel *k, const StageSide *side, Value at, int first_key, int unit, int terms,
                Fragment *fragments) {
  RowUnits row = row_units(side);
  const FormatInfo *info = info_of(side);
  int units = int_min(2, row.units - unit);
  Value g = divide(k->lane, 4), c = modulo(k->lane, 4), matrices[2][2];
  unit += row.first_unit;
  bool by_matrix = suits_matrices(side, unit, units);
  if (by_matrix)
    read_matrices(k, side, at, first_key, unit, true, units, matrices);
  for (int u = 0; u < units; u++)
    for (int half = 0; half < 2; half++) {
      Value keys[2], words[2], pairs[MAX_UNPACKED_PAIRS][MAX_TERMS];
      int bytes = is_tail(side, unit + u) ? 4 : 2;
      for (int i = 0; i < 2; i++) {
        keys[i] = add(mul(c, 2), first_key + 8 * half + i);
        if (by_matrix)
          words[i] = matrices[u][half];
        else if (info->bits == 32)
          words[i] = load_shared(k->b, plane_address_past(k, &side->rows, at, add(mul(c, 2), i), mul(g, 4),
                                                          first_key + 8 * half,
                                                          format_unit_offset(side->format, unit + u)));
        else
          words[i] = read_packed(k, side, at, keys[i], unit + u, mul(g, bytes), bytes);
      }
      if (format_is_packed(side->format) && !by_matrix && !is_tail(side, unit + u))
        words[0] = low_halves(k->b, words[0], words[1]);
      unpack(k, side, unit + u, words, value_operand(k->fields), terms, pairs);
      if (format_group_elements(side->format, side->dim) && !has_group_scales(side))
        apply_coefficients(k, side, at, keys, unit + u, pairs);
      for (int p = 0, pair = u * row.pairs_per_unit; p < row.pairs_per_unit; p++, pair++)
        for (int term = 0; term < terms; term++)
          fragments[pair / 2].terms[term][half * 2 + pair % 2] = pairs[p][term];
    }
  return units * row.pairs_per_unit / 2;
}
