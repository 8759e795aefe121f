// The pass that solves each mask, and the facts that it leaves on the operation.
#include "lowering/hooks/bound_mask.h"

#include "lowering/arguments.h"
#include "lowering/hooks/key_set.h"
#include "lowering/hooks/linear.h"
#include "lowering/passes.h"

// Of a band along the diagonal that holds every range, or 0.
static int64_t band_width(Terms *terms, KeySet set) {
  const Term *query = term_variable(terms, VARIABLE_Q_POS);
  Wide behind = INT64_MIN, ahead = INT64_MIN;
  for (const TermRange *range = set.ranges; range < set.ranges + set.count; range++) {
    behind = wide_max(behind, wide_min(INT64_MAX, difference_bound(query, range->first)));
    ahead = wide_max(ahead, wide_min(INT64_MAX, difference_bound(range->end, query)));
  }
  return behind + ahead > 0 && behind + ahead < MAX_LENGTH ? (int64_t)(behind + ahead) : 0;
}

static bool bound_mask(Arena *arena, MlirModule module, MlirOperation operation) {
  Fields fields = attn_fields(arena, operation);
  Terms *terms = terms_create(arena, &fields);
  KeySet set = solve_mask(terms_read(terms, operation, ATTN_MASK)[0]);
  if (!set.count)
    set = (KeySet){1, {{term_integer(terms, 0), term_integer(terms, 0), true}}};

  const Term *ends[2 * MAX_KEY_RANGES], **end = ends;
  int exact[MAX_KEY_RANGES];
  for (int i = 0; i < set.count; i++) {
    TermRange range = set.ranges[i];
    *end++ = range.first;
    *end++ = range.end;
    exact[i] = range.exact;
  }
  MlirContext context = mlirModuleGetContext(module);
  set_attribute(operation, "exact_ranges", mlirDenseBoolArrayGet(context, set.count, exact));
  set_attribute(operation, "most_keys", integer_attribute(context, 64, band_width(terms, set)));
  return terms_write(module, operation, ATTN_KEY_RANGES, ends, 2 * set.count);
}

bool pass_bound_mask(Arena *arena, MlirModule module) {
  int count;
  MlirOperation *operations = attn_module_operations(arena, module, &count);
  for (int i = 0; i < count; i++)
    if (!bound_mask(arena, module, operations[i]))
      return false;
  return true;
}

HookFacts range_facts(MlirOperation operation) {
  MlirAttribute exact = get_attribute(operation, "exact_ranges");
  HookFacts facts = {.range_count = (int)mlirDenseArrayGetNumElements(exact),
                     .mask_exact = true,
                     .most_keys = get_integer(operation, "most_keys", 0)};
  for (int i = 0; i < facts.range_count; i++) {
    facts.range_exact[i] = mlirDenseBoolArrayGetElement(exact, i);
    facts.has_exact_range |= facts.range_exact[i];
    facts.mask_exact &= facts.range_exact[i];
  }
  return facts;
}
