// `input NAME: TYPE[DIMS]`.
#include "frontend/block.h"

#include <string.h>

// An input is passed under its name, beside these.
static const char *const call_arguments[] = {
    "q",         "k",          "v",         "out",        "lse",    "q_offsets", "kv_lens",
    "kv_starts", "page_table", "k_scale",   "v_scale",    "sinks",  "indices",   "k_new",
    "v_new",     "slots",      "positions", "rope_freqs", "q_base", "kv_base",   "rng",
    "part_out",  "part_lse",   "max_q_len", "max_kv_len", "splits",
};

static const struct {
  const char *name;
  int64_t dim;
} open_dimensions[] = {{"_", DIM_ANY}, {"batch", DIM_BATCH}, {"tokens", DIM_TOKENS}};

static int64_t open_dimension(const char *name) {
  for (int i = 0; i < COUNT_OF(open_dimensions); i++)
    if (!strcmp(name, open_dimensions[i].name))
      return open_dimensions[i].dim;
  return 0;
}

static const char *earlier_meaning(const Reader *reader, const char *name) {
  for (int i = 0; i < COUNT_OF(call_arguments); i++)
    if (!strcmp(name, call_arguments[i]))
      return "an argument of every call";
  for (int i = 0; i < reader->scope.fields->input_count; i++)
    if (!strcmp(name, reader->scope.fields->inputs[i].name))
      return "an input";
  return open_dimension(name) ? "a dimension" : builtin_meaning(&reader->scope, name);
}

void declare_inputs(Reader *reader) {
  Fields *fields = &reader->description->fields;
  for (const Statement *statement = reader->block->statements; statement; statement = statement->next) {
    if (!statement->is_input)
      continue;
    if (fields->input_count == MAX_INPUTS) {
      error_at(reader->scope.errors, statement->place, "a block may have at most %d inputs", MAX_INPUTS);
      return;
    }
    const char *meaning = earlier_meaning(reader, statement->name);
    if (meaning)
      error_at(reader->scope.errors, statement->place,
               "'%s' is already the name of %s; give this input another", statement->name, meaning);
    reader->input_types[fields->input_count] = statement->value;
    fields->inputs[fields->input_count++] = (Input){.name = statement->name, .rank = -1};
  }
}

static int64_t read_dimension(Reader *reader, const Node *node) {
  if (node->kind == NODE_NAME && open_dimension(node->name))
    return open_dimension(node->name);
  if (node->kind == NODE_NAME && !is_numeric_field(&reader->scope, node->name)) {
    error_at(reader->scope.errors, node->place,
             "a dimension must be a constant, a numeric field, batch, tokens or _, not '%s'", node->name);
    return 0;
  }
  int extent = 0;
  return reader_integer(reader, node, "a dimension", 1, INT32_MAX, &extent) ? extent : 0;
}

static void read_input_shape(Reader *reader, const Node *type, Input *input) {
  Node element = *type;
  if (type->kind == NODE_INDEX)
    element = (Node){.kind = NODE_NAME, .place = type->place, .start = type->start, .name = type->name};
  int dtype = reader_dtype(reader, &element, "an input's type", DTYPE_BOOL);
  if (dtype < 0)
    return;
  if (type->child_count > MAX_INPUT_RANK) {
    error_at(reader->scope.errors, type->place, "an input may have at most %d dimensions", MAX_INPUT_RANK);
    return;
  }
  input->dtype = (Dtype)dtype;
  input->rank = 0;
  for (const Node *dimension = type->children; dimension; dimension = dimension->next)
    input->dims[input->rank++] = read_dimension(reader, dimension);
}

void read_input_shapes(Reader *reader) {
  Fields *fields = &reader->description->fields;
  for (int i = 0; i < fields->input_count; i++)
    if (reader->input_types[i])
      read_input_shape(reader, reader->input_types[i], &fields->inputs[i]);
}
