// Holds what a device made of a case against the reference and the contract.
#pragma once

#include "kernels_ref/reference.h"
#include "tools/attnc/cases/execute.h"

typedef struct {
  double call, row; // relative L2: of all of `out`, and of its worst row
  double lse;       // the largest, absolute
} Errors;

// False if the outcome breaks the contract, having said where.
bool case_verify(const Case *c, const Outcome *outcome, Errors *errors, FILE *complaints);

// The parts of case_verify. Each returns as it does.

// `out` and `lse`, at every token or at those `sampled`.
bool verify_rows(const Case *c, const Memory *got, const Reference *expected, const bool *sampled,
                 Errors *errors, FILE *complaints);
// The new rows of the cache, against the reference's.
bool verify_appended(const Case *c, const Memory *got, const Memory *expected, FILE *complaints);
// Everything that the call may not write.
bool verify_untouched(const Case *c, const Memory *got, FILE *complaints);

// The reference's attention over the cache as a device left it.
bool reference_on_stored_cache(const Case *c, const Memory *stored, const bool *sampled, Reference *reference,
                               attnc_error *error);
