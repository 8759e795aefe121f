#include "tools/attnc/cases/verify.h"

#include "tools/attnc/cases/parts.h"

bool reference_on_stored_cache(const Case *c, const Memory *stored, Reference *reference,
                               attnc_error *error) {
  // Inputs come from the case, so that a device that spoils one cannot mislead the reference.
  Memory memory = c->memory;
  if (!c->fields->append) {
    attnc_call call = case_call(c, &memory);
    return !reference_run(c->arena, c->description, &call, reference, error);
  }
  const char *const cache[] = {"k", "v", "k_scale", "v_scale"};
  for (int i = 0; i < COUNT_OF(cache); i++) {
    const CaseTensor *tensor = case_tensor(c, cache[i]);
    if (tensor)
      memory.blocks[tensor->block] = stored->blocks[tensor->block];
  }
  // Negative slots keep the reference from storing its own rows; one that is too large stays, as the fault it
  // is.
  Case frozen = *c;
  frozen.options.plain = true;
  frozen.memory = memory;
  const CaseTensor *old = case_tensor(c, "slots");
  if (old)
    frozen.tensors[old - c->tensors] = frozen.tensors[--frozen.tensor_count];
  const CaseTensor *slots = case_add(&frozen, spec_by_token(c, "slots", ATTNC_I32, -1, -1));
  for (int token = 0; old && token < c->tokens; token++)
    if (c->places[token] < 0)
      *case_integer(&frozen.memory, slots, token, 0) = *case_integer(&c->memory, old, token, 0);
  attnc_call call = case_call(&frozen, &frozen.memory);
  return !reference_run(c->arena, c->description, &call, reference, error);
}

// The reference cannot know of a stale work list.
static void spoil_suspects(const Case *c, Reference *reference) {
  int64_t heads = c->fields->heads, dim = c->fields->value_dim;
  reference->faults |= ATTNC_FAULT_STALE_WORK_LIST;
  for (const Sequence *sequence = c->sequences; sequence < c->sequences + c->batch; sequence++)
    for (int64_t row = sequence->first_token * heads;
         sequence->suspect && row < sequence[1].first_token * heads; row++) {
      reference->lse[row] = NAN;
      for (int64_t i = 0; i < dim; i++)
        reference->out[row * dim + i] = NAN;
    }
}

static bool verify_fault_word(const Case *c, uint32_t got, uint32_t expected, FILE *complaints) {
  // A kernel may notice a planted value that no row would have seen.
  if (c->fault ? (got & expected) == expected : !got && !expected)
    return true;
  fprintf(complaints, "  the fault word is %#x, and the reference's %#x\n", got, expected);
  return false;
}

static bool reference_failed(const attnc_error *error, FILE *complaints) {
  fprintf(complaints, "  the reference refuses the call: %s\n", error->message);
  return false;
}

bool case_verify(const Case *c, const Outcome *outcome, Errors *errors, FILE *complaints) {
  *errors = (Errors){0};
  attnc_error error;
  Reference reference;
  uint32_t faults = 0;
  bool right = verify_untouched(c, &outcome->memory, complaints);
  if (c->fields->append) {
    Memory expected = case_copy_memory(c);
    attnc_call call = case_call(c, &expected);
    if (reference_run(c->arena, c->description, &call, &reference, &error))
      return reference_failed(&error, complaints);
    faults = reference.faults;
    right &= verify_appended(c, &outcome->memory, &expected, complaints);
  }
  if (c->attends) {
    if (!reference_on_stored_cache(c, &outcome->memory, &reference, &error))
      return reference_failed(&error, complaints);
    if (c->pattern == CALL_WITH_STALE_WORK_LIST)
      spoil_suspects(c, &reference);
    faults |= reference.faults;
    right &= verify_rows(c, &outcome->memory, &reference, NULL, errors, complaints);
  }
  right &= verify_fault_word(c, outcome->faults, faults, complaints);
  if (outcome->unrepeatable)
    fprintf(complaints, "  a second launch gave other bits in `%s`\n", outcome->unrepeatable);
  return right && !outcome->unrepeatable;
}
