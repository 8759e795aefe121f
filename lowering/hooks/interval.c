// The bounds of terms.
#include "lowering/arguments.h"
#include "lowering/hooks/term.h"

#include <math.h>

typedef struct {
  Wide low, high;
} Interval;

static const Interval any_integer = {INT64_MIN, INT64_MAX}, any_truth = {0, 1};

static Interval hull(Interval x, Interval y) {
  return (Interval){wide_min(x.low, y.low), wide_max(x.high, y.high)};
}

static Interval variable_interval(const Term *term) {
  switch (term->integer) {
  case VARIABLE_H:
    return (Interval){0, term->terms->fields->heads - 1};
  case VARIABLE_Q_POS:
  case VARIABLE_KV_POS:
  case VARIABLE_KEY_BASE:
    return (Interval){-MAX_LENGTH, 2 * MAX_LENGTH - 1};
  case VARIABLE_KEY_OFFSET:
    return (Interval){0, MAX_KEY_OFFSET};
  default:
    return (Interval){0, MAX_LENGTH};
  }
}

static Wide product(Wide x, Wide y) { return x * y; }
static Wide floor_quotient(Wide x, Wide y) { return x / y - (x % y != 0 && (x < 0) != (y < 0)); }

// Of a function that is monotone in each operand.
static Interval over_corners(Wide (*function)(Wide, Wide), Interval x, Interval y) {
  Wide corners[] = {function(x.low, y.low), function(x.low, y.high), function(x.high, y.low),
                    function(x.high, y.high)};
  Interval result = {corners[0], corners[0]};
  for (int i = 1; i < COUNT_OF(corners); i++)
    result = hull(result, (Interval){corners[i], corners[i]});
  return result;
}

// The least interval [0 or -2^n, 2^n - 1] that holds both.
static Interval bit_interval(Interval x, Interval y) {
  Interval operands = hull(x, y);
  Wide size = 1;
  while (operands.low < -size || operands.high >= size)
    size *= 2;
  return (Interval){operands.low < 0 ? -size : 0, size - 1};
}

static Interval operation_interval(int kind, Interval x, Interval y) {
  Wide magnitude = wide_max(-x.low, x.high);
  switch (kind) {
  case EXPR_ABS:
    return (Interval){wide_max(0, wide_max(x.low, -x.high)), magnitude};
  case EXPR_ADD:
    return (Interval){x.low + y.low, x.high + y.high};
  case EXPR_SUBTRACT:
    return (Interval){x.low - y.high, x.high - y.low};
  case EXPR_MULTIPLY:
    return over_corners(product, x, y);
  case EXPR_FLOOR_DIVIDE:
    if (y.low > 0 || y.high < 0)
      return over_corners(floor_quotient, x, y);
    return y.low || y.high ? (Interval){-magnitude, magnitude} : y;
  case EXPR_MODULO:
    return (Interval){wide_min(0, y.low + 1), wide_max(0, y.high - 1)};
  case EXPR_MIN:
    return (Interval){wide_min(x.low, y.low), wide_min(x.high, y.high)};
  case EXPR_MAX:
    return (Interval){wide_max(x.low, y.low), wide_max(x.high, y.high)};
  case EXPR_BIT_AND:
  case EXPR_BIT_OR:
  case EXPR_BIT_XOR:
    return bit_interval(x, y);
  case EXPR_SHIFT_LEFT:
    if (y.low < 0 || y.high > 62)
      return any_integer;
    return over_corners(product, x, (Interval){(Wide)1 << y.low, (Wide)1 << y.high});
  case EXPR_SHIFT_RIGHT:
    return hull(x, (Interval){0, 0});
  case EXPR_LESS:
    return (Interval){x.high < y.low, x.low < y.high};
  case EXPR_LESS_EQUAL:
    return (Interval){x.high <= y.low, x.low <= y.high};
  case EXPR_EQUAL:
    return (Interval){0, x.low <= y.high && y.low <= x.high};
  case EXPR_NOT_EQUAL:
    return (Interval){x.low > y.high || y.low > x.high, 1};
  default:
    return any_truth;
  }
}

static Interval interval_of(const Term *term) { return (Interval){term->low, term->high}; }

static double size_of(const Term *term) {
  return term->high == INT64_MAX ? INFINITY : (double)term_magnitude(term);
}

// Loose, but enough to keep `int(kv_pos / 64) + 1` from wrapping. NaN converts to 0, which is always inside.
static Interval real_interval(const Term *term) {
  const Term *x = term->operands[0], *y = term->operands[1];
  double size = term_is_constant(term) ? fabs(term->real) : INFINITY;
  bool by_constant = term->operand_count == 2 && term_is_constant(y);
  if (term->kind == EXPR_CONVERT || term->kind == EXPR_NEGATE || term->kind == EXPR_ABS)
    size = size_of(x);
  else if (term->kind == EXPR_ADD || term->kind == EXPR_SUBTRACT)
    size = size_of(x) + size_of(y);
  else if (by_constant && (term->kind == EXPR_MULTIPLY || term->kind == EXPR_DIVIDE))
    size = size_of(x) * fabs(term->kind == EXPR_DIVIDE ? 1 / y->real : y->real);
  size = size * (1 + 0x1p-22) + 1;
  return size < 0x1p62 ? (Interval){-(Wide)size, (Wide)size} : any_integer;
}

static Interval term_interval(const Term *term) {
  Interval any = term->type == EXPR_BOOL ? any_truth : any_integer;
  if (term->type == EXPR_REAL)
    return real_interval(term);
  switch (term->kind) {
  case EXPR_CONSTANT:
    return (Interval){term->integer, term->integer};
  case EXPR_VARIABLE:
    return variable_interval(term);
  case EXPR_INPUT:
    return term->terms->fields->inputs[term->integer].dtype == DTYPE_I32 ? (Interval){INT32_MIN, INT32_MAX}
                                                                         : any;
  case EXPR_CHOOSE:
    return hull(interval_of(term->operands[1]), interval_of(term->operands[2]));
  default:
    if (term->operands[0]->type == EXPR_REAL)
      return term->kind == EXPR_CONVERT ? interval_of(term->operands[0]) : any;
    return operation_interval(term->kind, interval_of(term->operands[0]),
                              interval_of(term->operands[term->operand_count - 1]));
  }
}

void term_bound(Term *term) {
  Interval interval = term_interval(term);
  term->wraps = interval.low < INT64_MIN || interval.high > INT64_MAX;
  term->low = term->wraps ? INT64_MIN : (int64_t)interval.low;
  term->high = term->wraps ? INT64_MAX : (int64_t)interval.high;
}
