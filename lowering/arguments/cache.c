#include "lowering/arguments/cache.h"

static Cache declare_cache(const HostCall *call, const char *name, Format format, int dim,
                           const char *dim_name) {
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
  Cache cache = {.rows = tensor_declare(call, rows), .storage = storage, .dim_name = dim_name};
  cache.scales = tensor_declare_if(call, storage.has_scales, scales);
  return cache;
}

Caches caches_declare(const HostCall *call) {
  const Fields *f = call->fields;
  Caches caches = {.k = declare_cache(call, "k", f->k_format, f->head_dim, "head_dim")};
  if (!f->value_in_key)
    caches.v = declare_cache(call, "v", f->v_format, f->value_dim, "value_dim");
  caches.page_table = tensor_declare_if(call, f->page_size,
                                        (TensorRule){.name = "page_table", .dtype = ATTNC_I32, .rank = 2});
  caches.kv_starts =
      tensor_declare_if(call, !f->page_size,
                        (TensorRule){.name = "kv_starts", .dtype = ATTNC_I32, .rank = 1, .optional = true});
  return caches;
}

static CacheTensor check_like_keys(const HostCall *call, const NamedTensor *tensor, const NamedTensor *k) {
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

static CacheTensor check_scales(const HostCall *call, const Cache *cache, const NamedTensor *k) {
  const NamedTensor *scales = &cache->scales;
  if (cache->storage.scaling == SCALING_TOKEN)
    return check_like_keys(call, scales, k);
  bool per_head = cache->storage.scaling == SCALING_HEAD;
  require_extent(call, scales, 0, "elements", const_i64(per_head ? call->fields->kv_heads : 1),
                 per_head ? "kv_heads" : "kv_scaling = tensor");
  return (CacheTensor){scales->at.base, const_i64(0), const_i64(0),
                       per_head ? scales->at.stride[0] : const_i64(0)};
}

static void check_cache(const HostCall *call, const Cache *cache, const NamedTensor *k, CacheTensor *rows,
                        CacheTensor *scales) {
  require_row(call, &cache->rows, cache->storage.row_extent,
              cache->storage.dtype == ATTNC_U8 ? TEXT(call, "the bytes of a packed %s", cache->dim_name)
                                               : cache->dim_name);
  *rows = check_like_keys(call, &cache->rows, k);
  *scales = check_scales(call, cache, k);
}

static Value measure_pages(const HostCall *call, const Caches *caches, Arguments *arguments) {
  int page_size = call->fields->page_size;
  Value width = caches->page_table.at.extent[1];
  require_extent(call, &caches->k.rows, AXIS_INNER, "tokens in a page", const_i64(page_size),
                 "the page size");
  require_below(call, "k", caches->k.rows.at.extent[AXIS_OUTER], "pages", INT64_C(1) << 31);
  require_below(call, "page_table", width, "pages for a sequence", (MAX_LENGTH - 1) / page_size + 1);
  arguments->block_rows = const_i32(page_size);
  arguments->block_per_sequence = const_bool(false);
  arguments->capacity = arguments->default_kv_len = to_i32(mul(width, page_size));
  arguments->default_start_step = const_i32(0);
  return mul(width, page_size);
}

static Value measure_contiguous(const HostCall *call, const Caches *caches, Arguments *arguments) {
  const NamedTensor *k = &caches->k.rows;
  Value sequences = k->at.extent[AXIS_OUTER], rows = k->at.extent[AXIS_INNER];
  Value batched = has_batch_axis(k), has_starts = caches->kv_starts.at.present;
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
    Value steered = either(has_starts, arguments->slots.present);
    Value apart = le(call->batch, choose(batched, sequences, call->batch));
    REQUIRE(call, either(steered, apart),
            "`k` has one row for {} sequences to append to, so it needs `kv_starts` or `slots`", call->batch);
  }
  arguments->block_rows = arguments->capacity = to_i32(rows);
  arguments->block_per_sequence = batched;
  arguments->default_start_step = to_i32(choose(placed, 0, share));
  arguments->default_kv_len = to_i32(choose(batched, rows, share));
  return choose(placed, rows, share);
}

Value caches_check(const HostCall *call, const Caches *caches, Arguments *arguments) {
  const NamedTensor *k = &caches->k.rows;
  arguments->page_table = caches->page_table.at;
  arguments->kv_starts = caches->kv_starts.at;
  arguments->blocks = to_i32(k->at.extent[AXIS_OUTER]);
  Value most_keys = (call->fields->page_size ? measure_pages : measure_contiguous)(call, caches, arguments);
  check_cache(call, &caches->k, k, &arguments->k, &arguments->k_scale);
  arguments->v = arguments->k;
  arguments->v_scale = arguments->k_scale;
  if (call->fields->value_in_key)
    return most_keys;
  Value v_rank = caches->v.rows.at.rank;
  REQUIRE(call, eq(v_rank, k->at.rank), "`v` has rank {}, but needs rank {} (as `k`)", v_rank, k->at.rank);
  check_cache(call, &caches->v, k, &arguments->v, &arguments->v_scale);
  return most_keys;
}
