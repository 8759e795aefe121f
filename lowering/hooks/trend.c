#include "lowering/hooks/trend.h"

// The ways in which a term may move.
enum { RISES = 1, FALLS = 2, ANY_WAY = RISES | FALLS, KNOWN = 4 };
enum { READS_QUERY = 1 << VARIABLE_Q_POS | 1 << VARIABLE_Q_IDX | 1 << VARIABLE_TOKEN };

// Variables that rise together while the others stand still.
typedef struct {
  unsigned moving;
  int *known; // by term
} Axis;

static Axis open_axis(const Terms *terms, unsigned moving) {
  return (Axis){moving, ARENA_NEW(terms->arena, int, terms->count)};
}

static int reversed(int trend) { return (trend & RISES ? FALLS : 0) | (trend & FALLS ? RISES : 0); }

static int scaled(Axis axis, int trend, const Term *factor) {
  if (factor->reads & axis.moving)
    return ANY_WAY;
  return (factor->high > 0 ? trend : 0) | (factor->low < 0 ? reversed(trend) : 0);
}

static int trend_from_operands(Axis axis, const Term *term, const int *of) {
  switch (term->kind) {
  case EXPR_VARIABLE:
    return RISES;
  case EXPR_ADD:
  case EXPR_MIN:
  case EXPR_MAX:
    return of[0] | of[1];
  case EXPR_SUBTRACT:
    return of[0] | reversed(of[1]);
  case EXPR_LESS:
  case EXPR_LESS_EQUAL:
    return reversed(of[0]) | of[1];
  case EXPR_MULTIPLY:
    return of[1] ? scaled(axis, of[1], term->operands[0]) : scaled(axis, of[0], term->operands[1]);
  case EXPR_FLOOR_DIVIDE:
    return scaled(axis, of[0], term->operands[1]);
  case EXPR_CHOOSE:
    return of[0] ? ANY_WAY : of[1] | of[2];
  default:
    return ANY_WAY;
  }
}

static int trend_of(Axis axis, const Term *term) {
  if (!(term->reads & axis.moving))
    return 0;
  if (term->type == EXPR_REAL || term->wraps)
    return ANY_WAY;
  if (!axis.known[term->id]) {
    int of[MAX_INPUT_RANK] = {0};
    for (int i = 0; i < term->operand_count; i++)
      of[i] = trend_of(axis, term->operands[i]);
    axis.known[term->id] = KNOWN | trend_from_operands(axis, term, of);
  }
  return axis.known[term->id] & ANY_WAY;
}

bool is_monotone_in_query(const Term *term) {
  return !(term->reads >> VARIABLE_H & 1) && trend_of(open_axis(term->terms, READS_QUERY), term) != ANY_WAY;
}

typedef struct {
  Evaluator *corners;
  Axis queries, keys;
  Value *known; // by term
} Box;

// A term that is monotone along both axes has its extremes at the corners.
static Value corners_agree(const Box *box, const Term *term) {
  Value first = evaluate(&box->corners[0], term), agree = const_bool(true);
  for (int i = 1; i < BOX_CORNERS; i++) {
    Value other = evaluate(&box->corners[i], term);
    agree = both(agree, term->type == EXPR_BOOL ? invert(bit_xor(first, other)) : eq(first, other));
  }
  return agree;
}

static Value uniform_in(const Box *box, const Term *term) {
  if (!(term->reads & (box->queries.moving | box->keys.moving)))
    return const_bool(true);
  Value *known = &box->known[term->id];
  if (known->type != TYPE_LITERAL)
    return *known;
  if (trend_of(box->queries, term) != ANY_WAY && trend_of(box->keys, term) != ANY_WAY)
    return *known = corners_agree(box, term);
  Value all = const_bool(true), decided = const_bool(false);
  for (int i = 0; i < term->operand_count; i++) {
    Value uniform = uniform_in(box, term->operands[i]);
    all = both(all, uniform);
    if (term->kind == EXPR_AND || term->kind == EXPR_OR) {
      Value truth = evaluate(&box->corners[0], term->operands[i]);
      decided = either(decided, both(uniform, term->kind == EXPR_OR ? truth : invert(truth)));
    }
  }
  return *known = either(all, decided);
}

Value is_uniform(Evaluator corners[BOX_CORNERS], const Term *term) {
  const Terms *terms = term->terms;
  Box box = {corners, open_axis(terms, READS_QUERY), open_axis(terms, 1 << VARIABLE_KV_POS),
             ARENA_NEW(terms->arena, Value, terms->count)};
  return uniform_in(&box, term);
}
