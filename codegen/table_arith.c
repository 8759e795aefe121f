// Nodes compute in 64 bits, so a narrower operation widens its operands as it reads them and wraps its
// result.
#include "codegen/table_arith.h"

#include "dialect/context.h"
#include "runtime/program.h"

enum {
  SIGNED = 1,   // reads a true i1 as -1
  UNSIGNED = 2, // reads an i32 without its sign
  WRAPS = 4,    // its result may not fit a narrow type
};

// Stands for a kind in an operation that passes its operand on.
enum { CAST = NODE_KIND_COUNT };

typedef struct {
  const char *name;
  int predicate; // -1: none
  int kind;
  unsigned flags;
} Translation;

static const Translation TRANSLATIONS[] = {
    {"arith.addi", -1, NODE_ADD, WRAPS},
    {"arith.subi", -1, NODE_SUB, WRAPS},
    {"arith.muli", -1, NODE_MUL, WRAPS},
    {"arith.divui", -1, NODE_UNSIGNED_DIV, UNSIGNED | WRAPS},
    {"arith.remui", -1, NODE_UNSIGNED_REM, UNSIGNED | WRAPS},
    {"arith.floordivsi", -1, NODE_FLOOR_DIV, WRAPS},
    {"arith.minsi", -1, NODE_MIN, SIGNED},
    {"arith.maxsi", -1, NODE_MAX, SIGNED},
    {"arith.andi", -1, NODE_AND, 0},
    {"arith.ori", -1, NODE_OR, 0},
    {"arith.xori", -1, NODE_XOR, 0},
    {"arith.shli", -1, NODE_SHL, WRAPS},
    {"arith.shrui", -1, NODE_SHR, UNSIGNED | WRAPS},
    {"arith.shrsi", -1, NODE_SAR, SIGNED},
    {"arith.cmpi", 0, NODE_EQ, 0},
    {"arith.cmpi", 1, NODE_NE, 0},
    {"arith.cmpi", 2, NODE_LT, SIGNED},
    {"arith.cmpi", 3, NODE_LE, SIGNED},
    {"arith.cmpi", 6, NODE_BELOW, 0},
    {"arith.select", -1, NODE_CHOOSE, 0},
    {"arith.addf", -1, NODE_REAL_ADD, 0},
    {"arith.subf", -1, NODE_REAL_SUB, 0},
    {"arith.mulf", -1, NODE_REAL_MUL, 0},
    {"arith.divf", -1, NODE_REAL_DIV, 0},
    {"arith.minnumf", -1, NODE_REAL_MIN, 0},
    {"arith.maxnumf", -1, NODE_REAL_MAX, 0},
    {"arith.negf", -1, NODE_REAL_NEGATE, 0},
    {"llvm.intr.fma", -1, NODE_REAL_MAD, 0},
    {"llvm.intr.fabs", -1, NODE_REAL_ABS, 0},
    {"llvm.intr.floor", -1, NODE_REAL_FLOOR, 0},
    {"llvm.intr.roundeven", -1, NODE_REAL_ROUND, 0},
    {"llvm.intr.sqrt", -1, NODE_REAL_SQRT, 0},
    {"arith.cmpf", 1, NODE_REAL_EQ, 0},
    {"arith.cmpf", 4, NODE_REAL_LT, 0},
    {"arith.cmpf", 5, NODE_REAL_LE, 0},
    {"arith.cmpf", 13, NODE_REAL_NE, 0},
    {"arith.sitofp", -1, NODE_TO_REAL, SIGNED},
    {"arith.uitofp", -1, NODE_UNSIGNED_TO_REAL, UNSIGNED},
    {"arith.extsi", -1, CAST, SIGNED},
    {"arith.extui", -1, CAST, UNSIGNED},
    {"arith.trunci", -1, CAST, WRAPS},
    {"arith.bitcast", -1, CAST, 0},
};

// 0 for a type that is no integer.
static unsigned integer_bits(MlirValue value) {
  MlirType type = mlirValueGetType(value);
  return mlirTypeIsAInteger(type) ? mlirIntegerTypeGetWidth(type) : 0;
}

static bool fits_a_slot(MlirValue value) {
  unsigned bits = integer_bits(value);
  return bits == 1 || bits == 32 || bits == 64 || mlirTypeIsAF32(mlirValueGetType(value));
}

static ValueId with_constant(TableGraph *graph, NodeKind kind, ValueId x, int64_t constant) {
  return graph_node(graph, kind, x, graph_constant(graph, constant), 0);
}

static ValueId read_operand(TableGraph *graph, ValueId id, unsigned bits, unsigned flags) {
  if (bits == 1 && (flags & SIGNED))
    return graph_node(graph, NODE_SUB, 0, id, 0);
  if (bits != 32 || !(flags & UNSIGNED))
    return id;
  GraphValue value = graph->values[id];
  return value.origin == ORIGIN_CONSTANT ? graph_constant(graph, value.constant & UINT32_MAX)
                                         : with_constant(graph, NODE_AND, id, UINT32_MAX);
}

static ValueId translate(TableGraph *graph, const Translation *how, MlirOperation operation,
                         const ValueId *operands) {
  unsigned operand_bits = integer_bits(mlirOperationGetOperand(operation, 0));
  unsigned bits = integer_bits(mlirOperationGetResult(operation, 0));
  ValueId x = read_operand(graph, operands[0], operand_bits, how->flags);
  ValueId y = read_operand(graph, operands[1], operand_bits, how->flags);
  if (bits == 32 && how->kind <= NODE_MUL)
    return graph_node(graph, how->kind + NODE_ADD32 - NODE_ADD, x, y, 0);
  ValueId result = how->kind == CAST ? x : graph_node(graph, how->kind, x, y, operands[2]);
  if (bits == 32 && (how->flags & WRAPS))
    return with_constant(graph, NODE_ADD32, result, 0);
  if (bits == 1 && ((how->flags & WRAPS) || (how->flags && operand_bits == 1)))
    return with_constant(graph, NODE_AND, result, 1);
  return result;
}

static ValueId flatten_constant(TableGraph *graph, MlirOperation operation) {
  MlirAttribute value = get_attribute(operation, "value");
  return graph_constant(graph, mlirAttributeIsAFloat(value)
                                   ? real_slot((float)mlirFloatAttrGetValueDouble(value))
                                   : get_integer(operation, "value", 0));
}

static ValueId saturate(TableGraph *graph, ValueId real, unsigned bits) {
  ValueId integer = graph_node(graph, NODE_TO_INTEGER, real, 0, 0);
  if (bits == 64)
    return integer;
  return with_constant(graph, NODE_MIN, with_constant(graph, NODE_MAX, integer, INT32_MIN), INT32_MAX);
}

ValueId flatten_arithmetic(TableGraph *graph, MlirOperation operation, const ValueId *operands) {
  if (mlirOperationGetNumResults(operation) != 1 || !fits_a_slot(mlirOperationGetResult(operation, 0)))
    return NO_VALUE;
  if (operation_is(operation, "arith.constant"))
    return flatten_constant(graph, operation);
  const char *intrinsic = get_string(operation, "intrin");
  if (intrinsic && strcmp(intrinsic, "llvm.fptosi.sat") == 0)
    return saturate(graph, operands[0], integer_bits(mlirOperationGetResult(operation, 0)));
  const char *name = operation_name(operation);
  int64_t predicate = get_integer(operation, "predicate", -1);
  for (int i = 0; i < COUNT_OF(TRANSLATIONS); i++)
    if (TRANSLATIONS[i].predicate == predicate && strcmp(TRANSLATIONS[i].name, name) == 0)
      return translate(graph, &TRANSLATIONS[i], operation, operands);
  return NO_VALUE;
}
