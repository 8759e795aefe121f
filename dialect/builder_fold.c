#include "dialect/builder_fold.h"

#include "dialect/builder_internal.h"

#include <math.h>
#include <string.h>

static Value real_as(Type type, double real) { return type == TYPE_F32 ? const_f32(real) : const_f64(real); }

Value integer_as(Type type, int64_t integer) {
  switch (type) {
  case TYPE_I1:
    return const_bool(integer != 0);
  case TYPE_I32:
    return const_i32(integer);
  case TYPE_F32:
    return const_f32((float)integer);
  case TYPE_F64:
    return const_f64((double)integer);
  default:
    return (Value){.type = type, .integer = integer};
  }
}

Value settle(Value value) {
  if (value.type != TYPE_LITERAL)
    return value;
  return integer_as(value.integer == (int32_t)value.integer ? TYPE_I32 : TYPE_I64, value.integer);
}

static uint64_t unsigned_bits(Value x) {
  return x.type == TYPE_I32 ? (uint32_t)x.integer : (uint64_t)x.integer;
}

// An f32 result computed in double and rounded again is still correctly rounded, for these operations.
static Value fold_reals(Arith op, Type type, double x, double y) {
  switch (op) {
  case ARITH_ADD:
    return real_as(type, x + y);
  case ARITH_SUB:
    return real_as(type, x - y);
  case ARITH_MUL:
    return real_as(type, x * y);
  case ARITH_DIV:
    return real_as(type, x / y);
  case ARITH_MIN:
    return real_as(type, fmin(x, y));
  case ARITH_MAX:
    return real_as(type, fmax(x, y));
  case ARITH_EQ:
    return const_bool(x == y);
  case ARITH_NE:
    return const_bool(x != y);
  case ARITH_LT:
    return const_bool(x < y);
  case ARITH_LE:
    return const_bool(x <= y);
  default:
    return POISON;
  }
}

static uint64_t floor_quotient(int64_t x, int64_t y) {
  if (y == -1)
    return 0 - (uint64_t)x;
  return (uint64_t)(x / y - (x % y != 0 && (x < 0) != (y < 0)));
}

static uint64_t fold_integers(Arith op, Value x, Value y) {
  uint64_t left = unsigned_bits(x), right = unsigned_bits(y);
  switch (op) {
  case ARITH_ADD:
    return left + right;
  case ARITH_SUB:
    return left - right;
  case ARITH_MUL:
    return left * right;
  case ARITH_DIV:
    return left / right;
  case ARITH_REM:
    return left % right;
  case ARITH_FLOOR_DIV:
    return floor_quotient(x.integer, y.integer);
  case ARITH_MIN:
    return x.integer < y.integer ? left : right;
  case ARITH_MAX:
    return x.integer > y.integer ? left : right;
  case ARITH_AND:
    return left & right;
  case ARITH_OR:
    return left | right;
  case ARITH_XOR:
    return left ^ right;
  case ARITH_SHL:
    return right < 64 ? left << right : 0;
  case ARITH_SHR:
    return right < 64 ? left >> right : 0;
  case ARITH_SAR:
    return (uint64_t)(x.integer >> (right < 64 ? right : 63));
  case ARITH_EQ:
    return left == right;
  case ARITH_NE:
    return left != right;
  case ARITH_LT:
    return x.integer < y.integer;
  case ARITH_LE:
    return x.integer <= y.integer;
  case ARITH_BELOW:
    return left < right;
  }
  return 0;
}

Value fold_arith(Arith op, Value x, Value y) {
  if (is_real(x.type))
    return fold_reals(op, x.type, x.real, y.real);
  return integer_as(is_comparison(op) ? TYPE_I1 : x.type, (int64_t)fold_integers(op, x, y));
}

static int64_t saturate(Type type, double real) {
  int64_t most = type == TYPE_I32 ? INT32_MAX : INT64_MAX;
  if (isnan(real))
    return 0;
  if (real >= (double)most)
    return most;
  return real <= (double)(-most - 1) ? -most - 1 : (int64_t)real;
}

static Value fold_bits(Type type, Value x) {
  union {
    uint64_t bits;
    uint32_t word;
    float f32;
    double f64;
  } cell = {0};
  if (x.type == TYPE_F32)
    cell.f32 = (float)x.real;
  else if (x.type == TYPE_F64)
    cell.f64 = x.real;
  else
    cell.bits = unsigned_bits(x);
  if (is_real(type))
    return real_as(type, type == TYPE_F32 ? cell.f32 : cell.f64);
  return integer_as(type, type == TYPE_I32 ? cell.word : (int64_t)cell.bits);
}

Value fold_cast(Cast cast, Type type, Value x) {
  if (cast == CAST_BITS)
    return fold_bits(type, x);
  if (is_real(x.type))
    return is_real(type) ? real_as(type, x.real) : integer_as(type, saturate(type, x.real));
  return integer_as(type, cast == CAST_UNSIGNED ? (int64_t)unsigned_bits(settle(x)) : x.integer);
}

Value fold_math(Math op, Value x) {
  static double (*const FUNCTIONS[])(double) = {
      [MATH_ABS] = fabs, [MATH_FLOOR] = floor, [MATH_ROUND_EVEN] = roundeven, [MATH_SQRT] = sqrt};
  return real_as(x.type, op == MATH_NEGATE ? -x.real : FUNCTIONS[op](x.real));
}
