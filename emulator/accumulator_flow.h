// What the IR alone says about the registers of wgmma.
#pragma once

#include <mlir-c/IR.h>

// Marks the variables that may hold results of a wgmma in flight. Call it before the others.
void flow_mark_variables(const MlirOperation *operations, int count);
// Whether an operand may be such a result, and its operation needs the number itself.
bool flow_needs_check(MlirOperation operation, int operand);
// False if a register of the wgmma is computed after `fence`, the last one before it, or null.
bool flow_follows_fence(MlirOperation wgmma, MlirOperation fence);
