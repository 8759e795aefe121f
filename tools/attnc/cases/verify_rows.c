// Compares `out` and `lse` with the reference, and says where they differ.
#include "tools/attnc/cases/verify.h"

#include "tools/attnc/safetensors.h"

#include <float.h>
#include <string.h>

enum { ROW_FACTOR = 4, ROWS_SHOWN = 3, VALUES_SHOWN = 6, RUNS_SHOWN = 10 };

typedef struct {
  const Case *c;
  const Memory *memory;
  const CaseTensor *out, *lse;
  const Reference *reference;
  double tolerance;
  double error_squares, expected_squares;
  double *got; // of the current row
  bool *bad_tokens, *bad_heads;
  int bad_rows;
  FILE *complaints;
} Comparison;

// Prints the indices of the marks, as "0-7, 64".
static void print_runs(FILE *stream, const bool *marks, int count) {
  int runs = 0;
  for (int first = 0; first < count; first++) {
    if (!marks[first])
      continue;
    int last = first;
    while (last + 1 < count && marks[last + 1])
      last++;
    if (runs++ == RUNS_SHOWN) {
      fputs(", ...", stream);
      return;
    }
    fprintf(stream, "%s%d", runs > 1 ? ", " : "", first);
    if (last > first)
      fprintf(stream, "-%d", last);
    first = last;
  }
}

static double norm_squared(const double *values, int count) {
  double sum = 0;
  for (int i = 0; i < count; i++)
    sum += values[i] * values[i];
  return sum;
}

static void print_columns(const Comparison *at, const double *expected) {
  int dim = at->c->fields->value_dim, first = -1;
  double limit = ROW_FACTOR * at->tolerance * sqrt(norm_squared(expected, dim) / dim);
  bool *wrong = ARENA_NEW(at->c->arena, bool, dim);
  for (int i = dim - 1; i >= 0; i--)
    if (!(fabs(at->got[i] - expected[i]) <= limit)) {
      wrong[i] = true;
      first = i;
    }
  if (first < 0)
    return;
  fputs("    columns ", at->complaints);
  print_runs(at->complaints, wrong, dim);
  for (int side = 0; side < 2; side++) {
    fprintf(at->complaints, "\n    %-8s from column %d:", side ? "expected" : "got", first);
    for (int i = first; i < int_min(first + VALUES_SHOWN, dim); i++)
      fprintf(at->complaints, " %11.5g", (side ? expected : at->got)[i]);
  }
  fputc('\n', at->complaints);
}

static void complain(Comparison *at, int token, int head, const char *cause, const double *expected) {
  at->bad_tokens[token] = at->bad_heads[head] = true;
  if (at->bad_rows++ >= ROWS_SHOWN)
    return;
  int s = case_sequence_of(at->c, token);
  if (s < 0 || at->c->fields->kind == OPERATION_MERGE)
    fprintf(at->complaints, "  token %d, in no sequence", token);
  else
    fprintf(at->complaints, "  sequence %d (%d queries, %d keys), query %d", s, at->c->sequences[s].q_len,
            at->c->sequences[s].kv_len, token - at->c->sequences[s].first_token);
  fprintf(at->complaints, ", head %d: %s\n", head, cause);
  print_columns(at, expected);
}

static double out_error(Comparison *at, const double *expected) {
  // No f16 is nearer than this to a number below its normal range.
  double spacing = at->out->dtype == ATTNC_F16 ? 0x1p-25 : 0, squares = 0;
  int dim = at->c->fields->value_dim;
  for (int i = 0; i < dim; i++) {
    double difference = fabs(at->got[i] - expected[i]) - (fabs(expected[i]) < 0x1p-14 ? spacing : 0);
    if (difference > 0 || isnan(difference))
      squares += difference * difference;
  }
  double norm = norm_squared(expected, dim);
  at->error_squares += squares;
  at->expected_squares += norm;
  return squares == 0 ? 0 : sqrt(squares / norm);
}

static double lse_error(double got, double expected) {
  double difference = got == expected ? 0 : fabs(got - expected);
  // Nor can an f32 do better than its last place.
  return isfinite(difference) && difference <= FLT_EPSILON * fabs(expected) ? 0 : difference;
}

// Unlike fmax, it keeps a NaN.
static double worse(double a, double b) { return isnan(b) || b > a ? b : a; }

static void compare_row(Comparison *at, int token, int head, Errors *errors) {
  const Case *c = at->c;
  int dim = c->fields->value_dim, s = case_sequence_of(c, token);
  int64_t row = (int64_t)token * c->fields->heads + head;
  const double *expected = at->reference->out + row * dim;
  const char *bytes = case_element(at->memory, at->out, token, head);
  double expected_lse = at->reference->lse[row];
  double lse =
      at->lse ? element_load(ATTNC_F32, case_element(at->memory, at->lse, token, head)) : expected_lse;
  bool all_nan = !at->lse || isnan(lse);
  for (int i = 0; i < dim; i++) {
    at->got[i] = element_load(at->out->dtype, bytes + i * element_bytes(at->out->dtype));
    all_nan &= isnan(at->got[i]);
  }
  if (all_nan && c->sequences[s < 0 ? c->batch : s].suspect)
    return;
  if (isnan(expected_lse) || isnan(norm_squared(expected, dim))) {
    if (!c->fault || !all_nan)
      complain(at, token, head,
               c->fault ? "the row would have seen the bad value, but is not all NaN"
                        : "the reference is NaN: is the score a number on random inputs?",
               expected);
    return;
  }
  double in_out = out_error(at, expected), in_lse = lse_error(lse, expected_lse);
  errors->row = worse(errors->row, in_out);
  errors->lse = worse(errors->lse, in_lse);
  double bound = ROW_FACTOR * at->tolerance;
  if (!(in_out <= bound && in_lse <= bound))
    complain(at, token, head,
             arena_format(c->arena, "out is off by %.2e (bound %.0e); lse is %.7g, expected %.7g", in_out,
                          bound, lse, expected_lse),
             expected);
}

static void summarise(const Comparison *at) {
  const Case *c = at->c;
  fprintf(at->complaints, "  %d of %d rows are wrong, in heads ", at->bad_rows, c->tokens * c->fields->heads);
  print_runs(at->complaints, at->bad_heads, c->fields->heads);
  fputc('\n', at->complaints);
  for (int s = 0, shown = 0; s < c->batch && shown < RUNS_SHOWN; s++) {
    const Sequence *sequence = &c->sequences[s];
    if (!memchr(at->bad_tokens + sequence->first_token, true, (size_t)sequence->q_len))
      continue;
    fprintf(at->complaints, "    sequence %d (%d queries, %d keys): queries ", s, sequence->q_len,
            sequence->kv_len);
    print_runs(at->complaints, at->bad_tokens + sequence->first_token, sequence->q_len);
    fputc('\n', at->complaints);
    shown++;
  }
}

bool verify_rows(const Case *c, const Memory *got, const Reference *expected, const bool *sampled,
                 Errors *errors, FILE *complaints) {
  Comparison at = {c,
                   got,
                   case_tensor(c, "out"),
                   case_tensor(c, "lse"),
                   expected,
                   reference_tolerance(c->fields),
                   .got = ARENA_NEW(c->arena, double, c->fields->value_dim),
                   .bad_tokens = ARENA_NEW(c->arena, bool, c->tokens),
                   .bad_heads = ARENA_NEW(c->arena, bool, c->fields->heads),
                   .complaints = complaints};
  *errors = (Errors){0};
  for (int token = 0; token < c->tokens; token++)
    for (int head = 0; (!sampled || sampled[token]) && head < c->fields->heads; head++)
      compare_row(&at, token, head, errors);
  errors->call = at.error_squares == 0 ? 0 : sqrt(at.error_squares / at.expected_squares);
  if (at.bad_rows)
    summarise(&at);
  if (!(errors->call <= at.tolerance))
    fprintf(complaints, "  the call is off by %.2e (bound %.0e)\n", errors->call, at.tolerance);
  return !at.bad_rows && errors->call <= at.tolerance;
}
