// The last pass: hw operations become NVVM operations and inline assembly, and kernels become NVVM's.
#pragma once

#include "dialect/target.h"
#include "support/arena.h"

#include <mlir-c/IR.h>

// Refuses, with a diagnostic, an operation that is unsound or that the target lacks.
bool pass_lower(Arena *arena, MlirModule module, const Target *target);
