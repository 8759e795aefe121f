// A description's fields as the attributes of attn.operation.
#include "dialect/attn.h"

#include <limits.h>
#include <math.h>

typedef enum { FIELD_INTEGER, FIELD_CHOICE, FIELD_FLAG, FIELD_REAL } FieldKind;

typedef struct {
  const char *name;
  size_t offset;
  FieldKind kind;
  int least, most;
  const char *(*spell)(int choice);
  bool required; // any other field is left out where it is `least`
} FieldRow;

static const char *spell_dtype(int choice) { return dtype_name((Dtype)choice); }
static const char *spell_format(int choice) { return format_name((FormatKind)choice); }
static const char *spell_kind(int choice) { return (const char *[]){"attention", "merge"}[choice]; }
static const char *spell_scaling(int choice) { return (const char *[]){"token", "head", "tensor"}[choice]; }
static const char *spell_rope(int choice) { return (const char *[]){"none", "half", "interleaved"}[choice]; }

#define FIELD(member, ...) {#member, offsetof(Fields, member), __VA_ARGS__}

static const FieldRow field_rows[] = {
    FIELD(kind, FIELD_CHOICE, 0, OPERATION_MERGE, spell_kind, false),
    FIELD(heads, FIELD_INTEGER, 1, INT_MAX, .required = true),
    FIELD(kv_heads, FIELD_INTEGER, 1, INT_MAX, .required = true),
    FIELD(head_dim, FIELD_INTEGER, 8, 576, .required = true),
    FIELD(value_dim, FIELD_INTEGER, 8, 512, .required = true),
    FIELD(dtype, FIELD_CHOICE, DTYPE_F16, DTYPE_F32, spell_dtype, true),
    FIELD(out_dtype, FIELD_CHOICE, DTYPE_F16, DTYPE_F32, spell_dtype, true),
    FIELD(scale, FIELD_REAL, .required = true),
    FIELD(page_size, FIELD_INTEGER, .most = INT_MAX),
    {"k_format", offsetof(Fields, k_format.kind), FIELD_CHOICE, 0, FORMAT_COUNT - 1, spell_format, true},
    {"v_format", offsetof(Fields, v_format.kind), FIELD_CHOICE, 0, FORMAT_COUNT - 1, spell_format, true},
    {"k_groups", offsetof(Fields, k_format.groups), FIELD_INTEGER, .most = 576},
    {"v_groups", offsetof(Fields, v_format.groups), FIELD_INTEGER, .most = 512},
    FIELD(kv_scaling, FIELD_CHOICE, 0, SCALING_TENSOR, spell_scaling, false),
    FIELD(scale_dtype, FIELD_CHOICE, DTYPE_F16, DTYPE_F32, spell_dtype, true),
    FIELD(sinks, .kind = FIELD_FLAG),
    FIELD(value_in_key, .kind = FIELD_FLAG),
    FIELD(value_offset, FIELD_INTEGER, .most = 576),
    FIELD(topk, .kind = FIELD_FLAG),
    FIELD(append, .kind = FIELD_FLAG),
    FIELD(batch_invariant, .kind = FIELD_FLAG),
    FIELD(rope, FIELD_CHOICE, 0, ROPE_INTERLEAVED, spell_rope, false),
    FIELD(rope_dim, FIELD_INTEGER, .most = 576),
    FIELD(rope_base, .kind = FIELD_REAL),
    FIELD(dropout, .kind = FIELD_REAL),
};

// Of dimensions DIM_ANY, DIM_BATCH and DIM_TOKENS, which count down from -1.
static const char *spell_dimension(int choice) { return (const char *[]){"_", "batch", "tokens"}[choice]; }

// Writing

// Null for a field that is left out.
static MlirAttribute field_attribute(MlirContext context, const FieldRow *row, const void *member) {
  if (row->kind == FIELD_FLAG)
    return *(const bool *)member ? mlirUnitAttrGet(context) : mlirAttributeGetNull();
  if (row->kind == FIELD_REAL) {
    double real = *(const double *)member;
    return row->required || real != 0 ? mlirFloatAttrDoubleGet(context, mlirF64TypeGet(context), real)
                                      : mlirAttributeGetNull();
  }
  int integer = *(const int *)member;
  if (!row->required && integer == row->least)
    return mlirAttributeGetNull();
  return row->spell ? string_attribute(context, row->spell(integer))
                    : integer_attribute(context, 64, integer);
}

static MlirAttribute input_attribute(MlirContext context, const Input *input) {
  MlirAttribute dims[MAX_INPUT_RANK];
  for (int i = 0; i < input->rank; i++)
    dims[i] = input->dims[i] < 0 ? string_attribute(context, spell_dimension((int)(-1 - input->dims[i])))
                                 : integer_attribute(context, 64, input->dims[i]);
  MlirNamedAttribute entries[] = {
      named_attribute("name", string_attribute(context, input->name)),
      named_attribute("dtype", string_attribute(context, dtype_name(input->dtype))),
      named_attribute("dims", mlirArrayAttrGet(context, input->rank, dims))};
  return mlirDictionaryAttrGet(context, COUNT_OF(entries), entries);
}

void attn_write_fields(MlirOperation operation, const Fields *fields) {
  MlirContext context = mlirOperationGetContext(operation);
  set_attribute(operation, "name", string_attribute(context, fields->name));
  for (const FieldRow *row = field_rows; row < field_rows + COUNT_OF(field_rows); row++) {
    MlirAttribute attribute = field_attribute(context, row, (const char *)fields + row->offset);
    if (!mlirAttributeIsNull(attribute))
      set_attribute(operation, row->name, attribute);
  }
  MlirAttribute inputs[MAX_INPUTS];
  for (int i = 0; i < fields->input_count; i++)
    inputs[i] = input_attribute(context, &fields->inputs[i]);
  if (fields->input_count)
    set_attribute(operation, "inputs", mlirArrayAttrGet(context, fields->input_count, inputs));
}

// Reading

// Empty for anything but a string.
static MlirStringRef read_text(MlirAttribute attribute) {
  bool is_text = !mlirAttributeIsNull(attribute) && mlirAttributeIsAString(attribute);
  return is_text ? mlirStringAttrGetValue(attribute) : string_ref("");
}

static const char *text_of(Arena *arena, MlirAttribute attribute) {
  MlirStringRef text = read_text(attribute);
  return arena_format(arena, "%.*s", (int)text.length, text.data);
}

// -1 if it is none of them.
static int read_choice(MlirAttribute attribute, const char *(*spell)(int), int least, int most) {
  for (int choice = least; choice <= most; choice++)
    if (string_is(read_text(attribute), spell(choice)))
      return choice;
  return -1;
}

// -1 for anything but an i64.
static int64_t read_integer(MlirAttribute attribute) {
  MlirType i64 = mlirIntegerTypeGet(mlirAttributeGetContext(attribute), 64);
  bool is_i64 = mlirAttributeIsAInteger(attribute) && mlirTypeEqual(mlirAttributeGetType(attribute), i64);
  return is_i64 ? mlirIntegerAttrGetValueInt(attribute) : -1;
}

static bool read_field(MlirOperation operation, const FieldRow *row, void *member) {
  MlirAttribute attribute = get_attribute(operation, row->name);
  if (mlirAttributeIsNull(attribute))
    return !row->required || attn_error(operation, "'%s' is missing", row->name);
  switch (row->kind) {
  case FIELD_FLAG:
    *(bool *)member = true;
    return mlirAttributeIsAUnit(attribute) || attn_error(operation, "'%s' takes no value", row->name);
  case FIELD_REAL:
    *(double *)member = mlirAttributeIsAFloat(attribute) ? mlirFloatAttrGetValueDouble(attribute) : NAN;
    return isfinite(*(double *)member) || attn_error(operation, "'%s' must be a finite real", row->name);
  case FIELD_CHOICE:
    *(int *)member = read_choice(attribute, row->spell, row->least, row->most);
    return *(int *)member >= 0 ||
           attn_error(operation, "'%s' must be a name such as \"%s\"", row->name, row->spell(row->most));
  default: {
    int64_t integer = read_integer(attribute);
    *(int *)member = (int)integer;
    return (integer >= row->least && integer <= row->most) ||
           attn_error(operation, "'%s' must be an integer from %d to %d", row->name, row->least, row->most);
  }
  }
}

static bool is_short_array(MlirAttribute attribute, int most) {
  return !mlirAttributeIsNull(attribute) && mlirAttributeIsAArray(attribute) &&
         mlirArrayAttrGetNumElements(attribute) <= most;
}

static bool read_input(Arena *arena, MlirAttribute attribute, Input *input) {
  if (!mlirAttributeIsADictionary(attribute))
    return false;
  input->name = text_of(arena, mlirDictionaryAttrGetElementByName(attribute, string_ref("name")));
  int dtype = read_choice(mlirDictionaryAttrGetElementByName(attribute, string_ref("dtype")), spell_dtype, 0,
                          DTYPE_COUNT - 1);
  MlirAttribute dims = mlirDictionaryAttrGetElementByName(attribute, string_ref("dims"));
  if (!*input->name || dtype < 0 || !is_short_array(dims, MAX_INPUT_RANK))
    return false;
  input->dtype = (Dtype)dtype;
  input->rank = (int)mlirArrayAttrGetNumElements(dims);
  for (int i = 0; i < input->rank; i++) {
    MlirAttribute dim = mlirArrayAttrGetElement(dims, i);
    int symbol = read_choice(dim, spell_dimension, 0, -1 - DIM_TOKENS);
    if (symbol < 0 && read_integer(dim) < 1)
      return false;
    input->dims[i] = symbol < 0 ? read_integer(dim) : -1 - symbol;
  }
  return true;
}

bool attn_read_fields(Arena *arena, MlirOperation operation, Fields *fields) {
  *fields = (Fields){.name = text_of(arena, get_attribute(operation, "name")),
                     .place = attn_place(arena, operation)};
  for (const FieldRow *row = field_rows; row < field_rows + COUNT_OF(field_rows); row++)
    if (!read_field(operation, row, (char *)fields + row->offset))
      return false;
  MlirAttribute inputs = get_attribute(operation, "inputs");
  if (mlirAttributeIsNull(inputs))
    return true;
  if (!is_short_array(inputs, MAX_INPUTS))
    return attn_error(operation, "'inputs' must be a list of at most %d", MAX_INPUTS);
  fields->input_count = (int)mlirArrayAttrGetNumElements(inputs);
  for (int i = 0; i < fields->input_count; i++)
    if (!read_input(arena, mlirArrayAttrGetElement(inputs, i), &fields->inputs[i]))
      return attn_error(operation, "input %d needs a name, a dtype and at most %d dims", i, MAX_INPUT_RANK);
  return true;
}

Fields attn_fields(Arena *arena, MlirOperation operation) {
  Fields fields;
  attn_read_fields(arena, operation, &fields);
  return fields;
}
