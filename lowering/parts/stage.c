#include "lowering/parts/stage.h"

#include "lowering/parts/numbers.h"

StageSide side_of(const Fields *fields, Side side) {
  if (side == SIDE_K)
    return (StageSide){.format = fields->k_format, .dim = fields->head_dim, .elements = fields->head_dim};
  if (fields->value_in_key)
    return (StageSide){.format = fields->k_format,
                       .dim = fields->head_dim,
                       .first = fields->value_offset,
                       .elements = fields->value_dim};
  return (StageSide){.format = fields->v_format, .dim = fields->value_dim, .elements = fields->value_dim};
}

Operand value_operand(const Fields *fields) {
  StageSide side = side_of(fields, SIDE_V);
  return format_operand(side.format, side.first + side.elements - 1);
}

static Coefficients coefficients_of(const StageSide *side) {
  return format_info(side->format.kind)->coefficients;
}

bool has_token_scales(const Fields *fields, Side side) {
  StageSide stored = side_of(fields, side);
  return coefficients_of(&stored) == COEFFICIENTS_SCALE_BESIDE && fields->kv_scaling == SCALING_TOKEN;
}

bool has_row_coefficients_beside(const Fields *fields, Side side) {
  StageSide stored = side_of(fields, side);
  return has_token_scales(fields, side) || coefficients_of(&stored) == COEFFICIENTS_AFFINE_BESIDE;
}

Stage stage_layout(const Fields *fields, int keys) {
  Stage stage = {0};
  for (Side s = 0; s < SIDE_COUNT; s++) {
    StageSide *side = &stage.sides[s];
    *side = side_of(fields, s);
    if (s == SIDE_V && fields->value_in_key) {
      side->rows = stage.sides[SIDE_K].rows;
      side->scales = stage.sides[SIDE_K].scales;
      break;
    }
    Storage storage = format_storage(fields, side->format, side->dim);
    int two_units = format_unit_offset(side->format, 2);
    side->rows = format_is_packed(side->format)
                     ? loose_plane(&stage.bytes, keys, storage.row_bytes, storage.alignment)
                     : dense_plane(&stage.bytes, keys, storage.row_bytes, two_units);
    if (has_row_coefficients_beside(fields, s))
      side->scales = scalar_plane(&stage.bytes, keys, storage.scale_bytes);
  }
  stage.selected = stage.bytes;
  stage.bytes = int_round_up(stage.bytes + (fields->topk ? 4 * keys : 0), LINE_BYTES);
  return stage;
}

const CacheTensor *side_tensor(const Kernel *k, Side side) {
  return side == SIDE_K ? &k->arguments->k : &k->arguments->v;
}

const CacheTensor *side_scales(const Kernel *k, Side side) {
  return side == SIDE_K ? &k->arguments->k_scale : &k->arguments->v_scale;
}

typedef struct {
  const TileKeys *tile;
  const CacheTensor *tensor;
  Value kv_head;
} CacheRows;

static RowSource find_cache_row(const void *context, int first, int span, Value more) {
  const CacheRows *rows = context;
  CacheRow row = tile_row(rows->tile, first, span, more);
  return (RowSource){row.live, cache_address(rows->tensor, row, rows->kv_head)};
}

void cache_copy(const Kernel *k, const Plane *plane, Value at, Crew crew, const TileKeys *tile,
                const CacheTensor *tensor, Value kv_head) {
  plane_copy(k, plane, at, crew, find_cache_row, &(CacheRows){tile, tensor, kv_head});
}

void stage_copy(const Kernel *k, const Stage *stage, Value at, Crew crew, const TileKeys *tile,
                Value kv_head) {
  for (Side s = 0; s < (k->fields->value_in_key ? SIDE_V : SIDE_COUNT); s++) {
    cache_copy(k, &stage->sides[s].rows, at, crew, tile, side_tensor(k, s), kv_head);
    if (stage->sides[s].scales.bytes)
      cache_copy(k, &stage->sides[s].scales, at, crew, tile, side_scales(k, s), kv_head);
  }
  selected_copy(k, add(at, stage->selected), crew.thread, tile);
}

void stage_prefetch(const Kernel *k, const Stage *stage, Crew crew, const TileKeys *tile, Value kv_head) {
  int keys = int_min(tile->finder->plan->keys, WARP), span = crew.threads / keys * LINE_BYTES;
  CacheRow row = tile_row(tile, 0, 1, modulo(crew.thread, keys));
  Value lane_byte = mul(divide(crew.thread, keys), LINE_BYTES);
  for (Side s = 0; s < (k->fields->value_in_key ? SIDE_V : SIDE_COUNT); s++) {
    Value address = add(cache_address(side_tensor(k, s), row, kv_head), to_u64(lane_byte));
    for (int byte = 0, row_bytes = stage->sides[s].rows.row_bytes; byte < row_bytes; byte += span)
      hw(k->b, PREFETCH, .in = {add(address, byte)},
         .when = GUARD(both(row.live, lt(lane_byte, row_bytes - byte))));
  }
}

void selected_copy(const Kernel *k, Value at, Value thread, const TileKeys *tile) {
  const KeyFinder *finder = tile->finder;
  for (int w = 0; w < finder_words(finder) && k->fields->topk; w++) {
    Value place = add(thread, run_start(finder, w));
    store_shared(k->b, both(lt(thread, finder->run), lt(place, finder->plan->keys)), mad(place, 4, at),
                 tile->keys[w]);
  }
}

Value *token_scales(const Kernel *k, const StageSide *side, Value at, Value first, const int *offsets,
                    int count) {
  if (!side->scales.bytes || coefficients_of(side) != COEFFICIENTS_SCALE_BESIDE)
    return nullptr;
  Value *scales = NEW_VALUES(k, count);
  for (int i = 0; i < count; i++) {
    Value address = plane_address(k, &side->scales, at, add(first, offsets[i]), const_i32(0));
    scales[i] = real_of_word(k->b, side->scales.row_bytes == 4 ? DTYPE_F32 : k->fields->scale_dtype,
                             load_shared_words(k->b, ALWAYS, address, side->scales.row_bytes, nullptr));
  }
  return scales;
}

Value head_scale(const Kernel *k, Side side, Value kv_head) {
  StageSide stored = side_of(k->fields, side);
  if (coefficients_of(&stored) != COEFFICIENTS_SCALE_BESIDE || k->fields->kv_scaling == SCALING_TOKEN)
    return const_f32(1);
  const CacheTensor *scales = side_scales(k, side);
  Value address = step_address(scales->base, kv_head, scales->head_stride);
  Dtype dtype = k->fields->scale_dtype;
  return real_of_word(k->b, dtype,
                      load_global_words(k->b, ALWAYS, address, dtype_bytes(dtype), CACHING_PLAIN, nullptr));
}
