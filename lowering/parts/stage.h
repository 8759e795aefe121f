// One tile of the cache in shared memory, as it is stored, with all that goes with it.
#pragma once

#include "lowering/format.h"
#include "lowering/parts/addressing.h"
#include "lowering/parts/plane_copy.h"

typedef enum { SIDE_K, SIDE_V, SIDE_COUNT } Side;

typedef struct {
  Format format;
  int dim;             // of the stored row
  int first, elements; // the part of the row that is used
  Plane rows, scales;  // scales for each token, if any
} StageSide;

typedef struct {
  StageSide sides[SIDE_COUNT];
  int selected; // with `topk`, the offset of each key's index
  int bytes;
} Stage;

// Without its planes.
StageSide side_of(const Fields *fields, Side side);
// Of all of V and its weights: where V reaches into a tail, the tail's.
Operand value_operand(const Fields *fields);
Stage stage_layout(const Fields *fields, int keys);
void stage_copy(const Kernel *k, const Stage *stage, Value at, Crew crew, const TileKeys *tile,
                Value kv_head);
// Into L2.
void stage_prefetch(const Kernel *k, const Stage *stage, Crew crew, const TileKeys *tile, Value kv_head);
void cache_copy(const Kernel *k, const Plane *plane, Value at, Crew crew, const TileKeys *tile,
                const CacheTensor *tensor, Value kv_head);

// With `topk`, a crew's first warp stores each key's index.
void selected_copy(const Kernel *k, Value at, Value thread, const TileKeys *tile);

const CacheTensor *side_tensor(const Kernel *k, Side side);
const CacheTensor *side_scales(const Kernel *k, Side side);
bool has_token_scales(const Fields *fields, Side side);
bool has_row_coefficients_beside(const Fields *fields, Side side);
// The scales of keys first + offsets[i], where a format has a plain scale for each token; else nullptr.
Value *token_scales(const Kernel *k, const StageSide *side, Value at, Value first, const int *offsets,
                    int count);
// A format's plain scale for a whole head or tensor; else 1.
Value head_scale(const Kernel *k, Side side, Value kv_head);
