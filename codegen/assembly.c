#include "codegen/assembly.h"

#include "dialect/context.h"
#include "support/text.h"

#include <string.h>

// LLVM numbers the results first. The row's operands follow them, and the guard comes last.
typedef struct {
  MlirOperation operation;
  const Target *target;
  FILE *out;
  MlirValue *inputs;
  int result_count, fixed_count, operand_count;
  bool guarded;
} Expansion;

static void write_list(const Expansion *e, int first, int end) {
  (void)fputc('{', e->out);
  for (int i = first; i < end; i++)
    (void)fprintf(e->out, i == first ? "$%d" : ", $%d", i);
  (void)fputc('}', e->out);
}

// An address takes its constant term into the instruction, where it costs no register. Left to LLVM,
// the sum may become a bitwise or, which ptxas cannot take apart.
static void write_address(const Expansion *e, int index) {
  int64_t offset = 0;
  MlirValue base = ir_split_offset(e->inputs[index], &offset);
  (void)fprintf(e->out, "$%d", e->result_count + index);
  if (offset && offset == (int32_t)offset) {
    e->inputs[index] = base;
    (void)fprintf(e->out, "+%d", (int)offset);
  }
}

// Each takes the place of its sign in the row's PTX, and returns the place of its last character.

static const char *write_operand(const Expansion *e, const char *c) {
  if (c[1] == '*') {
    write_list(e, e->result_count + e->fixed_count, e->result_count + e->operand_count);
  } else if (c[1] == 'r' && c[2] >= '0' && c[2] <= '9') {
    (void)fprintf(e->out, "$%c", c[2]);
    c++;
  } else if (c[1] == 'r') {
    write_list(e, 0, e->result_count);
  } else if (c[-1] == '[' && c[2] == ']') {
    write_address(e, c[1] - '0');
  } else {
    (void)fprintf(e->out, "$%d", e->result_count + c[1] - '0');
  }
  return c + 1;
}

static const char *write_immediate(const Expansion *e, const char *c) {
  (void)fprintf(e->out, "%d", c[1] == 'r' ? e->result_count : hw_immediate(e->operation, c[1] - '0'));
  return c + 1;
}

static const char *write_choice(const Expansion *e, const char *c) {
  for (int bars = hw_immediate(e->operation, c[1] - '0') + 1; bars; bars--)
    c = strchr(c, '|') + 1;
  (void)fwrite(c, 1, strcspn(c, "|>"), e->out);
  return strchr(c, '>');
}

static const char *open_optional(const Expansion *e, const char *c) {
  int64_t constant = 0;
  bool absent = ir_integer_constant(e->inputs[c[1] - '0'], &constant) && !constant;
  return strchr(c, absent ? ')' : '|');
}

static void write_text(const Expansion *e, const char *ptx) {
  if (e->guarded) {
    for (int i = 0; i < e->result_count; i++)
      (void)fprintf(e->out, "mov.b32 $%d, 0; ", i);
    (void)fprintf(e->out, "@$%d ", e->result_count + e->operand_count);
  }
  for (const char *c = ptx; *c; c++)
    if (*c == '$')
      c = write_operand(e, c);
    else if (*c == '#')
      c = write_immediate(e, c);
    else if (*c == '<')
      c = write_choice(e, c);
    else if (*c == '^')
      (void)fputs(e->target->ptx_version >= 86 ? "cta" : "cluster", e->out);
    else if (*c == '(')
      c = open_optional(e, c);
    else if (*c != ')')
      (void)fputc(*c, e->out);
}

static char register_class(MlirValue value) {
  MlirType type = mlirValueGetType(value);
  if (mlirTypeIsAF32(type))
    return 'f';
  unsigned bits = mlirIntegerTypeGetWidth(type);
  if (bits == 1)
    return 'b';
  return bits == 32 ? 'r' : 'l';
}

// Each constraint is preceded by a comma. Guarded results are zeroed before the operands are read, so they
// may share no register with them.
static void write_constraints(const Expansion *e, unsigned flags) {
  for (int i = 0; i < e->result_count; i++)
    (void)fprintf(e->out, e->guarded ? ",=&%c" : ",=%c",
                  register_class(mlirOperationGetResult(e->operation, i)));
  for (int i = 0; i < e->operand_count + e->guarded; i++)
    if (flags & HW_TIED && i >= e->fixed_count)
      (void)fprintf(e->out, ",%d", i - e->fixed_count);
    else
      (void)fprintf(e->out, ",%c", register_class(e->inputs[i]));
  if (!(flags & HW_PURE))
    (void)fputs(",~{memory}", e->out);
}

Assembly assembly_of(Arena *arena, MlirOperation operation, HwOp op, const Target *target) {
  const HwInfo *info = hw_info(op);
  int guards = info->flags & HW_GUARDED ? 1 : 0;
  Expansion e = {.operation = operation,
                 .target = target,
                 .result_count = (int)mlirOperationGetNumResults(operation),
                 .fixed_count = hw_fixed_operands(op) - guards,
                 .operand_count = (int)mlirOperationGetNumOperands(operation) - guards};
  e.inputs = ARENA_NEW(arena, MlirValue, e.operand_count + guards);
  for (int i = 0; i < e.operand_count; i++)
    e.inputs[i] = mlirOperationGetOperand(operation, guards + i);
  if (guards) {
    int64_t truth = 0;
    e.inputs[e.operand_count] = mlirOperationGetOperand(operation, 0);
    e.guarded = !ir_integer_constant(e.inputs[e.operand_count], &truth) || !truth;
  }

  Text text, constraints;
  e.out = text_open(&text);
  write_text(&e, info->ptx);
  e.out = text_open(&constraints);
  write_constraints(&e, info->flags);
  return (Assembly){text_close(&text, arena), text_close(&constraints, arena) + 1, e.inputs,
                    e.operand_count + e.guarded};
}
