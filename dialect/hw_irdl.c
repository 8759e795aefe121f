#include "dialect/hw_irdl.h"

#include "dialect/context.h"
#include "dialect/hw.h"

#include <mlir-c/Dialect/IRDL.h>
#include <string.h>

// The letters of hw_ops.def.
static const char LETTERS[] = "pilfx";
enum { LETTER_P, LETTER_I, LETTER_L, LETTER_F, LETTER_X, LETTER_COUNT };

typedef struct {
  Arena arena;
  MlirContext context;
  MlirLocation location;
  MlirType constraint_type;
  MlirBlock block;
} Definition;

static MlirOperation append(Definition *d, RawOperation raw) {
  raw.location = d->location;
  raw.result_types = &d->constraint_type;
  MlirOperation operation = operation_create(&raw);
  mlirBlockAppendOwnedOperation(d->block, operation);
  return operation;
}

static MlirBlock append_symbol(Definition *d, const char *kind, const char *name) {
  MlirNamedAttribute symbol = named_attribute("sym_name", string_attribute(d->context, name));
  RawOperation raw = {.name = kind, .attributes = &symbol, .attribute_count = 1, .region_count = 1};
  return operation_add_block(append(d, raw), 0);
}

static MlirValue append_constraint(Definition *d, RawOperation raw) {
  raw.result_count = 1;
  return mlirOperationGetResult(append(d, raw), 0);
}

static MlirValue exactly(Definition *d, MlirType type) {
  MlirNamedAttribute expected = named_attribute("expected", mlirTypeAttrGet(type));
  return append_constraint(d,
                           (RawOperation){.name = "irdl.is", .attributes = &expected, .attribute_count = 1});
}

// `kind` is operands or results.
static void append_signature(Definition *d, const char *kind, const char *letters, const MlirValue *types) {
  enum { MOST = HW_MAX_FIXED_OPERANDS + 2 };
  MlirValue constraints[MOST];
  MlirAttribute names[MOST], variadicities[MOST];
  int count = 0;
  for (; letters[count] && letters[count] != '*'; count++) {
    constraints[count] = types[strchr(LETTERS, letters[count]) - LETTERS];
    names[count] = string_attribute(d->context, arena_format(&d->arena, "%s%d", kind, count));
    variadicities[count] =
        mlirIRDLVariadicityAttrGet(d->context, string_ref(letters[count + 1] == '*' ? "variadic" : "single"));
  }
  MlirNamedAttribute attributes[] = {
      named_attribute("names", mlirArrayAttrGet(d->context, count, names)),
      named_attribute("variadicity", mlirIRDLVariadicityArrayAttrGet(d->context, count, variadicities))};
  append(d, (RawOperation){.name = arena_format(&d->arena, "irdl.%s", kind),
                           .operands = constraints,
                           .operand_count = count,
                           .attributes = attributes,
                           .attribute_count = COUNT_OF(attributes)});
}

static void define_operation(Definition *d, const HwInfo *info) {
  MlirValue types[LETTER_COUNT];
  types[LETTER_P] = exactly(d, mlirIntegerTypeGet(d->context, 1));
  types[LETTER_I] = exactly(d, mlirIntegerTypeGet(d->context, 32));
  types[LETTER_L] = exactly(d, mlirIntegerTypeGet(d->context, 64));
  types[LETTER_F] = exactly(d, mlirF32TypeGet(d->context));
  MlirValue words[] = {types[LETTER_I], types[LETTER_F]};
  types[LETTER_X] =
      append_constraint(d, (RawOperation){.name = "irdl.any_of", .operands = words, .operand_count = 2});
  const char *guard = info->flags & HW_GUARDED ? "p" : "";
  append_signature(d, "operands", arena_format(&d->arena, "%s%s", guard, info->operands), types);
  append_signature(d, "results", info->results, types);
}

void hw_irdl_append(MlirModule definitions) {
  MlirContext context = mlirModuleGetContext(definitions);
  Definition d = {.context = context,
                  .location = mlirLocationUnknownGet(context),
                  .constraint_type = mlirTypeParseGet(context, string_ref("!irdl.attribute")),
                  .block = mlirModuleGetBody(definitions)};
  MlirBlock dialect = append_symbol(&d, "irdl.dialect", "hw");
  for (HwOp op = 0; op < HW_OP_COUNT; op++) {
    d.block = dialect;
    d.block = append_symbol(&d, "irdl.operation", hw_info(op)->name);
    define_operation(&d, hw_info(op));
  }
  arena_free(&d.arena);
}
