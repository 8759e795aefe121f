// A warpgroup's two products on wgmma, over swizzled planes. Lane 4g + c of warp w holds rows 16w + g and
// 16w + g + 8 of its 64, and columns 2c and 2c + 1 of every eight.
#pragma once

#include "lowering/parts/plane.h"
#include "lowering/parts/softmax.h"

enum { WGMMA_ROWS = 64, WARP_ROWS = 16, WGMMA_DEPTH = 16 };

// Accumulators that the tensor cores may still be writing.
typedef struct {
  Value *values;
  int count;
} Pending;

// For a warp whose rows start at `first_row` of the item.
ScoreLayout warpgroup_layout(const Kernel *k, Value first_row, int keys);

// dots + Q K', where `dots` may be all zeros for none. `queries_at` is the address that the warpgroup's first
// row would have as row 0 of its plane.
Pending add_dot_products(const Kernel *k, Operand operand, Pending dots, const Plane *queries,
                         Value queries_at, const Plane *keys, Value keys_at);
// sums + P V, with P as weights_as_operand gives it.
Pending start_weighted_values(const Kernel *k, Operand operand, Value *sums, Value *weights,
                              const Plane *values, Value values_at);
// Waits until at most `later` products that were started after it are unfinished.
Value *await_product(const Kernel *k, Pending pending, int later);

// Accumulators in the order of a ScoreLayout, and that back into the first operand of a product.
Value *by_rows(const Kernel *k, const Value *accumulators, int count);
Value *weights_as_operand(const Kernel *k, Operand operand, const Value *weights, int keys);
static inline int accumulator_row(int index) { return index / 2 % 2; }
void rescale_sums(const Kernel *k, const Rescale *rescale, const Var *sums, int count);

// One of the thread's two rows: `count` values, of the columns that it holds, as elements of `dtype`.
void store_row(const Kernel *k, Value guard, Value address, Dtype dtype, const Value *values, int count);

// One warp turns its 16 rows of bf16, from `first_row` of the plane, into f16 in place. Gives the power of
// two that it divided them by to keep them in range.
Value narrow_queries(const Kernel *k, const Plane *plane, Value at, Value first_row);
