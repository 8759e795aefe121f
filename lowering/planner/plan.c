// Gives each role a schedule, from the description and the target alone.
#include "dialect/attn.h"
#include "dialect/context.h"
#include "lowering/passes.h"
#include "lowering/planner/planner.h"

static const char *unsupported(const Fields *fields) {
  if (fields->k_format.kind == FORMAT_FP8_MLA || fields->v_format.kind == FORMAT_FP8_MLA)
    return "no schedule reads the format fp8_mla";
  if (fields->topk && fields->dropout > 0)
    return "dropout draws its numbers for runs of neighbouring keys, which `select = topk` does not have";
  return NULL;
}

static const Planner *for_role(Planner *p, Arena *arena, Role role) {
  const char *kernel = arena_format(arena, "%s_%s", p->fields->name, role_name(role));
  p->thrift = chosen(p->choices, "thrift", kernel, (Allowed){0, MOST_THRIFT, 1}, 0);
  return p;
}

// Two loads of K and two of V for each lane keep memory busy in a prompt, and a decode's warps short.
static AppendPlan plan_append(const Planner *p) {
  enum { WARP_ELEMENTS = 512, MOST_HEADS = 16 };
  const Fields *fields = p->fields;
  int heads = 1;
  while (heads < MOST_HEADS && 2 * heads * int_max(fields->head_dim, fields->value_dim) <= WARP_ELEMENTS)
    heads *= 2;
  heads = chosen(p->choices, "append", "heads", (Allowed){1, MOST_HEADS, -1}, heads);
  return (AppendPlan){int_min(heads, fields->kv_heads),
                      chosen(p->choices, "append", "warps", (Allowed){1, 8, -1}, 4)};
}

static bool plan_operation(Planner *p, Arena *arena, MlirOperation operation) {
  MlirLocation location = mlirOperationGetLocation(operation);
  const char *reason = unsupported(p->fields);
  if (reason)
    return report_error(location, "cannot compile '%s': %s", p->fields->name, reason);
  Plan plan = {.line = plan_line(p)};
  if (p->fields->append)
    plan.append = plan_append(p);
  KernelPlan *prefill = &plan.kernels[ROLE_PREFILL];
  bool fits = plan_decode(for_role(p, arena, ROLE_DECODE), &plan.kernels[ROLE_DECODE]);
  if (fits && !p->fields->topk) {
    plan_draft(for_role(p, arena, ROLE_DRAFT), &plan.kernels[ROLE_DECODE], &plan.kernels[ROLE_DRAFT]);
    for_role(p, arena, ROLE_PREFILL);
    bool hopper = chosen(p->choices, "prefill", "hopper", FLAG, true) && suits_hopper(p);
    fits = hopper ? plan_hopper(p, prefill) : plan_streaming_prefill(p, prefill);
  }
  if (!fits)
    return report_error(location,
                        "cannot compile '%s': even its smallest tiles need more than the %d bytes of shared "
                        "memory that %s has",
                        p->fields->name, p->target->block_shared_bytes, p->target->name);
  plan_write(operation, &plan);
  return true;
}

bool pass_plan(Arena *arena, MlirModule module) {
  const Target *target = attn_module_target(module);
  int count;
  MlirOperation *operations = attn_module_operations(arena, module, &count);
  if (!target || !count)
    return target;
  Choices choices =
      choices_parse(arena, mlirOperationGetLocation(operations[0]), attn_module_choices(arena, module));
  bool ok = true;
  for (int i = 0; i < count; i++) {
    Fields fields = attn_fields(arena, operations[i]);
    if (fields.kind == OPERATION_ATTENTION)
      ok = plan_operation(&(Planner){&fields, target, hooks_facts(arena, operations[i]), &choices}, arena,
                          operations[i]) &&
           ok;
  }
  return ok && choices_finish(&choices);
}
