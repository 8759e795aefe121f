// Which keys a case's queries may see. Every other row of the cache stays poison.
#include "tools/attnc/cases/parts.h"

// slope * kv_pos + offset, for one query. Doubles hold these integers exactly and cannot overflow.
typedef struct {
  double slope, offset;
} Line;

typedef struct {
  double first, last; // positions
} Interval;

static bool as_line(const Expr *expr, const Sequence *sequence, int query, Line *line) {
  Line x = {0}, y = {0};
  if (expr->type != EXPR_INTEGER || expr->operand_count > 2 ||
      (expr->operand_count > 0 && !as_line(expr->operands[0], sequence, query, &x)) ||
      (expr->operand_count > 1 && !as_line(expr->operands[1], sequence, query, &y)))
    return false;
  switch (expr->kind) {
  case EXPR_CONSTANT:
    *line = (Line){0, (double)expr->integer};
    return fabs(line->offset) < INT32_MAX;
  case EXPR_VARIABLE: {
    const double values[VARIABLE_COUNT] = {[VARIABLE_Q_POS] = sequence->q_base + query,
                                           [VARIABLE_Q_IDX] = query,
                                           [VARIABLE_Q_LEN] = sequence->q_len,
                                           [VARIABLE_KV_LEN] = sequence->kv_len,
                                           [VARIABLE_TOKEN] = sequence->first_token + query};
    *line = (Line){expr->integer == VARIABLE_KV_POS, values[expr->integer]};
    return expr->integer != VARIABLE_B && expr->integer != VARIABLE_H;
  }
  case EXPR_NEGATE:
    *line = (Line){-x.slope, -x.offset};
    return true;
  case EXPR_ADD:
    *line = (Line){x.slope + y.slope, x.offset + y.offset};
    return true;
  case EXPR_SUBTRACT:
    *line = (Line){x.slope - y.slope, x.offset - y.offset};
    return true;
  case EXPR_MULTIPLY:
    *line = (Line){x.slope * y.offset + y.slope * x.offset, x.offset * y.offset};
    return expr->operands[0]->kind == EXPR_CONSTANT || expr->operands[1]->kind == EXPR_CONSTANT;
  default:
    return false;
  }
}

// Keeps the positions at which slope * position + offset <= 0.
static void keep_up_to_zero(Interval *keys, double slope, double offset) {
  if (slope > 0)
    keys->last = fmin(keys->last, floor(-offset / slope));
  else if (slope < 0)
    keys->first = fmax(keys->first, ceil(-offset / slope));
  else if (offset > 0)
    keys->last = -INFINITY;
}

// False unless the mask is a conjunction of linear comparisons, for which the contract's bound is exact.
static bool narrow(const Expr *mask, const Sequence *sequence, int query, Interval *keys) {
  if (mask->kind == EXPR_AND)
    return narrow(mask->operands[0], sequence, query, keys) &&
           narrow(mask->operands[1], sequence, query, keys);
  if (mask->kind == EXPR_CONSTANT)
    return mask->integer;
  bool below = mask->kind == EXPR_LESS || mask->kind == EXPR_LESS_EQUAL || mask->kind == EXPR_EQUAL;
  bool above = mask->kind == EXPR_GREATER || mask->kind == EXPR_GREATER_EQUAL || mask->kind == EXPR_EQUAL;
  int strict = mask->kind == EXPR_LESS || mask->kind == EXPR_GREATER;
  Line x, y;
  if (!(below || above) || !as_line(mask->operands[0], sequence, query, &x) ||
      !as_line(mask->operands[1], sequence, query, &y))
    return false;
  if (below)
    keep_up_to_zero(keys, x.slope - y.slope, x.offset - y.offset + strict);
  if (above)
    keep_up_to_zero(keys, y.slope - x.slope, y.offset - x.offset + strict);
  return true;
}

static void mark_live_range(Case *c, int s) {
  const Sequence *sequence = &c->sequences[s];
  const Interval all = {sequence->kv_base, sequence->kv_base + sequence->kv_len - 1};
  int first = sequence->kv_len, last = -1;
  for (int query = 0; query < sequence->q_len; query++) {
    Interval keys = all;
    if (!narrow(c->description->mask, sequence, query, &keys))
      keys = all;
    if (keys.first <= keys.last) {
      first = int_min(first, (int)keys.first - sequence->kv_base);
      last = int_max(last, (int)keys.last - sequence->kv_base);
    }
  }
  for (int key = first; key <= last; key++)
    c->live[case_cache_row(c, s, key)] = true;
}

static void add_indices(Case *c) {
  Random *random = &c->random;
  c->topk = c->options.size == SIZE_LARGE ? RANDOM_PICK(random, int, 1, 17, 64, 130, 512, 2048)
                                          : RANDOM_PICK(random, int, 0, 1, 5, 16, 33, 64, 65, 130);
  // The lengths were drawn for a cost of queries times keys.
  c->topk = c->options.topk ? c->options.topk : int_min(c->topk, 2 * c->max_kv_len + 1);
  const CaseTensor *indices = case_add(c, spec_by_token(c, "indices", ATTNC_I32, c->topk, -1));
  double unused = case_varies(c, 0.7) ? random_real(random, 0, 0.6) : 0;
  int *keys = ARENA_NEW(c->arena, int, c->max_kv_len);
  for (int token = 0; token < c->tokens; token++) {
    int s = case_sequence_of(c, token), kv_len = s < 0 ? 0 : c->sequences[s].kv_len;
    bool none = case_varies(c, 0.05), repeats = case_varies(c, 0.5);
    random_order(random, keys, kv_len);
    for (int i = 0; i < c->topk; i++) {
      int key = repeats && kv_len ? random_int(random, 0, kv_len - 1) : i < kv_len ? keys[i] : -1;
      if (none || case_varies(c, unused))
        key = RANDOM_PICK(random, int, -1, -1, -2, INT32_MIN);
      *case_integer(&c->memory, indices, token, i) = s < 0 ? INT32_MAX : key;
      if (key >= 0)
        c->live[case_cache_row(c, s, key)] = true;
    }
  }
}

static void add_bases(Case *c) {
  bool has_kv_base = case_varies(c, 0.15), has_q_base = case_varies(c, has_kv_base ? 0.8 : 0.1);
  for (Sequence *sequence = c->sequences; sequence < c->sequences + c->batch; sequence++) {
    sequence->kv_base = has_kv_base ? random_int(&c->random, -40, 300) : 0;
    if (c->shares_pages && case_varies(c, 0.95)) // else it could share nothing
      sequence->kv_base = c->sequences->kv_base;
    sequence->q_base = sequence->kv_len - sequence->q_len;
    if (has_q_base)
      sequence->q_base += sequence->kv_base + random_int(&c->random, -int_min(sequence->kv_len, 100), 60);
  }
  if (has_q_base)
    case_add_integers(c, "q_base", &c->sequences->q_base, sizeof(Sequence), c->batch);
  if (has_kv_base)
    case_add_integers(c, "kv_base", &c->sequences->kv_base, sizeof(Sequence), c->batch);
}

void draw_visibility(Case *c) {
  add_bases(c);
  if (c->fields->topk && c->attends)
    add_indices(c);
  else
    for (int s = 0; s < c->batch; s++)
      mark_live_range(c, s);
}
