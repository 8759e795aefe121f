#include "codegen/launch_table.h"

#include "codegen/blob.h"
#include "codegen/table_arith.h"
#include "dialect/context.h"

#include <string.h>

// What an SSA value has become: a ValueId, or the index of a tensor map.
typedef struct Binding {
  struct Binding *older;
  MlirValue value;
  int id;
} Binding;

enum { BINDING_BUCKETS = 1021 };

typedef struct {
  Arena *arena;
  TableGraph graph;
  Blob blob;
  Binding *bindings[BINDING_BUCKETS];

  TableHeader header; // until the end, its spans only count the records below
  TableTensor tensors[TABLE_MAX_TENSORS];
  TableScalar scalars[TABLE_MAX_SCALARS];
  TableRule rules[TABLE_MAX_SLOTS];
  TableMap maps[TABLE_MAX_MAPS];
  TableStep steps[TABLE_MAX_STEPS];
  uint16_t *parameters[TABLE_MAX_STEPS];
  const char *functions[TABLE_MAX_STEPS];
  int function_count;
  ValueId sm_count, addresses[TABLE_BUFFER_COUNT];
  bool has_buffer[TABLE_BUFFER_COUNT];
} Flattener;

static Binding **bucket(Flattener *f, MlirValue value) {
  return &f->bindings[(uintptr_t)value.ptr % BINDING_BUCKETS];
}

static void bind_result(Flattener *f, MlirOperation operation, int index, int id) {
  MlirValue value = mlirOperationGetResult(operation, index);
  Binding *binding = ARENA_NEW(f->arena, Binding, 1);
  *binding = (Binding){*bucket(f, value), value, id};
  *bucket(f, value) = binding;
}

// The function is one block without arguments, so every operand is an earlier result.
static int operand_id(Flattener *f, MlirOperation operation, int index) {
  MlirValue value = mlirOperationGetOperand(operation, index);
  const Binding *binding = *bucket(f, value);
  while (binding && !mlirValueEqual(binding->value, value))
    binding = binding->older;
  return binding ? binding->id : 0;
}

static void use_operand(Flattener *f, MlirOperation operation, int index, Slot *place) {
  graph_use(&f->graph, operand_id(f, operation, index), place);
}

static void bind_all_results(Flattener *f, MlirOperation operation, Slot *first_slot) {
  int count = (int)mlirOperationGetNumResults(operation);
  ValueId first = graph_bound(&f->graph, count);
  for (int i = 0; i < count; i++)
    bind_result(f, operation, i, first + i);
  graph_use(&f->graph, first, first_slot);
}

static bool has_room(MlirOperation operation, uint32_t used, uint32_t most, const char *what) {
  return used < most ||
         report_error(mlirOperationGetLocation(operation), "a launch table holds at most %u %s", most, what);
}

static bool add_tensor(Flattener *f, MlirOperation operation) {
  if (!has_room(operation, f->header.tensors.count, TABLE_MAX_TENSORS, "tensors"))
    return false;
  TableTensor *tensor = &f->tensors[f->header.tensors.count++];
  *tensor = (TableTensor){.name = blob_add_text(&f->blob, get_string(operation, "name")),
                          .dtype = (uint16_t)get_integer(operation, "dtype", 0),
                          .rank = (uint8_t)((mlirOperationGetNumResults(operation) - TENSOR_AXES) / 2),
                          .min_rank = (uint8_t)get_integer(operation, "min_rank", 0),
                          .flags = (uint8_t)get_integer(operation, "flags", 0),
                          .alignment = (uint8_t)get_integer(operation, "alignment", 0)};
  for (const TableTensor *earlier = f->tensors; earlier < tensor; earlier++)
    if (earlier->name.offset == tensor->name.offset)
      return report_error(mlirOperationGetLocation(operation), "two tensors are named `%s`",
                          get_string(operation, "name"));
  bind_all_results(f, operation, &tensor->first);
  return true;
}

static bool add_scalar(Flattener *f, MlirOperation operation) {
  if (!has_room(operation, f->header.scalars.count, TABLE_MAX_SCALARS, "scalars"))
    return false;
  TableScalar *scalar = &f->scalars[f->header.scalars.count++];
  scalar->name = blob_add_text(&f->blob, get_string(operation, "name"));
  scalar->is_real = mlirTypeIsAF32(mlirValueGetType(mlirOperationGetResult(operation, SCALAR_VALUE)));
  bind_all_results(f, operation, &scalar->first);
  return true;
}

static bool add_sm_count(Flattener *f, MlirOperation operation) {
  bind_result(f, operation, 0, f->sm_count);
  return true;
}

static bool add_rule(Flattener *f, MlirOperation operation) {
  if (!has_room(operation, f->header.rules.count, TABLE_MAX_SLOTS, "rules"))
    return false;
  TableRule *rule = &f->rules[f->header.rules.count++];
  rule->message = blob_add_text(&f->blob, get_string(operation, "message"));
  use_operand(f, operation, 0, &rule->condition);
  for (int i = 0; i < TABLE_RULE_VALUES && 1 + i < mlirOperationGetNumOperands(operation); i++)
    use_operand(f, operation, 1 + i, &rule->values[i]);
  return true;
}

// A buffer that is never stated has slot 0, the constant 0, for its size.
static bool add_buffer(Flattener *f, MlirOperation operation) {
  int buffer = get_integer(operation, "buffer", 0) ? TABLE_WORKSPACE : TABLE_WORK_LIST;
  if (f->has_buffer[buffer])
    return report_error(mlirOperationGetLocation(operation), "a buffer's size is stated twice");
  f->has_buffer[buffer] = true;
  use_operand(f, operation, 0, &f->header.buffers[buffer].bytes);
  bind_result(f, operation, 0, f->addresses[buffer]);
  return true;
}

static bool add_map(Flattener *f, MlirOperation operation) {
  if (!has_room(operation, f->header.maps.count, TABLE_MAX_MAPS, "tensor maps"))
    return false;
  bind_result(f, operation, 0, (int)f->header.maps.count);
  TableMap *map = &f->maps[f->header.maps.count++];
  MlirAttribute box = get_attribute(operation, "box");
  *map = (TableMap){.rank = (uint16_t)int_min((int)mlirDenseArrayGetNumElements(box), TABLE_MAP_RANK),
                    .element_bytes = (uint16_t)get_integer(operation, "element_bytes", 0),
                    .swizzle_bytes = (uint16_t)get_integer(operation, "swizzle_bytes", 0),
                    .l2_promotion_bytes = (uint16_t)get_integer(operation, "l2_promotion_bytes", 0)};
  use_operand(f, operation, 0, &map->base);
  for (int axis = 0; axis < map->rank; axis++) {
    use_operand(f, operation, 1 + 2 * axis, &map->extent[axis]);
    use_operand(f, operation, 2 + 2 * axis, &map->stride[axis]);
    map->box[axis] = (uint16_t)mlirDenseI32ArrayGetElement(box, axis);
  }
  return true;
}

static bool add_parameter(Flattener *f, MlirOperation operation) {
  bind_result(f, operation, 0, operand_id(f, operation, 0));
  return true;
}

static uint16_t function_index(Flattener *f, MlirStringRef name) {
  int index = 0;
  while (index < f->function_count && !string_is(name, f->functions[index]))
    index++;
  if (index == f->function_count)
    f->functions[f->function_count++] = arena_format(f->arena, "%.*s", (int)name.length, name.data);
  return (uint16_t)index;
}

static bool is_tensor_map(MlirValue value) {
  return mlirValueIsAOpResult(value) && operation_is(mlirOpResultGetOwner(value), "launch.tensor_map");
}

static bool add_step(Flattener *f, MlirOperation operation) {
  uint32_t count = (uint32_t)mlirOperationGetNumOperands(operation) - 2;
  if (!has_room(operation, f->header.steps.count, TABLE_MAX_STEPS, "steps") ||
      (count && !has_room(operation, count - 1, TABLE_MAX_PARAMETERS, "parameters for a step")))
    return false;
  uint16_t *parameters = f->parameters[f->header.steps.count] = ARENA_NEW(f->arena, uint16_t, count);
  TableStep *step = &f->steps[f->header.steps.count++];
  *step = (TableStep){
      .parameters.count = count,
      .shared_bytes = (uint32_t)get_integer(operation, "shared_bytes", 0),
      .function = function_index(f, mlirSymbolRefAttrGetRootReference(get_attribute(operation, "kernel"))),
      .phase = (uint8_t)get_integer(operation, "phase", 0),
      .dependent = (uint8_t)get_integer(operation, "dependent", 0)};
  use_operand(f, operation, 0, &step->condition);
  use_operand(f, operation, 1, &step->blocks);
  for (int i = 0; i < (int)count; i++)
    if (is_tensor_map(mlirOperationGetOperand(operation, 2 + i)))
      parameters[i] = (uint16_t)(PARAMETER_MAP + operand_id(f, operation, 2 + i));
    else
      use_operand(f, operation, 2 + i, &parameters[i]);
  return true;
}

static bool add_arithmetic(Flattener *f, MlirOperation operation) {
  ValueId operands[3] = {0};
  for (int i = 0; i < COUNT_OF(operands) && i < mlirOperationGetNumOperands(operation); i++)
    operands[i] = operand_id(f, operation, i);
  ValueId result = flatten_arithmetic(&f->graph, operation, operands);
  if (result == NO_VALUE)
    return report_error(
        mlirOperationGetLocation(operation),
        "a launch table cannot compute this `%s`: it has straight-line arithmetic on i1, i32, i64 "
        "and f32",
        operation_name(operation));
  bind_result(f, operation, 0, result);
  return true;
}

static bool add_operation(Flattener *f, MlirOperation operation) {
  static const struct {
    const char *name;
    bool (*add)(Flattener *, MlirOperation);
  } adders[] = {{"launch.tensor", add_tensor},       {"launch.scalar", add_scalar},
                {"launch.sm_count", add_sm_count},   {"launch.require", add_rule},
                {"launch.buffer", add_buffer},       {"launch.tensor_map", add_map},
                {"launch.parameter", add_parameter}, {"launch.step", add_step}};
  for (int i = 0; i < COUNT_OF(adders); i++)
    if (operation_is(operation, adders[i].name))
      return adders[i].add(f, operation);
  return operation_is(operation, "func.return") || add_arithmetic(f, operation);
}

static void write_records(Flattener *f, const GraphLayout *layout) {
  TableHeader *header = &f->header;
  for (uint32_t i = 0; i < header->steps.count; i++)
    f->steps[i].parameters = BLOB_ADD(&f->blob, f->parameters[i], f->steps[i].parameters.count);
  header->bound_count = (Slot)layout->bound_count;
  header->constants = BLOB_ADD(&f->blob, layout->constants, layout->constant_count);
  header->tensors = BLOB_ADD(&f->blob, &f->tensors[0], header->tensors.count);
  header->scalars = BLOB_ADD(&f->blob, &f->scalars[0], header->scalars.count);
  header->nodes = BLOB_ADD(&f->blob, layout->nodes, layout->node_count);
  header->rules = BLOB_ADD(&f->blob, &f->rules[0], header->rules.count);
  header->maps = BLOB_ADD(&f->blob, &f->maps[0], header->maps.count);
  header->steps = BLOB_ADD(&f->blob, &f->steps[0], header->steps.count);
  memcpy(f->blob.bytes, header, sizeof *header);
}

bool launch_table_build(Arena *arena, MlirOperation host, LaunchTable *table) {
  Flattener *f = ARENA_NEW(arena, Flattener, 1);
  f->arena = arena;
  f->graph = graph_open(arena);
  f->blob = blob_open(arena, sizeof(TableHeader));
  f->sm_count = graph_bound(&f->graph, 1);
  graph_use(&f->graph, f->sm_count, &f->header.sm_count);
  for (int i = 0; i < TABLE_BUFFER_COUNT; i++) {
    f->addresses[i] = graph_bound(&f->graph, 1);
    graph_use(&f->graph, f->addresses[i], &f->header.buffers[i].address);
  }
  if (mlirBlockGetNumArguments(operation_body(host)))
    return report_error(mlirOperationGetLocation(host), "a host function takes no arguments");
  FOR_EACH_OPERATION (operation, operation_body(host))
    if (!add_operation(f, operation))
      return false;

  GraphLayout layout = graph_lay_out(&f->graph);
  int slots = layout.constant_count + layout.bound_count + layout.node_count;
  if (!has_room(host, (uint32_t)slots - 1, TABLE_MAX_SLOTS, "values"))
    return false;
  write_records(f, &layout);
  *table = (LaunchTable){f->blob.bytes, f->blob.size, f->functions, f->function_count};
  return true;
}
