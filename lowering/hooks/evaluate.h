// Builds the value of a term in a kernel.
#pragma once

#include "dialect/launch.h"
#include "lowering/hooks/term.h"

typedef struct InputRead InputRead;

typedef struct {
  Builder *b;
  const TensorArgument *inputs;
  InputRead *reads; // made so far: the builder reuses only pure operations
  Value variables[TERM_VARIABLE_COUNT];
  // By id, with TYPE_LITERAL for what is not built yet: the terms of the row, and all others.
  Value *row_values, *element_values;
} Evaluator;

// An integer is i32 where its bounds allow, and otherwise i64.
Value evaluate(Evaluator *evaluator, const Term *term);
// Builds all that `term` needs from the row alone.
void evaluate_row_parts(Evaluator *evaluator, const Term *term);

typedef struct {
  Value address, in_range;
} InputPlace;

// Where an input term's first `rank` indices lead.
InputPlace locate_input(Evaluator *evaluator, const Term *input, int rank);
