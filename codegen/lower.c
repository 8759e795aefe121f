#include "codegen/lower.h"

#include "codegen/assembly.h"
#include "codegen/llvm_module.h"
#include "dialect/context.h"

#include <mlir-c/Dialect/Func.h>
#include <mlir-c/Dialect/LLVM.h>
#include <string.h>

#define SHARED_SYMBOL "attnc$shared"
enum { SHARED_ADDRESS_SPACE = 3, SHARED_ALIGNMENT = 1024, MAX_THREADS = 1024 };

typedef struct {
  Arena *arena;
  MlirContext context;
  const Target *target;
  bool uses_shared, failed;
} Lowering;

static MlirOperation insert_before(MlirOperation next, RawOperation raw) {
  raw.location = mlirOperationGetLocation(next);
  MlirOperation operation = operation_create(&raw);
  mlirBlockInsertOwnedOperationBefore(mlirOperationGetBlock(next), next, operation);
  return operation;
}

// Has `raw` compute one result of `old` in its place.
static void replace_result(MlirOperation old, int index, RawOperation raw) {
  MlirValue result = mlirOperationGetResult(old, index);
  MlirType type = mlirValueGetType(result);
  raw.result_types = &type;
  raw.result_count = 1;
  mlirValueReplaceAllUsesOfWith(result, mlirOperationGetResult(insert_before(old, raw), 0));
}

static void lower_shared_base(Lowering *l, MlirOperation operation) {
  MlirType pointer = mlirLLVMPointerTypeGet(l->context, SHARED_ADDRESS_SPACE);
  MlirNamedAttribute symbol =
      named_attribute("global_name", mlirFlatSymbolRefAttrGet(l->context, string_ref(SHARED_SYMBOL)));
  RawOperation raw = {.name = "llvm.mlir.addressof",
                      .result_types = &pointer,
                      .result_count = 1,
                      .attributes = &symbol,
                      .attribute_count = 1};
  MlirValue address = mlirOperationGetResult(insert_before(operation, raw), 0);
  replace_result(operation, 0,
                 (RawOperation){.name = "llvm.ptrtoint", .operands = &address, .operand_count = 1});
  l->uses_shared = true;
}

static void lower_to_assembly(Lowering *l, MlirOperation operation, HwOp op) {
  Assembly assembly = assembly_of(l->arena, operation, op, l->target);
  MlirNamedAttribute attributes[] = {
      named_attribute("asm_string", string_attribute(l->context, assembly.text)),
      named_attribute("constraints", string_attribute(l->context, assembly.constraints)),
      named_attribute("has_side_effects", mlirUnitAttrGet(l->context))};
  RawOperation raw = {.name = "llvm.inline_asm",
                      .operands = assembly.inputs,
                      .operand_count = assembly.input_count,
                      .attributes = attributes,
                      .attribute_count = hw_info(op)->flags & HW_PURE ? 2 : 3};
  int count = (int)mlirOperationGetNumResults(operation);
  if (count == 0)
    insert_before(operation, raw);
  else if (count == 1)
    replace_result(operation, 0, raw);
  if (count < 2)
    return;

  MlirType *types = ARENA_NEW(l->arena, MlirType, count);
  for (int i = 0; i < count; i++)
    types[i] = mlirValueGetType(mlirOperationGetResult(operation, i));
  MlirType tuple_type = mlirLLVMStructTypeLiteralGet(l->context, count, types, false);
  raw.result_types = &tuple_type;
  raw.result_count = 1;
  MlirValue tuple = mlirOperationGetResult(insert_before(operation, raw), 0);
  for (int64_t i = 0; i < count; i++) {
    MlirNamedAttribute position = named_attribute("position", mlirDenseI64ArrayGet(l->context, 1, &i));
    replace_result(operation, (int)i,
                   (RawOperation){.name = "llvm.extractvalue",
                                  .operands = &tuple,
                                  .operand_count = 1,
                                  .attributes = &position,
                                  .attribute_count = 1});
  }
}

static MlirWalkResult lower_operation(MlirOperation operation, void *lowering) {
  Lowering *l = lowering;
  HwOp op = hw_op_of(operation);
  if (op == HW_OP_COUNT)
    return MlirWalkResultAdvance;
  const HwInfo *info = hw_info(op);
  if (l->target->sm < info->first_sm || (info->flags & HW_HOPPER && !l->target->has_wgmma))
    l->failed =
        !report_error(mlirOperationGetLocation(operation), "%s has no hw.%s", l->target->name, info->name);
  if (l->failed || !hw_verify(operation)) {
    l->failed = true;
    return MlirWalkResultInterrupt;
  }

  if (op == HW_THREAD_ID)
    replace_result(operation, 0, (RawOperation){.name = "nvvm.read.ptx.sreg.tid.x"});
  else if (op == HW_BLOCK_ID)
    replace_result(operation, 0, (RawOperation){.name = "nvvm.read.ptx.sreg.ctaid.x"});
  else if (info->flags & HW_SHARED_SYMBOL)
    lower_shared_base(l, operation);
  else
    lower_to_assembly(l, operation, op);
  mlirOperationDestroy(operation);
  return MlirWalkResultAdvance;
}

// LLVM ends the process on a symbol that PTX cannot spell.
static bool is_ptx_name(const char *name) {
  const char *allowed = "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  return name[strspn(name, allowed)] == '\0' && name[0] > '9';
}

static bool mark_kernel(Lowering *l, MlirOperation kernel) {
  const char *name = get_string(kernel, "sym_name");
  int64_t threads = get_integer(kernel, "hw.threads", 0),
          min_blocks = get_integer(kernel, "hw.min_blocks", 0);
  if (!is_ptx_name(name))
    return report_error(mlirOperationGetLocation(kernel), "PTX cannot name a kernel '%s'", name);
  if (threads < 1 || threads > MAX_THREADS)
    return report_error(mlirOperationGetLocation(kernel), "a kernel's hw.threads must be from 1 to %d",
                        MAX_THREADS);
  set_attribute(kernel, "nvvm.maxntid", mlirDenseI32ArrayGet(l->context, 1, &(int32_t){(int32_t)threads}));
  if (min_blocks > 0)
    set_attribute(kernel, "nvvm.minctasm", integer_attribute(l->context, 32, min_blocks));
  mlirOperationRemoveAttributeByName(kernel, string_ref("hw.threads"));
  mlirOperationRemoveAttributeByName(kernel, string_ref("hw.min_blocks"));

  // The copy engine reads a tensor map where the launch put it, so taking its address must not copy it.
  MlirBlock body = operation_body(kernel);
  for (intptr_t i = 0; !mlirBlockIsNull(body) && i < mlirBlockGetNumArguments(body); i++)
    if (mlirTypeIsALLVMPointerType(mlirValueGetType(mlirBlockGetArgument(body, i))))
      mlirFuncSetArgAttr(kernel, i, string_ref("nvvm.grid_constant"), mlirUnitAttrGet(l->context));
  return true;
}

static void declare_shared_memory(Lowering *l, MlirModule module) {
  MlirNamedAttribute attributes[] = {
      named_attribute("sym_name", string_attribute(l->context, SHARED_SYMBOL)),
      named_attribute("global_type",
                      mlirTypeAttrGet(mlirLLVMArrayTypeGet(mlirIntegerTypeGet(l->context, 8), 0))),
      named_attribute("linkage", mlirLLVMLinkageAttrGet(l->context, MlirLLVMLinkageExternal)),
      named_attribute("addr_space", integer_attribute(l->context, 32, SHARED_ADDRESS_SPACE)),
      named_attribute("alignment", integer_attribute(l->context, 64, SHARED_ALIGNMENT))};
  insert_before(mlirBlockGetFirstOperation(mlirModuleGetBody(module)),
                (RawOperation){.name = "llvm.mlir.global",
                               .attributes = attributes,
                               .attribute_count = COUNT_OF(attributes),
                               .region_count = 1});
}

bool pass_lower(Arena *arena, MlirModule module, const Target *target) {
  Lowering l = {.arena = arena, .context = mlirModuleGetContext(module), .target = target};
  FOR_EACH_OPERATION (kernel, mlirModuleGetBody(module)) {
    if (!hw_is_kernel(kernel))
      continue;
    if (!mark_kernel(&l, kernel))
      return false;
    mlirOperationWalk(kernel, lower_operation, &l, MlirWalkPostOrder);
    if (l.failed)
      return false;
  }
  if (l.uses_shared)
    declare_shared_memory(&l, module);
  if (!convert_to_llvm_dialect(module))
    return false;
  // Only an llvm.func may carry NVVM's mark.
  FOR_EACH_OPERATION (function, mlirModuleGetBody(module))
    if (mlirOperationRemoveAttributeByName(function, string_ref("hw.kernel")))
      set_attribute(function, "nvvm.kernel", mlirUnitAttrGet(l.context));
  return true;
}
