// Turns the builder's arithmetic into launch-table nodes.
#pragma once

#include "codegen/table_graph.h"

#include <mlir-c/IR.h>

enum { NO_VALUE = -1 };

// `operands` has three ids: the operation's, then zeros. NO_VALUE for what a table cannot compute.
ValueId flatten_arithmetic(TableGraph *graph, MlirOperation operation, const ValueId *operands);
