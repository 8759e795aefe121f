// One sequence's mask and its tiles, worked out on the host from the compiler's analysis.
#pragma once

#include "kernels_ref/evaluate.h"
#include "tools/attnc/failure.h"

// Of nodes that follow their operands. values[i] becomes a constant for nodes[i], with reals rounded to f32.
void evaluate_nodes(const Expr *nodes, int count, const Element *at, Expr *values);

typedef enum { TILE_EMPTY, TILE_PARTIAL, TILE_FULL, TILE_KIND_COUNT } TileKind;

typedef struct {
  const Description *description;
  const View *inputs;
  int64_t head, q_len, kv_len, tile_rows, tile_keys;
} MaskView;

typedef struct {
  MaskView view;
  const struct MaskPreview *preview;
  Expr *values;
  int range_count, exact_count;
  int64_t tiles_down, tiles_across, tile_counts[TILE_KIND_COUNT];
  uint8_t *tiles; // a TileKind for each, row by row
} MaskMap;

bool mask_map_create(Arena *arena, MaskView view, MaskMap *map, attnc_error *error);
bool mask_map_sees(const MaskMap *map, int64_t query, int64_t key);
