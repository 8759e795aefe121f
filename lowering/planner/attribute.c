// The plan in the IR: `plan = {decode = {...}, ..., line = {...}}`, without the fields that are 0.
#include "dialect/context.h"
#include "lowering/plan.h"

typedef struct {
  const char *name;
  size_t offset;
} PlanField;

#define KERNEL(field) {#field, offsetof(KernelPlan, field)}
#define LINE(field) {#field, offsetof(LinePlan, field)}
static const PlanField kernel_fields[] = {
    KERNEL(rows),        KERNEL(keys),           KERNEL(key_step),         KERNEL(stages),
    KERNEL(threads),     KERNEL(blocks_per_sm),  KERNEL(shared_bytes),     KERNEL(merges_apart),
    KERNEL(summaries),   KERNEL(warp_rows),      KERNEL(team_warps),       KERNEL(teams),
    KERNEL(gang),        KERNEL(shared_queries), KERNEL(consumers),        KERNEL(query_stages),
    KERNEL(box_rows),    KERNEL(ping_pong),      KERNEL(overlaps_softmax), KERNEL(producer_registers),
    KERNEL(resident),    KERNEL(prefetches),     KERNEL(input_stages),     KERNEL(input_bytes),
    KERNEL(single_tile), KERNEL(least_piece)};
static const PlanField line_fields[] = {
    LINE(item_steps), LINE(least_share), LINE(least_piece), LINE(steps_per_gang), LINE(most_splits),
    LINE(even_slack), LINE(gang_part),   LINE(whole_keys),  LINE(sm_bytes),       LINE(sm_flops)};
static const PlanField prepare_fields[] = {{"threads", offsetof(PreparePlan, threads)}};
static const PlanField append_fields[] = {{"heads", offsetof(AppendPlan, heads)},
                                          {"warps", offsetof(AppendPlan, warps)}};
static const PlanField merge_fields[] = {{"chunks", offsetof(Plan, merge_chunks)}};
_Static_assert(sizeof(KernelPlan) == sizeof(int) * (COUNT_OF(kernel_fields) + 1),
               "every field but `schedule` has a row");

static const char *const schedule_names[] = {
    [SCHEDULE_STREAMING] = "streaming", [SCHEDULE_HOPPER] = "hopper", [SCHEDULE_LATENT] = "latent"};

const char *role_name(Role role) {
  static const char *const names[ROLE_COUNT] = {"decode", "draft", "prefill"};
  return names[role];
}

static MlirAttribute write_fields(MlirContext context, const void *plan, const PlanField *fields, int count,
                                  int schedule) {
  MlirNamedAttribute entries[COUNT_OF(kernel_fields) + 1];
  int used = 0;
  if (schedule)
    entries[used++] = named_attribute("schedule", string_attribute(context, schedule_names[schedule]));
  for (int i = 0; i < count; i++) {
    int value = *(const int *)((const char *)plan + fields[i].offset);
    if (value)
      entries[used++] = named_attribute(fields[i].name, integer_attribute(context, 64, value));
  }
  return mlirDictionaryAttrGet(context, used, entries);
}

void plan_write(MlirOperation operation, const Plan *plan) {
  MlirContext context = mlirOperationGetContext(operation);
  MlirNamedAttribute entries[ROLE_COUNT + 4];
  int used = 0;
  entries[used++] = named_attribute(
      "merge", write_fields(context, plan, merge_fields, COUNT_OF(merge_fields), SCHEDULE_NONE));
  entries[used++] = named_attribute("prepare", write_fields(context, &plan->prepare, prepare_fields,
                                                            COUNT_OF(prepare_fields), SCHEDULE_NONE));
  if (plan->append.heads)
    entries[used++] = named_attribute("append", write_fields(context, &plan->append, append_fields,
                                                             COUNT_OF(append_fields), SCHEDULE_NONE));
  entries[used++] = named_attribute(
      "line", write_fields(context, &plan->line, line_fields, COUNT_OF(line_fields), SCHEDULE_NONE));
  for (Role role = 0; role < ROLE_COUNT; role++) {
    const KernelPlan *kernel = &plan->kernels[role];
    if (kernel->schedule)
      entries[used++] =
          named_attribute(role_name(role), write_fields(context, kernel, kernel_fields,
                                                        COUNT_OF(kernel_fields), kernel->schedule));
  }
  set_attribute(operation, "plan", mlirDictionaryAttrGet(context, used, entries));
}

static MlirAttribute entry_of(MlirAttribute dictionary, const char *name) {
  if (mlirAttributeIsNull(dictionary) || !mlirAttributeIsADictionary(dictionary))
    return mlirAttributeGetNull();
  return mlirDictionaryAttrGetElementByName(dictionary, string_ref(name));
}

static void read_fields(MlirAttribute dictionary, void *plan, const PlanField *fields, int count) {
  for (int i = 0; i < count; i++) {
    MlirAttribute entry = entry_of(dictionary, fields[i].name);
    if (!mlirAttributeIsNull(entry) && mlirAttributeIsAInteger(entry))
      *(int *)((char *)plan + fields[i].offset) = (int)mlirIntegerAttrGetValueInt(entry);
  }
}

bool plan_read(MlirOperation operation, Plan *plan) {
  MlirAttribute whole = get_attribute(operation, "plan");
  *plan = (Plan){0};
  read_fields(entry_of(whole, "merge"), plan, merge_fields, COUNT_OF(merge_fields));
  read_fields(entry_of(whole, "append"), &plan->append, append_fields, COUNT_OF(append_fields));
  read_fields(entry_of(whole, "prepare"), &plan->prepare, prepare_fields, COUNT_OF(prepare_fields));
  read_fields(entry_of(whole, "line"), &plan->line, line_fields, COUNT_OF(line_fields));
  for (Role role = 0; role < ROLE_COUNT; role++) {
    MlirAttribute kernel = entry_of(whole, role_name(role)), name = entry_of(kernel, "schedule");
    read_fields(kernel, &plan->kernels[role], kernel_fields, COUNT_OF(kernel_fields));
    for (int schedule = 1; schedule < COUNT_OF(schedule_names); schedule++)
      if (!mlirAttributeIsNull(name) && mlirAttributeIsAString(name) &&
          string_is(mlirStringAttrGetValue(name), schedule_names[schedule]))
        plan->kernels[role].schedule = schedule;
  }
  return plan->kernels[ROLE_DECODE].schedule || plan->kernels[ROLE_PREFILL].schedule ||
         report_error(mlirOperationGetLocation(operation), "the operation has no plan");
}
