// From dot products to weights: scales, score, mask, the running softmax and dropout, for any schedule.
#pragma once

#include "lowering/parts/dropout.h"
#include "lowering/scheduler/key_tiles.h"

enum { MAX_THREAD_ROWS = 8, MAX_THREAD_KEYS = 64 };

// The elements of a tile that one thread holds, as [row * key_count + key].
typedef struct {
  int row_count, key_count;
  Value rows[MAX_THREAD_ROWS]; // of the item
  Value lane_key;
  int key_offsets[MAX_THREAD_KEYS]; // key i of the thread is key lane_key + key_offsets[i] of the tile
  int peer_mask;                    // the lane bits that vary among the threads that share a row
} ScoreLayout;

typedef struct {
  const Kernel *k;
  const KernelPlan *plan;
  const Item *item;
  const ScoreLayout *layout;
  Query queries[MAX_THREAD_ROWS];
  RowTerms *score_rows[MAX_THREAD_ROWS], *mask_rows[MAX_THREAD_ROWS];
  KeyRange ranges[MAX_THREAD_ROWS][MAX_KEY_RANGES];
  Value sinks[MAX_THREAD_ROWS]; // for finish_row: read early, since nothing hides a miss then
  RandomStream random;
  Var *tops, *sums;
  Var value_power; // a power of two at least half of every V scale so far
  Var *kept_units; // with dropout and f16 weights: what a weight of 1 stands for in each row
  Value value_factor;
  // softmax_step sets these
  bool tops_are_natural; // else they are in powers of two
  bool scales_values;
} Softmax;

typedef struct {
  KeyTile tile;
  const Value *selected;                  // with `topk`: each key, or -1
  const Value *key_scales, *value_scales; // for each key, or NULL
  const Value *streamed;                  // see score_tile
} TileFacts;

// What the sums of weighted values so far must be multiplied by. Mostly nothing is needed.
typedef struct {
  Value needed; // the same in every lane
  Value factors[MAX_THREAD_ROWS];
} Rescale;

Softmax softmax_open(const Kernel *k, const KernelPlan *plan, const Item *item, const ScoreLayout *layout,
                     Value kv_head, Value scale);
// Replaces a tile's dot products by weights below 2^15, V's scales included.
Rescale softmax_step(Softmax *softmax, const TileFacts *facts, Value *elements);
// Moves to the references that another softmax of the same rows has reached, so that its weights can be
// added.
Rescale softmax_follow(const Softmax *softmax, const Value *tops, Value value_power);

typedef struct {
  Value top, sum;     // as in a Part
  Value value_factor; // brings the row's weighted values to the same terms
} RowTotals;
RowTotals softmax_totals(const Softmax *softmax, int row);
