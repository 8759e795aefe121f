// Interprets a mask or score at one element.
#pragma once

#include "kernels_ref/view.h"

typedef struct {
  int64_t variables[VARIABLE_COUNT]; // but for s
  double s;
  const View *inputs;
} Element;

// A boolean is 0 or 1.
int64_t evaluate_integer(const Expr *expr, const Element *at);
double evaluate_real(const Expr *expr, const Element *at);
bool expression_reads(const Expr *expr, Variable variable);
