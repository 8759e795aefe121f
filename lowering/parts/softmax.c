#include "lowering/parts/softmax.h"

#include "lowering/parts/merge.h"
#include "lowering/parts/numbers.h"
#include "lowering/parts/stage.h"

// A row keeps its reference score until one exceeds it by 2^HEADROOM, so most tiles need neither shuffles
// nor rescaling. V's scales, brought below 2^SCALE_BITS, then leave the weights inside f16's range.
enum { HEADROOM = 8, SCALE_BITS = 7 };

static bool has_f16_weights(const Fields *fields) { return value_operand(fields) == OPERAND_F16; }

Softmax softmax_open(const Kernel *k, const KernelPlan *plan, const Item *item, const ScoreLayout *layout,
                     Value kv_head, Value scale) {
  Softmax softmax = {.k = k, .plan = plan, .item = item, .layout = layout};
  for (int r = 0; r < layout->row_count; r++) {
    Query *query = &softmax.queries[r];
    *query = item_query(k, plan, item, kv_head, layout->rows[r]);
    softmax.sinks[r] = sink_of(k, query->h);
    softmax.score_rows[r] = score_row(k->hooks, query, scale);
    row_masks_open(k, item, query, r, &softmax.masks);
  }
  if (k->fields->dropout > 0)
    softmax.random = random_stream_open(k);
  if (k->fields->dropout > 0 && has_f16_weights(k->fields))
    softmax.kept_units = new_vars(k, layout->row_count, const_f32(0));
  softmax.tops = new_vars(k, layout->row_count, NO_SCORE);
  softmax.sums = new_vars(k, layout->row_count, const_f32(0));
  softmax.value_power = new_var(k->b, power_of_two_below(const_f32(0)));
  softmax.value_factor =
      mul(head_scale(k, SIDE_V, kv_head), k->fields->dropout < 1 ? 1 / (1 - k->fields->dropout) : 0);
  return softmax;
}

static Value across_peers(const Softmax *softmax, Arith op, Value x) {
  return across_lanes(softmax->k->b, op, x, softmax->layout->peer_mask);
}

// These two give what the weighted values so far must be multiplied by.
static Value move_top(const Softmax *softmax, int row, Value top) {
  Value drop = sub(get(softmax->tops[row]), top);
  Value kept = exp2_of(softmax->k->b, mul(drop, softmax->tops_are_natural ? M_LOG2E : 1));
  set(softmax->tops[row], top);
  set(softmax->sums[row], mul(get(softmax->sums[row]), kept));
  return kept;
}

static Value move_value_power(const Softmax *softmax, Value power) {
  Value kept = mul(get(softmax->value_power), inverse_power(power, 0));
  set(softmax->value_power, power);
  return kept;
}

Rescale softmax_follow(const Softmax *softmax, const Value *tops, Value value_power) {
  Value for_scales = softmax->scales_values ? move_value_power(softmax, value_power) : const_f32(1);
  Rescale rescale = {.needed = const_bool(false)};
  for (int r = 0; r < softmax->layout->row_count; r++) {
    rescale.factors[r] = mul(move_top(softmax, r, tops[r]), for_scales);
    rescale.needed = either(rescale.needed, ne(rescale.factors[r], 1.0));
  }
  rescale.needed = vote_any(softmax->k->b, rescale.needed);
  return rescale;
}

// An element weighs 2^(element * gain + its row's shift).
typedef struct {
  Value gain, offsets[MAX_THREAD_ROWS];
  Var shifts[MAX_THREAD_ROWS], *elements;
} Exponents;

// Rounding the product up keeps every exponent below the headroom, however large the scores are.
static Value rounded_score(const Softmax *softmax, const Exponents *exponents, int row, Value element) {
  return add(hw(softmax->k->b, MULTIPLY_UP, .in = {element, exponents->gain}), exponents->offsets[row]);
}

// An unbounded score's reference is subtracted first where rounding its product would show, or overflow.
// Otherwise that happens only from 2^28 on, where only scores that equal the reference count.
static Value is_huge(const Softmax *softmax, Value top) {
  return softmax->tops_are_natural ? ge(absolute(top), 64.0)
                                   : both(ge(absolute(top), 0x1p28), gt(top, NO_SCORE));
}

static Value shift_of(const Softmax *softmax, const Exponents *exponents, int row) {
  Value top = get(softmax->tops[row]);
  return softmax->tops_are_natural ? mul(top, -M_LOG2E) : sub(exponents->offsets[row], top);
}

// Makes the exponent of a huge reference itself exactly 0.
static void settle_exponents(const Softmax *softmax, const Exponents *exponents) {
  int rows = softmax->layout->row_count, keys = softmax->layout->key_count;
  Value *tops = get_all(softmax->k, softmax->tops, rows), huge[MAX_THREAD_ROWS] = {0},
        any = const_bool(false);
  for (int r = 0; r < rows; r++) {
    huge[r] = is_huge(softmax, tops[r]);
    any = either(any, huge[r]);
    set(exponents->shifts[r], choose(huge[r], 0.0, shift_of(softmax, exponents, r)));
  }
  IF (softmax->k->b, vote_any(softmax->k->b, any))
    for (int i = 0; i < rows * keys; i++) {
      Value element = get(exponents->elements[i]), top = tops[i / keys];
      Value settled = softmax->tops_are_natural
                          ? sub(element, top)
                          : choose(ge(rounded_score(softmax, exponents, i / keys, element), top),
                                   const_f32(0), -INFINITY);
      set(exponents->elements[i], choose(huge[i / keys], settled, element));
    }
}

// Raises the references that this tile outgrows, or meets where the headroom is lost in them. Each row
// decides alone: the vote only skips the work.
static Rescale raise_tops(const Softmax *softmax, const TileFacts *facts, const Value *highest,
                          const Exponents *exponents) {
  const Kernel *k = softmax->k;
  Builder *b = k->b;
  int rows = softmax->layout->row_count;
  double to_powers = softmax->tops_are_natural ? M_LOG2E : 1;
  // Where V has no scales to take that part of f16's range, small weights get it.
  bool lifts = !facts->value_scales && has_f16_weights(k->fields);
  double lift = lifts * SCALE_BITS / to_powers, headroom = HEADROOM / to_powers + lift;
  Value outgrown = const_bool(false), *tops = get_all(k, softmax->tops, rows), largest_scale = const_f32(0);
  for (int r = 0; r < rows; r++)
    outgrown = either(either(outgrown, ge(highest[r], add(tops[r], headroom))),
                      both(softmax->tops_are_natural, is_huge(softmax, tops[r])));
  if (facts->value_scales) {
    for (int i = 0; i < softmax->layout->key_count; i++)
      largest_scale = maximum(largest_scale, absolute(facts->value_scales[i]));
    outgrown = either(outgrown, ge(largest_scale, mul(get(softmax->value_power), 2.0)));
  }
  Rescale rescale = {.needed = vote_any(b, outgrown)};
  Var *factors = new_vars(k, rows, const_f32(1));
  IF (b, rescale.needed) {
    Value for_scales = const_f32(1);
    if (facts->value_scales) {
      Value power = power_of_two_below(across_peers(softmax, ARITH_MAX, largest_scale));
      for_scales = move_value_power(softmax, maximum(get(softmax->value_power), power));
    }
    for (int r = 0; r < rows; r++) {
      Value top = across_peers(softmax, ARITH_MAX, highest[r]);
      top = choose(gt(top, add(tops[r], headroom)), sub(top, lift), tops[r]);
      set(factors[r], mul(move_top(softmax, r, top), for_scales));
    }
    settle_exponents(softmax, exponents);
  }
  for (int r = 0; r < rows; r++)
    rescale.factors[r] = get(factors[r]);
  return rescale;
}

// Dropout may leave a row only weights that f16 cannot hold, so they are counted in units of the largest
// left.
static void lift_kept_weights(const Softmax *softmax, Value *weights, Rescale *rescale) {
  Builder *b = softmax->k->b;
  int keys = softmax->layout->key_count;
  Value any_moved = const_bool(false);
  for (int r = 0; r < softmax->layout->row_count; r++, weights += keys) {
    Value largest = const_f32(0x1p-100), before = mul(get(softmax->kept_units[r]), rescale->factors[r]);
    for (int i = 0; i < keys; i++)
      largest = maximum(largest, mul(absolute(weights[i]), ldexp(1, -HEADROOM)));
    largest = across_peers(softmax, ARITH_MAX, largest);
    Value moves = gt(largest, mul(before, ldexp(1, SCALE_BITS))), unit = choose(moves, largest, before);
    Value per_unit = reciprocal(b, unit);
    set(softmax->kept_units[r], unit);
    rescale->factors[r] = choose(moves, mul(before, per_unit), 1.0);
    any_moved = either(any_moved, moves);
    for (int i = 0; i < keys; i++)
      weights[i] = mul(weights[i], per_unit);
  }
  rescale->needed = vote_any(b, any_moved);
}

Rescale softmax_step(Softmax *softmax, const TileFacts *facts, Value *elements) {
  const Kernel *k = softmax->k;
  const ScoreLayout *layout = softmax->layout;
  Builder *b = k->b;
  int rows = layout->row_count, keys = layout->key_count;
  for (int i = 0; i < rows * keys && facts->key_scales; i++)
    elements[i] = mul(elements[i], facts->key_scales[i % keys]);
  HookTile tile = hook_tile(k, softmax->item, layout, facts, softmax->score_rows);
  ScoreForm form = score_tile(k->hooks, &tile, elements, facts->streamed);
  softmax->tops_are_natural = form.unbounded;
  softmax->scales_values = facts->value_scales;
  for (int i = 0; i < rows * keys && form.unbounded; i++)
    elements[i] = mad(elements[i], form.gain, form.offsets[i / keys]);
  if (!softmax->plan->is_prefix)
    apply_mask(k, softmax->item, &softmax->masks, layout, facts, elements);

  Exponents exponents = {mul(form.unbounded ? const_f32(1) : form.gain, M_LOG2E),
                         .elements = new_vars(k, rows * keys, const_f32(0))};
  Value highest[MAX_THREAD_ROWS] = {0};
  set_all(exponents.elements, elements, rows * keys);
  for (int r = 0; r < rows; r++) {
    highest[r] = fold(ARITH_MAX, elements + r * keys, keys);
    exponents.offsets[r] = mul(form.offsets[r], M_LOG2E);
    exponents.shifts[r] = new_var(b, shift_of(softmax, &exponents, r));
    if (!form.unbounded)
      highest[r] = rounded_score(softmax, &exponents, r, highest[r]);
  }
  Rescale rescale = raise_tops(softmax, facts, highest, &exponents);

  for (int r = 0; r < rows; r++) {
    Value *row = elements + r * keys;
    for (int i = 0; i < keys; i++)
      row[i] =
          exp2_of(b, mad(get(exponents.elements[r * keys + i]), exponents.gain, get(exponents.shifts[r])));
    set(softmax->sums[r], add(get(softmax->sums[r]), fold(ARITH_ADD, row, keys)));
    if (k->fields->dropout > 0)
      drop_weights(k, &softmax->random, &softmax->queries[r], facts->tile.origin,
                   int_alignment(softmax->plan->key_step, 32), layout->lane_key, layout->key_offsets, keys,
                   row);
  }
  if (facts->value_scales) {
    Value normalizer = inverse_power(get(softmax->value_power), SCALE_BITS - 1);
    for (int i = 0; i < rows * keys; i++)
      elements[i] = mul(elements[i], mul(facts->value_scales[i % keys], normalizer));
  }
  if (softmax->kept_units)
    lift_kept_weights(softmax, elements, &rescale);
  return rescale;
}

RowTotals softmax_totals(const Softmax *softmax, int row) {
  RowTotals totals = {get(softmax->tops[row]), across_peers(softmax, ARITH_ADD, get(softmax->sums[row])),
                      softmax->value_factor};
  if (!softmax->tops_are_natural)
    totals.top = choose(eq(totals.sum, 0.0), NO_SCORE, mul(totals.top, M_LN2));
  if (softmax->scales_values)
    totals.value_factor = mul(totals.value_factor, mul(get(softmax->value_power), ldexp(1, 1 - SCALE_BITS)));
  if (softmax->kept_units)
    totals.value_factor = mul(totals.value_factor, get(softmax->kept_units[row]));
  return totals;
}
