// One warp's two products on mma.sync, straight from a stage in any format.
//
// Both are transposed, S' = K Q' and O' = V' P', so that the cache is the 16-row operand: it is unpacked in
// registers, and as few as 8 query rows fill the other. Lane 4g + c then holds keys g, g + 8, ... of rows
// 2c and 2c + 1 of every eight.
#pragma once

#include "lowering/parts/softmax.h"
#include "lowering/parts/stage.h"

enum { MMA_KEYS = 16, MMA_ROWS = 8 };

typedef struct {
  const Kernel *k;
  const KernelPlan *plan;
  const Stage *stage;
  ScoreLayout layout;
  Value *queries;      // fragments: [step][term][eight rows][2]; nullptr if they are in shared memory
  Value query_store;   // this lane's place there
  Value *query_powers; // for each row: undoes the scaling of Q into f16's range; or nullptr
  Value *query_sums;   // [group][row], for formats with a shift
  Var *sums;           // O': [16 columns][eight rows][4]
  int sum_count;
} WarpProducts;

// The registers of a lane's Q fragments and of its part of O.
int query_fragment_words(const Fields *fields, int warp_rows);
int output_fragment_words(const Fields *fields, int warp_rows);

// The warp has the item's rows from `first_row`, which lie in `plane`.
WarpProducts warp_products_open(const Kernel *k, const KernelPlan *plan, const Stage *stage, Value first_row);
void warp_take_queries(WarpProducts *products, const Plane *plane, Value at, Value query_store);
// In the order of `layout`. Scales beside the cache are left to the softmax.
Value *warp_dot_products(const WarpProducts *products, Value at);
// For the softmax: of each of the thread's keys, or nullptr.
Value *warp_value_scales(const WarpProducts *products, Value at);
void warp_add_values(const WarpProducts *products, Value at, const Rescale *rescale, const Value *weights,
                     const Value *value_scales);
// Writes the warp's rows as parts, from `address`.
void warp_store_parts(const WarpProducts *products, const Softmax *softmax, Value address);
