// Variables and control flow.
#include "dialect/builder_internal.h"

#include <mlir-c/Dialect/LLVM.h>

Var build_variable(Builder *b, Value initial) {
  initial = materialize(b, initial);
  MlirValue count = materialize(b, const_i32(1)).ir;
  MlirType pointer = mlirLLVMPointerTypeGet(b->context, 0);
  MlirNamedAttribute element = named_attribute("elem_type", mlirTypeAttrGet(b->types[initial.type]));
  MlirOperation slot = prepend_operation(b, (RawOperation){.name = "llvm.alloca",
                                                           .operands = &count,
                                                           .operand_count = 1,
                                                           .result_types = &pointer,
                                                           .result_count = 1,
                                                           .attributes = &element,
                                                           .attribute_count = 1});
  Var variable = {b, initial.type, mlirOperationGetResult(slot, 0)};
  build_assignment(variable, initial);
  return variable;
}

Value get(Var variable) {
  Builder *b = variable.builder;
  MlirOperation load = append_operation(b, (RawOperation){.name = "llvm.load",
                                                          .operands = &variable.slot,
                                                          .operand_count = 1,
                                                          .result_types = &b->types[variable.type],
                                                          .result_count = 1});
  return (Value){.builder = b, .type = variable.type, .ir = mlirOperationGetResult(load, 0)};
}

static MlirValue operand_of_type(Builder *b, Value value, Type type, const char *role) {
  value = materialize(b, widen(value, type));
  if (value.type == type)
    return value.ir;
  misuse(b, "%s must be %s, not %s", role, type_name(type), type_name(value.type));
  return materialize(b, integer_as(type, 0)).ir;
}

void build_assignment(Var variable, Value value) {
  MlirValue operands[] = {operand_of_type(variable.builder, value, variable.type, "the variable's new value"),
                          variable.slot};
  append_operation(variable.builder,
                   (RawOperation){.name = "llvm.store", .operands = operands, .operand_count = 2});
}

static Scope *open_scope(Builder *b, MlirOperation owner, int region) {
  Scope *scope = ARENA_NEW(b->arena, Scope, 1);
  *scope = (Scope){.outer = b->scope, .block = operation_add_block(owner, region), .owner = owner};
  b->scope = scope;
  return scope;
}

void open_if(Builder *b, Value condition) {
  MlirValue operand = operand_of_type(b, condition, TYPE_I1, "a condition");
  RawOperation raw = {.name = "scf.if", .operands = &operand, .operand_count = 1, .region_count = 2};
  open_scope(b, append_operation(b, raw), 0)->kind = SCOPE_THEN;
}

void open_else(Builder *b) {
  MlirOperation branch = b->scope->open_to_else;
  if (mlirOperationIsNull(branch)) {
    misuse(b, "ELSE must directly follow an IF");
    open_if(b, const_bool(false));
    return;
  }
  b->scope->open_to_else = (MlirOperation){0};
  open_scope(b, branch, 1);
}

Value open_for(Builder *b, Value first, Value end, Value step) {
  Value bounds[] = {first, end, step};
  Type type = TYPE_I32;
  for (int i = 0; i < COUNT_OF(bounds); i++)
    if (settle(bounds[i]).type == TYPE_I64)
      type = TYPE_I64;
  if (is_constant(step) && step.integer <= 0)
    misuse(b, "a loop's step must be positive");
  MlirValue operands[COUNT_OF(bounds)];
  for (int i = 0; i < COUNT_OF(bounds); i++)
    operands[i] = operand_of_type(b, bounds[i], type, "a loop's bound");
  RawOperation raw = {.name = "scf.for", .operands = operands, .operand_count = 3, .region_count = 1};
  MlirBlock body = open_scope(b, append_operation(b, raw), 0)->block;
  return (Value){.builder = b, .type = type, .ir = mlirBlockAddArgument(body, b->types[type], b->location)};
}

// The whole body lies in scf.while's first region, with its tail under an scf.if, so that the tail sees
// what the head computed. LLVM merges the two tests of the condition.
void open_loop(Builder *b) {
  MlirOperation loop = append_operation(b, (RawOperation){.name = "scf.while", .region_count = 2});
  open_scope(b, loop, 1);
  close_region(b);
  open_scope(b, loop, 0)->kind = SCOPE_LOOP;
}

void loop_while(Builder *b, Value condition) {
  if (b->scope->kind != SCOPE_LOOP) {
    misuse(b, "loop_while must stand once in a LOOP, unnested");
    return;
  }
  open_if(b, condition);
  b->scope->kind = SCOPE_LOOP_TAIL;
}

static void close_scope(Builder *b, RawOperation terminator) {
  append_operation(b, terminator);
  b->scope->closed = true;
  b->scope = b->scope->outer;
}

void close_region(Builder *b) {
  if (b->scope->kind == SCOPE_LOOP) {
    misuse(b, "a LOOP has no loop_while");
    loop_while(b, const_bool(false));
  }
  const Scope *scope = b->scope;
  close_scope(b, (RawOperation){.name = "scf.yield"});
  if (scope->kind == SCOPE_THEN)
    b->scope->open_to_else = scope->owner;
  if (scope->kind == SCOPE_LOOP_TAIL) {
    MlirValue again = mlirOperationGetOperand(scope->owner, 0);
    close_scope(b, (RawOperation){.name = "scf.condition", .operands = &again, .operand_count = 1});
  }
}
