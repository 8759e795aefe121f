// The builder's arithmetic on constants. Each gives what the machine would.
#pragma once

#include "dialect/builder.h"

static inline bool is_comparison(Arith op) { return op >= ARITH_EQ; }
static inline bool is_shift(Arith op) { return op == ARITH_SHL || op == ARITH_SHR || op == ARITH_SAR; }

// Both have one type, which the operation accepts.
Value fold_arith(Arith op, Value x, Value y);
Value fold_cast(Cast cast, Type type, Value x);
// Of a real.
Value fold_math(Math op, Value x);
