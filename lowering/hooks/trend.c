#include "lowering/hooks/trend.h"

// The ways in which a term may move.
enum { RISES = 1, FALLS = 2, ANY_WAY = RISES | FALLS, KNOWN = 4 };
enum { READS_QUERY = 1 << VARIABLE_Q_POS | 1 << VARIABLE_Q_IDX | 1 << VARIABLE_TOKEN | 1 << VARIABLE_H };

static int reversed(int trend) { return (trend & RISES ? FALLS : 0) | (trend & FALLS ? RISES : 0); }

static int scaled(int trend, const Term *factor) {
  return factor->reads & READS_QUERY
             ? ANY_WAY
             : (factor->high > 0 ? trend : 0) | (factor->low < 0 ? reversed(trend) : 0);
}

static int trend_from_operands(const Term *term, const int *of) {
  switch (term->kind) {
  case EXPR_VARIABLE:
    return term->integer == VARIABLE_H ? ANY_WAY : RISES;
  case EXPR_ADD:
  case EXPR_MIN:
  case EXPR_MAX:
    return of[0] | of[1];
  case EXPR_SUBTRACT:
    return of[0] | reversed(of[1]);
  case EXPR_MULTIPLY:
    return of[1] ? scaled(of[1], term->operands[0]) : scaled(of[0], term->operands[1]);
  case EXPR_FLOOR_DIVIDE:
    return scaled(of[0], term->operands[1]);
  case EXPR_CHOOSE:
    return of[0] ? ANY_WAY : of[1] | of[2];
  default:
    return ANY_WAY;
  }
}

static int trend_of(const Term *term, int *known) {
  if (!(term->reads & READS_QUERY))
    return 0;
  if (term->type != EXPR_INTEGER || term->wraps)
    return ANY_WAY;
  if (!known[term->id]) {
    int of[MAX_INPUT_RANK] = {0};
    for (int i = 0; i < term->operand_count; i++)
      of[i] = trend_of(term->operands[i], known);
    known[term->id] = KNOWN | trend_from_operands(term, of);
  }
  return known[term->id] & ANY_WAY;
}

bool is_monotone_in_query(const Term *term) {
  return trend_of(term, ARENA_NEW(term->terms->arena, int, term->terms->count)) != ANY_WAY;
}
