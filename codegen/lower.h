// The last pass: all becomes the llvm and nvvm dialects, and most hw operations inline assembly.
#pragma once

#include "dialect/target.h"
#include "support/arena.h"

#include <mlir-c/IR.h>

// Refuses, with a diagnostic, an operation that is unsound or that the target lacks.
bool pass_lower(Arena *arena, MlirModule module, const Target *target);
