// Declares every tensor first, since the counts of tokens and sequences come from whichever are present, and
// then checks each against those counts. The runtime itself checks types, ranks, strides and alignment.
#include "lowering/arguments.h"

#include "lowering/format.h"

#include <float.h>

enum { MAX_SPLITS = 1 << 16 };

// A token tensor or a cache has two leading axes here; the runtime pads one that has a single token axis.
enum { AXIS_OUTER, AXIS_INNER, AXIS_HEAD, AXIS_ROW };

typedef struct {
  const char *name;
  int rank;
  TensorArgument at;
} Tensor;

typedef struct {
  Builder *host;
  const Fields *fields;
  Value tokens, batch; // i64
  Value attends, has_offsets;
} Call;

#define TEXT(call, ...) arena_format(builder_arena((call)->host), __VA_ARGS__)
#define REQUIRE(call, condition, message, ...)                                                               \
  launch_require((call)->host, condition, message, (Value[]){__VA_ARGS__}, COUNT_OF(((Value[]){__VA_ARGS__})))

static Tensor declare(const Call *call, TensorRule rule) {
  return (Tensor){rule.name, rule.rank, launch_tensor(call->host, rule)};
}

// A tensor that the description has no use for is absent, and a call that passes it is refused.
static Tensor declare_if(const Call *call, bool used, TensorRule rule) {
  return used ? declare(call, rule) : (Tensor){rule.name, rule.rank, launch_absent_tensor()};
}

static Tensor declare_per_sequence(const Call *call, bool used, const char *name) {
  return declare_if(call, used, (TensorRule){.name = name, .dtype = ATTNC_I32, .rank = 1, .optional = true});
}

// [tokens, heads, dim]
static TensorRule rows_rule(const char *name, Dtype dtype, int dim, bool optional, bool written) {
  return (TensorRule){.name = name,
                      .dtype = tensor_dtype(dtype),
                      .rank = 4,
                      .min_rank = 3,
                      .optional = optional,
                      .written = written,
                      .alignment = int_alignment(dim * dtype_bytes(dtype), 16),
                      .dense_rows = true};
}

// `rank` counts one token axis.
static TensorRule tokens_rule(const char *name, attnc_dtype dtype, int rank, bool optional, bool written) {
  return (TensorRule){.name = name,
                      .dtype = dtype,
                      .rank = rank + 1,
                      .min_rank = rank,
                      .optional = optional,
                      .written = written};
}

static Value absent_or(const Tensor *tensor, Value condition) {
  return choose(tensor->at.present, condition, const_bool(true));
}

static Value has_batch_axis(const Tensor *tensor) { return eq(tensor->at.rank, tensor->rank); }

// `what` names the things along the axis, and `source` what fixes their number.
static void require_extent(const Call *call, const Tensor *tensor, int axis, const char *what, Value needed,
                           const char *source) {
  Value extent = tensor->at.extent[axis];
  REQUIRE(call, absent_or(tensor, eq(extent, needed)),
          TEXT(call, "`%s` has {} %s, but needs {} (%s)", tensor->name, what, source), extent, needed);
}

static void require_below(const Call *call, const char *name, Value count, const char *what, int64_t limit) {
  REQUIRE(call, lt(count, const_i64(limit)),
          TEXT(call, "`%s` has {} %s, but needs fewer than {}", name, what), count, const_i64(limit));
}

// For a tensor that only a call that merely appends may leave out.
static void require_to_attend(const Call *call, const Tensor *tensor) {
  if (!is_constant(tensor->at.present))
    launch_require(call->host, either(tensor->at.present, invert(call->attends)),
                   TEXT(call, "tensor `%s` is missing", tensor->name), NULL, 0);
}

// Token tensors

static Value count_tokens(const Tensor *tensor) {
  return mul(tensor->at.extent[AXIS_OUTER], tensor->at.extent[AXIS_INNER]);
}

// The extents are bounded apart because their product may have wrapped.
static void bound_tokens(const Call *call, const Tensor *tensor) {
  Value outer = tensor->at.extent[AXIS_OUTER], inner = tensor->at.extent[AXIS_INNER];
  Value bits = bit_or(outer, inner);
  REQUIRE(call, below(bit_or(bits, count_tokens(tensor)), MAX_LENGTH),
          TEXT(call, "`%s` has {} x {} tokens, but needs fewer than {}", tensor->name), outer, inner,
          const_i64(MAX_LENGTH));
}

static void bound_rows(const Call *call, const char *name) {
  require_below(call, name, mul(call->tokens, call->fields->heads), "rows (tokens x heads)",
                INT64_C(1) << 31);
}

static TokenTensor check_tokens(const Call *call, const Tensor *tensor) {
  const TensorArgument *at = &tensor->at;
  Value outer = at->extent[AXIS_OUTER], inner = at->extent[AXIS_INNER];
  bound_tokens(call, tensor);
  Value count = count_tokens(tensor);
  REQUIRE(call, absent_or(tensor, eq(count, call->tokens)),
          TEXT(call, "`%s` has {} tokens, but the call has {}", tensor->name), count, call->tokens);

  Value token_stride = choose(eq(inner, 1), at->stride[AXIS_OUTER], at->stride[AXIS_INNER]);
  Value gap = sub(at->stride[AXIS_OUTER], mul(inner, token_stride));
  Value skip = choose(lt(1, outer), gap, 0);
  Value spans_batch = choose(call->has_offsets, const_bool(false), eq(outer, call->batch));
  REQUIRE(call, either(spans_batch, eq(skip, 0)),
          TEXT(call,
               "`%s` has [{}, {}] leading axes whose strides do not join into one token axis, so it needs "
               "a leading extent of {} (the batch) and no `q_offsets`",
               tensor->name),
          outer, inner, call->batch);
  return (TokenTensor){at->present, at->base, skip, token_stride, at->stride[AXIS_HEAD]};
}

static TokenTensor check_heads(const Call *call, const Tensor *tensor, int heads, const char *field) {
  require_extent(call, tensor, AXIS_HEAD, "heads", const_i64(heads), field);
  return check_tokens(call, tensor);
}

static void require_row(const Call *call, const Tensor *tensor, int extent, const char *source) {
  require_extent(call, tensor, AXIS_ROW, "elements in a row", const_i64(extent), source);
}

static void check_results(const Call *call, const Tensor *out, const Tensor *lse, Arguments *arguments) {
  require_row(call, out, call->fields->value_dim, "value_dim");
  arguments->out = check_heads(call, out, call->fields->heads, "heads");
  arguments->lse = check_heads(call, lse, call->fields->heads, "heads");
}

// The cache

typedef struct {
  Tensor rows, scales;
  Storage storage;
  const char *dim_name;
} Cache;

static Cache declare_cache(const Call *call, const char *name, Format format, int dim, const char *dim_name) {
  const Fields *fields = call->fields;
  Storage storage = format_storage(fields, format, dim);
  int padding = fields->page_size ? 0 : 1;
  TensorRule rows = {.name = name,
                     .dtype = storage.dtype,
                     .rank = 4,
                     .min_rank = 4 - padding,
                     .written = fields->append,
                     .alignment = storage.alignment,
                     .dense_rows = true};
  TensorRule scales = {.name = TEXT(call, "%s_scale", name),
                       .dtype = storage.scale_dtype,
                       .rank = 1,
                       .any_rank = storage.scaling == SCALING_TENSOR};
  if (storage.scaling == SCALING_TOKEN) {
    scales.rank = 3;
    scales.min_rank = 3 - padding;
    scales.written = fields->append;
  }
  Cache cache = {.rows = declare(call, rows), .storage = storage, .dim_name = dim_name};
  cache.scales = declare_if(call, storage.has_scales, scales);
  return cache;
}

static CacheTensor check_like_keys(const Call *call, const Tensor *tensor, const Tensor *k) {
  bool paged = call->fields->page_size;
  if (tensor != k) {
    require_extent(call, tensor, AXIS_OUTER, paged ? "pages" : "sequences", k->at.extent[AXIS_OUTER],
                   "as `k`");
    require_extent(call, tensor, AXIS_INNER, paged ? "tokens in a page" : "tokens", k->at.extent[AXIS_INNER],
                   "as `k`");
  }
  require_extent(call, tensor, AXIS_HEAD, "heads", const_i64(call->fields->kv_heads), "kv_heads");
  const Value *stride = tensor->at.stride;
  return (CacheTensor){tensor->at.base, stride[AXIS_OUTER], stride[AXIS_INNER], stride[AXIS_HEAD]};
}

static CacheTensor check_scales(const Call *call, const Cache *cache, const Tensor *k) {
  const Tensor *scales = &cache->scales;
  if (cache->storage.scaling == SCALING_TOKEN)
    return check_like_keys(call, scales, k);
  bool per_head = cache->storage.scaling == SCALING_HEAD;
  require_extent(call, scales, 0, "elements", const_i64(per_head ? call->fields->kv_heads : 1),
                 per_head ? "kv_heads" : "kv_scaling = tensor");
  return (CacheTensor){scales->at.base, const_i64(0), const_i64(0),
                       per_head ? scales->at.stride[0] : const_i64(0)};
}

static void check_cache(const Call *call, const Cache *cache, const Tensor *k, CacheTensor *rows,
                        CacheTensor *scales) {
  require_row(call, &cache->rows, cache->storage.row_extent,
              cache->storage.dtype == ATTNC_U8 ? TEXT(call, "the bytes of a packed %s", cache->dim_name)
                                               : cache->dim_name);
  *rows = check_like_keys(call, &cache->rows, k);
  *scales = check_scales(call, cache, k);
}

typedef struct {
  Tensor q, out, lse, k_new, v_new, indices, slots, positions;
  Cache k, v;
  Tensor q_offsets, kv_lens, page_table, kv_starts, q_base, kv_base, sinks, rope_freqs, rng;
  Tensor inputs[MAX_INPUTS];
} Tensors;

static void measure_pages(const Call *call, const Tensors *tensors, Arguments *arguments) {
  int page_size = call->fields->page_size;
  Value width = tensors->page_table.at.extent[1];
  require_extent(call, &tensors->k.rows, AXIS_INNER, "tokens in a page", const_i64(page_size),
                 "the page size");
  require_below(call, "k", tensors->k.rows.at.extent[AXIS_OUTER], "pages", INT64_C(1) << 31);
  require_below(call, "page_table", width, "pages for a sequence", (MAX_LENGTH - 1) / page_size + 1);
  arguments->block_rows = const_i32(page_size);
  arguments->block_per_sequence = const_bool(false);
  arguments->capacity = arguments->default_kv_len = to_i32(mul(width, page_size));
  arguments->default_start_step = const_i32(0);
}

static void measure_contiguous(const Call *call, const Tensors *tensors, Arguments *arguments) {
  const Tensor *k = &tensors->k.rows;
  Value sequences = k->at.extent[AXIS_OUTER], rows = k->at.extent[AXIS_INNER];
  Value batched = has_batch_axis(k), has_starts = tensors->kv_starts.at.present;
  require_below(call, "k", rows, "tokens", MAX_LENGTH);
  Value one_each = eq(sequences, call->batch);
  REQUIRE(call, either(one_each, eq(sequences, 1)), "`k` has {} sequences, but needs {} (the batch) or 1",
          sequences, call->batch);
  Value placed = either(batched, has_starts);
  Value share = divide(rows, maximum(call->batch, 1));
  Value divides = eq(mul(share, maximum(call->batch, 1)), rows);
  REQUIRE(call, either(placed, divides),
          "`k` has {} tokens, which {} sequences cannot share equally, so it needs `kv_starts`", rows,
          call->batch);
  if (call->fields->append) {
    Value steered = either(has_starts, tensors->slots.at.present);
    Value apart = le(call->batch, choose(batched, sequences, call->batch));
    REQUIRE(call, either(steered, apart),
            "`k` has one row for {} sequences to append to, so it needs `kv_starts` or `slots`", call->batch);
  }
  arguments->block_rows = arguments->capacity = to_i32(rows);
  arguments->block_per_sequence = batched;
  arguments->default_start_step = to_i32(choose(placed, 0, share));
  arguments->default_kv_len = to_i32(choose(placed, rows, share));
}

static void check_caches(const Call *call, const Tensors *tensors, Arguments *arguments) {
  const Tensor *k = &tensors->k.rows;
  arguments->blocks = to_i32(k->at.extent[AXIS_OUTER]);
  (call->fields->page_size ? measure_pages : measure_contiguous)(call, tensors, arguments);
  check_cache(call, &tensors->k, k, &arguments->k, &arguments->k_scale);
  arguments->v = arguments->k;
  arguments->v_scale = arguments->k_scale;
  if (call->fields->value_in_key)
    return;
  Value v_rank = tensors->v.rows.at.rank;
  REQUIRE(call, eq(v_rank, k->at.rank), "`v` has rank {}, but needs rank {} (as `k`)", v_rank, k->at.rank);
  check_cache(call, &tensors->v, k, &arguments->v, &arguments->v_scale);
}

// Attention

static void declare_tensors(const Call *call, Tensors *t) {
  const Fields *f = call->fields;
  bool may_skip = f->append; // what only attending needs
  t->q = declare(call, rows_rule("q", f->dtype, f->head_dim, may_skip, false));
  t->k = declare_cache(call, "k", f->k_format, f->head_dim, "head_dim");
  if (!f->value_in_key)
    t->v = declare_cache(call, "v", f->v_format, f->value_dim, "value_dim");
  t->out = declare(call, rows_rule("out", f->out_dtype, f->value_dim, may_skip, true));
  t->lse = declare(call, tokens_rule("lse", ATTNC_F32, 2, true, true));
  t->q_offsets = declare_per_sequence(call, true, "q_offsets");
  t->kv_lens = declare_per_sequence(call, true, "kv_lens");
  t->page_table =
      declare_if(call, f->page_size, (TensorRule){.name = "page_table", .dtype = ATTNC_I32, .rank = 2});
  t->kv_starts = declare_per_sequence(call, !f->page_size, "kv_starts");
  t->q_base = declare_per_sequence(call, true, "q_base");
  t->kv_base = declare_per_sequence(call, true, "kv_base");
  t->sinks = declare_if(call, f->sinks,
                        (TensorRule){.name = "sinks", .dtype = ATTNC_F32, .rank = 1, .optional = may_skip});
  t->indices = declare_if(call, f->topk, tokens_rule("indices", ATTNC_I32, 2, may_skip, false));
  t->k_new = declare_if(call, f->append, rows_rule("k_new", f->dtype, f->head_dim, false, false));
  t->v_new = declare_if(call, f->append && !f->value_in_key,
                        rows_rule("v_new", f->dtype, f->value_dim, false, false));
  t->slots = declare_if(call, f->append, tokens_rule("slots", ATTNC_I32, 1, true, false));
  t->positions = declare_if(call, f->rope, tokens_rule("positions", ATTNC_I32, 1, true, false));
  t->rope_freqs = declare_if(call, f->rope && f->rope_base == 0,
                             (TensorRule){.name = "rope_freqs", .dtype = ATTNC_F32, .rank = 1});
  t->rng = declare_if(call, f->dropout > 0,
                      (TensorRule){.name = "rng", .dtype = ATTNC_I64, .rank = 1, .optional = may_skip});
  for (int i = 0; i < f->input_count; i++) {
    const Input *input = &f->inputs[i];
    t->inputs[i] = declare(call, (TensorRule){.name = input->name,
                                              .dtype = tensor_dtype(input->dtype),
                                              .rank = int_max(input->rank, 1),
                                              .any_rank = input->rank == 0,
                                              .optional = may_skip});
  }
}

static Value leading_extent_or(Value condition, const Tensor *tensor, Value otherwise) {
  return choose(condition, tensor->at.extent[0], otherwise);
}

static void count_sequences(Call *call, const Tensors *t) {
  Value batch = const_i64(1);
  const Tensor *batched[] = {&t->k.rows, &t->k_new, &t->q},
               *listed[] = {&t->kv_starts, &t->page_table, &t->kv_lens};
  // Each source overrides those before it. The leading axis of a paged cache counts pages, but its table
  // follows.
  for (int i = 0; i < COUNT_OF(batched); i++)
    batch = leading_extent_or(has_batch_axis(batched[i]), batched[i], batch);
  for (int i = 0; i < COUNT_OF(listed); i++)
    batch = leading_extent_or(listed[i]->at.present, listed[i], batch);
  Value offsets = t->q_offsets.at.extent[0];
  call->batch = choose(call->has_offsets, sub(offsets, 1), batch);

  REQUIRE(call, le(0, call->batch),
          "`q_offsets` has {} elements, but needs one more than there are sequences", offsets);
  REQUIRE(call, lt(call->batch, MAX_LENGTH), "the batch has {} sequences, but needs fewer than {}",
          call->batch, const_i64(MAX_LENGTH));
  const Tensor *checked[] = {&t->kv_lens, &t->page_table, &t->kv_starts, &t->q_base, &t->kv_base};
  for (int i = 0; i < COUNT_OF(checked); i++)
    require_extent(call, checked[i], 0, "sequences", call->batch, "the batch");
  Value q_sequences = leading_extent_or(has_batch_axis(&t->q), &t->q, call->batch);
  REQUIRE(call, either(call->has_offsets, eq(q_sequences, call->batch)),
          "`q` has {} sequences, but needs {} (the batch)", q_sequences, call->batch);
}

static void check_token_tensors(const Call *call, const Tensors *t, Arguments *arguments) {
  const Fields *f = call->fields;
  require_row(call, &t->q, f->head_dim, "head_dim");
  arguments->q = check_heads(call, &t->q, f->heads, "heads");
  require_row(call, &t->k_new, f->head_dim, "head_dim");
  arguments->k_new = check_heads(call, &t->k_new, f->kv_heads, "kv_heads");
  require_row(call, &t->v_new, f->value_dim, "value_dim");
  arguments->v_new = check_heads(call, &t->v_new, f->kv_heads, "kv_heads");
  check_results(call, &t->out, &t->lse, arguments);
  arguments->indices = check_tokens(call, &t->indices);
  arguments->slots = check_tokens(call, &t->slots);
  arguments->positions = check_tokens(call, &t->positions);
  require_below(call, "indices", t->indices.at.extent[AXIS_HEAD], "keys for a token", MAX_LENGTH);
  arguments->topk = to_i32(t->indices.at.extent[AXIS_HEAD]);
}

static void check_input(const Call *call, const Input *input, const Tensor *tensor) {
  require_to_attend(call, tensor);
  if (!input->rank)
    require_extent(call, tensor, 0, "elements", const_i64(1), "it is a scalar");
  for (int axis = 0; axis < input->rank; axis++) {
    int64_t dim = input->dims[axis];
    if (dim == DIM_ANY)
      continue;
    Value extent = tensor->at.extent[axis], needed = const_i64(dim);
    if (dim < 0)
      needed = dim == DIM_BATCH ? call->batch : call->tokens;
    Value fits = eq(extent, needed);
    REQUIRE(call, absent_or(tensor, either(fits, eq(extent, 1))),
            TEXT(call, "`%s` has extent {} on axis %d, but needs {} or 1", tensor->name, axis), extent,
            needed);
  }
}

static void check_small_tensors(const Call *call, const Tensors *t, Arguments *arguments) {
  const Fields *f = call->fields;
  require_extent(call, &t->sinks, 0, "elements", const_i64(f->heads), "heads");
  require_extent(call, &t->rope_freqs, 0, "elements", const_i64(f->rope_dim / 2),
                 "half of what `rope` rotates");
  require_extent(call, &t->rng, 0, "elements", const_i64(2), "a seed and an offset");
  for (int i = 0; i < f->input_count; i++) {
    check_input(call, &f->inputs[i], &t->inputs[i]);
    arguments->inputs[i] = t->inputs[i].at;
  }
  arguments->q_offsets = t->q_offsets.at;
  arguments->kv_lens = t->kv_lens.at;
  arguments->kv_starts = t->kv_starts.at;
  arguments->page_table = t->page_table.at;
  arguments->q_base = t->q_base.at;
  arguments->kv_base = t->kv_base.at;
  arguments->sinks = t->sinks.at;
  arguments->rope_freqs = t->rope_freqs.at;
  arguments->rng = t->rng.at;
}

// Unless the lengths `vary`, every sequence has `most`.
static Value declare_bound(const Call *call, const char *name, Value vary, Value most) {
  Value bound = launch_scalar(call->host, name, most);
  Value least = choose(vary, 0, most);
  REQUIRE(call, le(least, bound), TEXT(call, "`%s` is {}, but needs to be at least {}", name), bound, least);
  return to_i32(minimum(bound, most));
}

static void declare_scalars(const Call *call, const Tensors *t, Arguments *arguments) {
  arguments->scale = launch_scalar(call->host, "scale", const_f32(call->fields->scale));
  launch_require(call->host, le(absolute(arguments->scale), FLT_MAX), "`scale` needs to be finite as an f32",
                 NULL, 0);

  Value share = divide(call->tokens, maximum(call->batch, 1));
  REQUIRE(call, either(call->has_offsets, eq(mul(share, call->batch), call->tokens)),
          "the call has {} tokens, which {} sequences cannot share equally, so it needs `q_offsets`",
          call->tokens, call->batch);
  arguments->max_q_len =
      declare_bound(call, "max_q_len", call->has_offsets, choose(call->has_offsets, call->tokens, share));
  arguments->max_kv_len =
      declare_bound(call, "max_kv_len", t->kv_lens.at.present, to_i64(arguments->default_kv_len));

  Value splits = launch_scalar(call->host, "splits", const_i64(0));
  REQUIRE(call, below(splits, MAX_SPLITS), "`splits` is {}, but needs to be from 0 to {}", splits,
          const_i64(MAX_SPLITS - 1));
  arguments->splits = to_i32(splits);
}

static void declare_attention(Call *call, Arguments *arguments) {
  Tensors t = {0};
  declare_tensors(call, &t);
  call->attends = t.q.at.present;
  call->has_offsets = t.q_offsets.at.present;
  Value has_results = either(t.out.at.present, t.lse.at.present);
  launch_require(call->host, either(call->attends, invert(has_results)), "tensor `q` is missing", NULL, 0);
  const Tensor *needed[] = {&t.out, &t.sinks, &t.indices, &t.rng};
  for (int i = 0; i < COUNT_OF(needed); i++)
    require_to_attend(call, needed[i]);

  Value queries = count_tokens(&t.q);
  call->tokens = choose(call->attends, queries, count_tokens(&t.k_new));
  count_sequences(call, &t);
  check_token_tensors(call, &t, arguments);
  bound_rows(call, "q");
  check_caches(call, &t, arguments);
  check_small_tensors(call, &t, arguments);
  declare_scalars(call, &t, arguments);
}

// Merging

static TokenTensor check_parts(const Call *call, const Tensor *parts) {
  const TensorArgument *at = &parts->at;
  require_extent(call, parts, AXIS_HEAD, "heads", const_i64(call->fields->heads), "heads");
  return (TokenTensor){at->present, at->base, const_i64(0), at->stride[AXIS_INNER], at->stride[AXIS_HEAD]};
}

static void declare_merge(Call *call, Arguments *arguments) {
  const Fields *f = call->fields;
  TensorRule part_rule = rows_rule("part_out", f->dtype, f->value_dim, false, false);
  part_rule.min_rank = part_rule.rank;
  Tensor part_out = declare(call, part_rule);
  Tensor part_lse = declare(call, (TensorRule){.name = "part_lse", .dtype = ATTNC_F32, .rank = 3});
  Tensor out = declare(call, rows_rule("out", f->out_dtype, f->value_dim, false, true));
  Tensor lse = declare(call, tokens_rule("lse", ATTNC_F32, 2, true, true));

  Value parts = part_out.at.extent[AXIS_OUTER];
  call->tokens = part_out.at.extent[AXIS_INNER];
  require_below(call, "part_out", parts, "parts", MAX_LENGTH);
  require_below(call, "part_out", call->tokens, "tokens", MAX_LENGTH);
  bound_rows(call, "part_out");
  require_row(call, &part_out, f->value_dim, "value_dim");
  require_extent(call, &part_lse, AXIS_OUTER, "parts", parts, "as `part_out`");
  require_extent(call, &part_lse, AXIS_INNER, "tokens", call->tokens, "as `part_out`");
  arguments->part_out = check_parts(call, &part_out);
  arguments->part_lse = check_parts(call, &part_lse);
  check_results(call, &out, &lse, arguments);
  arguments->parts = to_i32(parts);
  arguments->part_out_stride = part_out.at.stride[AXIS_OUTER];
  arguments->part_lse_stride = part_lse.at.stride[AXIS_OUTER];
}

Arguments arguments_declare(Builder *host, const Fields *fields) {
  Call call = {host, fields, .batch = const_i64(1), .attends = const_bool(true),
               .has_offsets = const_bool(false)};
  Arguments arguments = {0};
  (fields->kind == OPERATION_MERGE ? declare_merge : declare_attention)(&call, &arguments);
  arguments.tokens = to_i32(call.tokens);
  arguments.batch = to_i32(call.batch);
  arguments.attends = call.attends;
  return arguments;
}
