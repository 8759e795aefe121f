#include "tools/attnc/mask_map.h"

#include "lowering/hooks/preview.h"

#include <inttypes.h>

enum { MAX_TILES = 1 << 26 };

void evaluate_nodes(const Expr *nodes, int count, const Element *at, Expr *values) {
  for (int i = 0; i < count; i++) {
    Expr node = nodes[i];
    for (int j = 0; j < node.operand_count; j++)
      node.operands[j] = &values[node.operands[j] - nodes];
    values[i] = (Expr){.kind = EXPR_CONSTANT, .type = node.type};
    if (node.type == EXPR_REAL)
      values[i].real = (float)evaluate_real(&node, at);
    else
      values[i].integer = evaluate_integer(&node, at);
  }
}

static void run(const MaskMap *map, const AttnFunction *function, int64_t query, int64_t key) {
  const MaskView *view = &map->view;
  Element at = {.inputs = view->inputs,
                .variables = {[VARIABLE_H] = view->head,
                              [VARIABLE_Q_POS] = view->kv_len - view->q_len + query,
                              [VARIABLE_KV_POS] = key,
                              [VARIABLE_Q_LEN] = view->q_len,
                              [VARIABLE_KV_LEN] = view->kv_len,
                              [VARIABLE_Q_IDX] = query,
                              [VARIABLE_TOKEN] = query}};
  evaluate_nodes(function->nodes, function->node_count, &at, map->values);
}

static int64_t result(const MaskMap *map, const AttnFunction *function, int index) {
  return map->values[function->results[index] - function->nodes].integer;
}

bool mask_map_sees(const MaskMap *map, int64_t query, int64_t key) {
  run(map, &map->preview->mask, query, key);
  return result(map, &map->preview->mask, 0);
}

typedef struct {
  int64_t first, end;
} Span;

static int64_t least(int64_t x, int64_t y) { return x < y ? x : y; }
static int64_t most(int64_t x, int64_t y) { return x > y ? x : y; }

// A tile is visited if it meets some range of any of its rows, and full if one exact range of every row holds
// it.
static void classify_tile_row(MaskMap *map, int64_t down) {
  const MaskView *view = &map->view;
  const AttnFunction *ranges = &map->preview->ranges;
  Span any[MAX_KEY_RANGES], every[MAX_KEY_RANGES];
  for (int i = 0; i < MAX_KEY_RANGES; i++) {
    any[i] = (Span){view->kv_len, 0};
    every[i] = (Span){0, map->preview->facts.range_exact[i] ? view->kv_len : 0};
  }
  for (int64_t query = down * view->tile_rows; query < least((down + 1) * view->tile_rows, view->q_len);
       query++) {
    run(map, ranges, query, 0);
    for (int i = 0; i < map->range_count; i++) {
      Span row = {most(result(map, ranges, 2 * i), 0), least(result(map, ranges, 2 * i + 1), view->kv_len)};
      every[i] = (Span){most(every[i].first, row.first), least(every[i].end, row.end)};
      if (row.first < row.end)
        any[i] = (Span){least(any[i].first, row.first), most(any[i].end, row.end)};
    }
  }
  for (int64_t across = 0; across < map->tiles_across; across++) {
    Span keys = {across * view->tile_keys, least((across + 1) * view->tile_keys, view->kv_len)};
    TileKind kind = TILE_EMPTY;
    for (int i = 0; i < map->range_count && kind != TILE_FULL; i++)
      if (any[i].first < keys.end && keys.first < any[i].end)
        kind = every[i].first <= keys.first && keys.end <= every[i].end ? TILE_FULL : TILE_PARTIAL;
    map->tiles[down * map->tiles_across + across] = kind;
    map->tile_counts[kind]++;
  }
}

bool mask_map_create(Arena *arena, MaskView view, MaskMap *map, attnc_error *error) {
  MaskPreview *preview = ARENA_NEW(arena, MaskPreview, 1);
  *map = (MaskMap){.view = view,
                   .preview = preview,
                   .tiles_down = (view.q_len - 1) / view.tile_rows + 1,
                   .tiles_across = (view.kv_len - 1) / view.tile_keys + 1};
  int64_t tiles = map->tiles_down * map->tiles_across;
  if (tiles > MAX_TILES)
    return FAIL(error, "%" PRId64 " tiles are too many to draw; give a larger --tile", tiles);
  if (!preview_mask(arena, view.description, stderr, preview))
    return already_reported(error);
  map->range_count = preview->facts.range_count;
  for (int i = 0; i < map->range_count; i++)
    map->exact_count += preview->facts.range_exact[i];
  map->values = ARENA_NEW(arena, Expr, int_max(preview->mask.node_count, preview->ranges.node_count));
  map->tiles = ARENA_NEW(arena, uint8_t, tiles);
  for (int64_t down = 0; down < map->tiles_down; down++)
    classify_tile_row(map, down);
  return true;
}
