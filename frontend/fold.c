#include "frontend/fold.h"

#include <math.h>

static int64_t round_down(double value) {
  if (isnan(value))
    return 0;
  if (fabs(value) >= 0x1p63)
    return value < 0 ? INT64_MIN : INT64_MAX;
  return (int64_t)floor(value);
}

static int64_t floor_quotient(int64_t a, int64_t b) {
  if (b == 0 || b == -1)
    return (int64_t)((uint64_t)a * (uint64_t)b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

// Unsigned arithmetic wraps, as the kernels' does.
static uint64_t fold_integer(ExprKind kind, int64_t a, int64_t b) {
  uint64_t x = (uint64_t)a, y = (uint64_t)b;
  switch (kind) {
  case EXPR_NEGATE:
    return -x;
  case EXPR_NOT:
    return !x;
  case EXPR_BIT_NOT:
    return ~x;
  case EXPR_ABS:
    return a < 0 ? -x : x;
  case EXPR_ADD:
    return x + y;
  case EXPR_SUBTRACT:
    return x - y;
  case EXPR_MULTIPLY:
    return x * y;
  case EXPR_FLOOR_DIVIDE:
    return (uint64_t)floor_quotient(a, b);
  case EXPR_MODULO:
    return b ? x - y * (uint64_t)floor_quotient(a, b) : 0;
  case EXPR_MIN:
    return a < b ? x : y;
  case EXPR_MAX:
    return a > b ? x : y;
  case EXPR_BIT_AND:
    return x & y;
  case EXPR_BIT_OR:
    return x | y;
  case EXPR_BIT_XOR:
    return x ^ y;
  case EXPR_SHIFT_LEFT:
    return x << y % 64;
  case EXPR_SHIFT_RIGHT:
    return (uint64_t)(a >> y % 64);
  default:
    return x;
  }
}

static double fold_real(ExprKind kind, double a, double b) {
  switch (kind) {
  case EXPR_NEGATE:
    return -a;
  case EXPR_ABS:
    return fabs(a);
  case EXPR_EXP:
    return exp(a);
  case EXPR_LOG:
    return log(a);
  case EXPR_TANH:
    return tanh(a);
  case EXPR_SQRT:
    return sqrt(a);
  case EXPR_ADD:
    return a + b;
  case EXPR_SUBTRACT:
    return a - b;
  case EXPR_MULTIPLY:
    return a * b;
  case EXPR_DIVIDE:
    return a / b;
  case EXPR_FLOOR_DIVIDE:
    return floor(a / b);
  case EXPR_MODULO:
    return a - b * floor(a / b);
  case EXPR_MIN:
    return fmin(a, b);
  case EXPR_MAX:
    return fmax(a, b);
  default:
    return a;
  }
}

static bool fold_comparison(ExprKind kind, const Expr *a, const Expr *b) {
  bool real = a->type == EXPR_REAL;
  bool less = real ? a->real < b->real : a->integer < b->integer;
  bool greater = real ? a->real > b->real : a->integer > b->integer;
  bool equal = real ? a->real == b->real : a->integer == b->integer;
  switch (kind) {
  case EXPR_LESS:
    return less;
  case EXPR_LESS_EQUAL:
    return less || equal;
  case EXPR_GREATER:
    return greater;
  case EXPR_GREATER_EQUAL:
    return greater || equal;
  case EXPR_EQUAL:
    return equal;
  default:
    return !equal;
  }
}

// One constant operand decides `&&` and `||`, or drops out of them.
static const Expr *fold_logic(const Expr *expr) {
  for (int i = 0; i < 2; i++)
    if (expr->operands[i]->kind == EXPR_CONSTANT)
      return expr->operands[expr->operands[i]->integer == (expr->kind == EXPR_OR) ? i : 1 - i];
  return expr;
}

const Expr *fold_expression(Expr *expr) {
  if (expr->kind == EXPR_INPUT || !expr->operand_count)
    return expr;
  if (expr->kind == EXPR_AND || expr->kind == EXPR_OR)
    return fold_logic(expr);
  const Expr *a = expr->operands[0], *b = expr->operands[expr->operand_count - 1];
  if (expr->kind == EXPR_CHOOSE)
    return a->kind == EXPR_CONSTANT ? expr->operands[a->integer ? 1 : 2] : expr;
  if (a->kind != EXPR_CONSTANT || b->kind != EXPR_CONSTANT)
    return expr;

  Expr result = {.kind = EXPR_CONSTANT, .type = expr->type, .place = expr->place};
  if (expr->kind >= EXPR_LESS && expr->kind <= EXPR_NOT_EQUAL)
    result.integer = fold_comparison(expr->kind, a, b);
  else if (a->type == EXPR_REAL && result.type == EXPR_REAL)
    result.real = fold_real(expr->kind, a->real, b->real);
  else if (a->type == EXPR_REAL)
    result.integer = round_down(a->real);
  else if (result.type == EXPR_REAL)
    result.real = (double)a->integer;
  else
    result.integer = (int64_t)fold_integer(expr->kind, a->integer, b->integer);
  // Constants keep a double's digits, but overflow where f32 does.
  if (isinf((float)result.real))
    result.real = (float)result.real;
  *expr = result;
  return expr;
}
