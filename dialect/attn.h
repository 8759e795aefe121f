// The attn dialect: what to compute.
#pragma once

#include "dialect/target.h"
#include "frontend/description.h"

#include <mlir-c/IR.h>

// One `attn.operation` for each description, with its mask and score as functions beside it.
MlirModule attn_module_create(Arena *arena, MlirContext context, const Descriptions *descriptions,
                              const Target *target, const char *choices);

// NULL, with a diagnostic, if the module names no known target.
const Target *attn_module_target(MlirModule module);
// Never NULL.
const char *attn_module_choices(Arena *arena, MlirModule module);
MlirOperation *attn_module_operations(Arena *arena, MlirModule module, int *count);

// Of an operation that pass_verify accepts.
Fields attn_fields(Arena *arena, MlirOperation operation);
// Removes the operation and the functions that it names.
void attn_erase(MlirOperation operation);
