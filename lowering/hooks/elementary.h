// exp, log and tanh of an f32, worked out in f64 and rounded once. A mask or an index that is made from
// one then falls on the same side of a boundary as it does on the host.
#pragma once

#include "dialect/builder.h"

Value exact_exp(Value x);
Value exact_log(Builder *b, Value x);
Value exact_tanh(Value x);
