// Places a case's tensors in memory, with any strides that the contract allows.
#include "tools/attnc/cases/parts.h"
#include "tools/attnc/safetensors.h"

#include <string.h>

static TensorSpec spec_by_row(CaseTensor tensor, int heads, int features) {
  tensor.rank = tensor.row_axes;
  if (heads >= 0)
    tensor.shape[tensor.rank++] = heads;
  if (features >= 0)
    tensor.shape[tensor.rank++] = features;
  return (TensorSpec){tensor, .dense_rows = features >= 0};
}

TensorSpec spec_vector(const char *name, attnc_dtype dtype, int extent) {
  return spec_by_row((CaseTensor){name, dtype, .row_axes = 1, .shape = {extent}}, -1, -1);
}

TensorSpec spec_by_token(const Case *c, const char *name, attnc_dtype dtype, int heads, int features) {
  CaseTensor tensor = {name, dtype, .row_axes = 1, .shape = {c->tokens}};
  if (c->batch_axes)
    tensor = (CaseTensor){name, dtype, .row_axes = 2, .shape = {c->batch, c->max_q_len}};
  return spec_by_row(tensor, heads, features);
}

TensorSpec spec_by_cache_row(const Case *c, const char *name, attnc_dtype dtype, int features) {
  CaseTensor tensor = {name, dtype, .row_axes = 1, .shape = {c->block_rows}};
  if (c->cache_row_axes == 2)
    tensor = (CaseTensor){name, dtype, .row_axes = 2, .shape = {c->cache_blocks, c->block_rows}};
  return spec_by_row(tensor, c->fields->kv_heads, features);
}

// In elements.
static int alignment_of(const TensorSpec *spec) {
  const CaseTensor *tensor = &spec->tensor;
  int width = (int)element_bytes(tensor->dtype);
  return spec->dense_rows ? int_alignment((int)tensor->shape[tensor->rank - 1] * width, 16) / width : 1;
}

// Fills in strides, block and offset.
static CaseTensor allocate(Case *c, TensorSpec spec, int alignment) {
  CaseTensor tensor = spec.tensor;
  int order[CASE_MAX_RANK] = {0, 1, 2, 3, 4, 5};
  if (case_varies(c, 0.3))
    random_order(&c->random, order, tensor.rank - spec.dense_rows);
  bool padded = case_varies(c, 0.3), empty = false;
  int64_t step = padded && !spec.dense_rows ? random_int(&c->random, 1, 2) : 1, last = 0;
  for (int i = tensor.rank - 1; i >= 0; i--) {
    int axis = order[i];
    empty |= !tensor.shape[axis];
    if (spec.broadcasts >> axis & 1)
      continue;
    tensor.strides[axis] = step;
    last += (tensor.shape[axis] - 1) * step;
    step *= tensor.shape[axis] ? tensor.shape[axis] : 1;
    step = (step + alignment - 1) / alignment * alignment;
    if (padded && random_chance(&c->random, 0.5))
      step += (int64_t)alignment * random_int(&c->random, 1, 3);
  }
  int64_t width = element_bytes(tensor.dtype),
          margin = padded ? alignment * width * random_int(&c->random, 0, 3) : 0;
  size_t bytes = (size_t)(2 * margin + (empty ? 1 : last + 1) * width);
  tensor.offset = margin;
  tensor.block = c->block_count++;
  c->block_bytes[tensor.block] = bytes;
  c->memory.blocks[tensor.block] = memset(arena_alloc(c->arena, bytes), POISON, bytes);
  return tensor;
}

const CaseTensor *case_add(Case *c, TensorSpec spec) {
  c->tensors[c->tensor_count] = allocate(c, spec, alignment_of(&spec));
  return &c->tensors[c->tensor_count++];
}

void case_add_together(Case *c, const TensorSpec *specs, int count) {
  if (!count)
    return;
  TensorSpec whole = specs[0];
  int heads = whole.tensor.row_axes, features = heads + 1;
  int alignment = alignment_of(&whole);
  bool joinable = !whole.broadcasts;
  for (int i = 1; i < count; i++) {
    const CaseTensor *part = &specs[i].tensor;
    joinable &= part->dtype == whole.tensor.dtype && !specs[i].broadcasts;
    alignment = int_max(alignment, alignment_of(&specs[i]));
    whole.tensor.shape[heads] += part->shape[heads];
    whole.tensor.shape[features] = int_max((int)whole.tensor.shape[features], (int)part->shape[features]);
  }
  if (!joinable || !case_varies(c, 0.3)) {
    for (int i = 0; i < count; i++)
      case_add(c, specs[i]);
    return;
  }
  CaseTensor view = allocate(c, whole, alignment);
  for (int i = 0; i < count; i++) {
    view.name = specs[i].tensor.name;
    memcpy(view.shape, specs[i].tensor.shape, sizeof view.shape);
    c->tensors[c->tensor_count++] = view;
    view.offset += view.shape[heads] * view.strides[heads] * element_bytes(view.dtype);
  }
}

void case_add_integers(Case *c, const char *name, const int *values, size_t step, int count) {
  size_t ints = step / sizeof *values;
  bool equal = true;
  for (size_t i = 1; i < (size_t)count; i++)
    equal &= values[i * ints] == values[0];
  TensorSpec spec = spec_vector(name, ATTNC_I32, count);
  // A fault is planted in one element alone.
  spec.broadcasts = equal && !c->options.faulty && case_varies(c, 0.2);
  const CaseTensor *tensor = case_add(c, spec);
  for (int i = 0; i < count; i++)
    *case_integer(&c->memory, tensor, i, 0) = values[(size_t)i * ints];
}
