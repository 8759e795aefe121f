// From a file to its descriptions: the fields that are not plain numbers, and the order of reading.
#include "frontend/block.h"
#include "frontend/source.h"

#include <string.h>

enum { GGML_BLOCK = 32, MLA_ROW = 576 };

// The first choice is the default.
static int choice_field(Reader *reader, Field field, const Choice *choices, int count) {
  return int_max(0, reader_choice(reader, field_value(reader, field), field_name(field), choices, count));
}

static bool flag_field(Reader *reader, Field field) {
  static const Choice flags[] = {{.name = "false"}, {.name = "true"}};
  return choice_field(reader, field, flags, COUNT_OF(flags));
}

static Dtype dtype_field(Reader *reader, Field field, Dtype fallback) {
  int dtype = reader_dtype(reader, field_value(reader, field), field_name(field), DTYPE_F16);
  return dtype < 0 ? fallback : (Dtype)dtype;
}

static void read_cache(Reader *reader, Fields *fields) {
  static const Choice caches[] = {{.name = "contiguous"}, {"paged", "N", 1, 1}};
  if (choice_field(reader, FIELD_CACHE, caches, COUNT_OF(caches)))
    reader_integer(reader, field_value(reader, FIELD_CACHE)->children, "the page size", 1, MAX_PAGE_SIZE,
                   &fields->page_size);
}

static Format format_field(Reader *reader, Field field, Format fallback) {
  Choice formats[FORMAT_COUNT];
  for (int i = 0; i < FORMAT_COUNT; i++)
    formats[i] = (Choice){.name = format_name((FormatKind)i)};
  formats[FORMAT_INT4] = (Choice){format_name(FORMAT_INT4), "groups", 0, 1};
  const Node *node = field_value(reader, field);
  int kind = reader_choice(reader, node, field_name(field), formats, FORMAT_COUNT);
  if (kind < 0)
    return fallback;
  Format format = {(FormatKind)kind, kind == FORMAT_INT4};
  reader_integer(reader, node->children, "the number of groups", 1, MAX_HEAD_DIM, &format.groups);
  return format;
}

static bool format_fits(Reader *reader, Field field, Format format, Field size, int dim) {
  const Node *node = field_value(reader, field_value(reader, field) ? field : FIELD_KV_FORMAT);
  Errors *errors = reader->scope.errors;
  if (!node || !dim)
    return true;
  if (format.kind == FORMAT_INT4 && dim % (8 * format.groups))
    error_at(errors, node->start, "int4's %d groups must divide %s (%d) into multiples of 8", format.groups,
             field_name(size), dim);
  else if ((format.kind == FORMAT_Q8_0 || format.kind == FORMAT_Q4_0) && dim % GGML_BLOCK)
    error_at(errors, node->start, "%s needs %s to be a multiple of %d, not %d", format_name(format.kind),
             field_name(size), GGML_BLOCK, dim);
  else if (format.kind == FORMAT_FP8_MLA && dim != MLA_ROW)
    error_at(errors, node->start,
             "fp8_mla holds rows of %d elements, so it needs 'head_dim = %d' and 'value = k[0:512]'", MLA_ROW,
             MLA_ROW);
  else
    return true;
  return false;
}

static void read_formats(Reader *reader, Fields *fields) {
  static const Choice scalings[] = {{.name = "token"}, {.name = "head"}, {.name = "tensor"}};
  static const FormatKind plain[DTYPE_COUNT] = {
      [DTYPE_F16] = FORMAT_F16, [DTYPE_BF16] = FORMAT_BF16, [DTYPE_F32] = FORMAT_F32};
  for (Field field = FIELD_K_FORMAT; field <= FIELD_V_FORMAT; field++)
    if (reader->given[field] && reader->given[FIELD_KV_FORMAT])
      error_at(reader->scope.errors, reader->given[field]->place,
               "'%s' conflicts with 'kv_format' on line %d; set kv_format, or k_format and v_format",
               field_name(field), reader->given[FIELD_KV_FORMAT]->place.line);
  Format both = format_field(reader, FIELD_KV_FORMAT, (Format){.kind = plain[fields->dtype]});
  Format k = fields->k_format = format_field(reader, FIELD_K_FORMAT, both);
  Format v = fields->v_format = format_field(reader, FIELD_V_FORMAT, fields->value_in_key ? k : both);
  if (fields->value_in_key && (v.kind != k.kind || v.groups != k.groups))
    error_at(reader->scope.errors, reader->given[FIELD_V_FORMAT]->place,
             "V is a slice of K's row, so v_format must be K's format");
  if (format_fits(reader, FIELD_K_FORMAT, k, FIELD_HEAD_DIM, fields->head_dim) && !fields->value_in_key)
    format_fits(reader, FIELD_V_FORMAT, v, FIELD_VALUE_DIM, fields->value_dim);
  fields->kv_scaling = (Scaling)choice_field(reader, FIELD_KV_SCALING, scalings, COUNT_OF(scalings));
  fields->scale_dtype = dtype_field(reader, FIELD_SCALE_DTYPE, DTYPE_F32);
}

static void read_rope(Reader *reader, Fields *fields) {
  static const Choice ropes[] = {
      {.name = "none"}, {"half", "R, base", 1, 2}, {"interleaved", "R, base", 1, 2}};
  fields->rope = (RopeKind)choice_field(reader, FIELD_ROPE, ropes, COUNT_OF(ropes));
  if (fields->rope == ROPE_NONE)
    return;
  const Node *size = field_value(reader, FIELD_ROPE)->children, *base = size->next;
  int most = fields->head_dim ? fields->head_dim : MAX_HEAD_DIM;
  if (reader_integer(reader, size, "rope's size, which head_dim bounds,", 2, most, &fields->rope_dim) &&
      fields->rope_dim % 2)
    error_at(reader->scope.errors, size->start, "rope rotates pairs, so its size must be even, not %d",
             fields->rope_dim);
  if (reader_real(reader, base, "rope's base", &fields->rope_base) && fields->rope_base <= 0)
    error_at(reader->scope.errors, base->start, "rope's base must be positive, not %g", fields->rope_base);
}

static void read_layers(Reader *reader, Description *description) {
  const Node *list = field_value(reader, FIELD_LAYERS);
  if (!list)
    return;
  if (list->kind != NODE_LIST) {
    error_at(reader->scope.errors, list->start, "layers must be a list, as in '[0, 2, 4]'");
    return;
  }
  int *layers = ARENA_NEW(reader->scope.errors->arena, int, list->child_count);
  description->layers = layers;
  int least = 0;
  for (const Node *node = list->children; node; node = node->next) {
    if (!reader_integer(reader, node, "the next layer", least, MAX_LAYERS - 1,
                        &layers[description->layer_count]))
      return;
    least = layers[description->layer_count++] + 1;
  }
}

static void read_expressions(Reader *reader, Description *description) {
  Errors *errors = reader->scope.errors;
  SourcePlace place = description->fields.place;
  const Node *mask = field_value(reader, FIELD_MASK), *score = field_value(reader, FIELD_SCORE);
  const Node unchanged = {
      .kind = NODE_NAME, .place = place, .start = place, .name = variable_name(VARIABLE_S)};
  description->mask = mask ? resolve_expression(&reader->scope, mask, READS_POSITIONS)
                           : constant_expression(errors->arena, place, EXPR_BOOL, true);
  if (mask && description->mask && description->mask->type != EXPR_BOOL)
    error_at(errors, mask->start, "mask must be a boolean, and this is a number; compare it with something");
  const Expr *value = resolve_expression(&reader->scope, score ? score : &unchanged, READS_SCORE);
  if (score && value && value->type == EXPR_BOOL)
    error_at(errors, score->start,
             "score must be a number, and this is a boolean; a condition belongs in 'mask'");
  description->score = expression_as_real(&reader->scope, value);
}

static void describe(Errors *errors, const Block *block, Description *description) {
  static const Choice selections[] = {{.name = "all"}, {.name = "topk"}};
  *description = (Description){.fields = {.name = block->name, .place = block->place, .kind = block->kind},
                               .text = block->text};
  Fields *fields = &description->fields;
  Reader reader;
  reader_open(&reader, errors, block, description);
  declare_numeric_fields(&reader);
  declare_inputs(&reader);
  read_numeric_fields(&reader);
  read_input_shapes(&reader);
  fields->dtype = dtype_field(&reader, FIELD_DTYPE, DTYPE_BF16);
  fields->out_dtype = dtype_field(&reader, FIELD_OUT_DTYPE, fields->dtype);
  read_cache(&reader, fields);
  read_formats(&reader, fields);
  read_rope(&reader, fields);
  fields->sinks = flag_field(&reader, FIELD_SINKS);
  fields->append = flag_field(&reader, FIELD_APPEND);
  fields->batch_invariant = flag_field(&reader, FIELD_BATCH_INVARIANT);
  fields->topk = choice_field(&reader, FIELD_SELECT, selections, COUNT_OF(selections));
  read_layers(&reader, description);
  read_expressions(&reader, description);
}

bool parse_descriptions(Arena *arena, const char *file, const char *text, size_t length, FILE *diagnostics,
                        Descriptions *descriptions) {
  if (!source_check(file, text, length, diagnostics))
    return false;
  Errors errors = {.arena = arena};
  const Block *blocks =
      parse_blocks(&errors, arena_format(arena, "%s", file), source_clean(arena, text, length));
  int capacity = descriptions->count;
  for (const Block *block = blocks; block; block = block->next)
    capacity++;
  Descriptions all = {.items = ARENA_NEW(arena, Description, capacity)};
  for (; all.count < descriptions->count; all.count++)
    all.items[all.count] = descriptions->items[all.count];
  for (const Block *block = blocks; block; block = block->next) {
    for (int i = 0; i < all.count; i++) {
      const Fields *earlier = &all.items[i].fields;
      if (!strcmp(earlier->name, block->name)) {
        error_at(&errors, block->place, "duplicate block '%s'; it is already defined at %s:%d", block->name,
                 earlier->place.file, earlier->place.line);
        break;
      }
    }
    describe(&errors, block, &all.items[all.count++]);
  }
  errors_print(&errors, diagnostics, text, length);
  if (!errors.count)
    *descriptions = all;
  return !errors.count;
}
