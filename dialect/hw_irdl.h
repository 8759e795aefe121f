// The IRDL definition of the hw dialect, derived from hw_ops.def.
#pragma once

#include <mlir-c/IR.h>

void hw_irdl_append(MlirModule definitions);
