// Turns a hw operation into inline assembly, from the PTX of its row in hw_ops.def.
#pragma once

#include "dialect/hw.h"
#include "dialect/target.h"

typedef struct {
  const char *text, *constraints; // in LLVM's syntax
  MlirValue *inputs;
  int input_count;
} Assembly;

// Of an operation that hw_verify accepts.
Assembly assembly_of(Arena *arena, MlirOperation operation, HwOp op, const Target *target);
