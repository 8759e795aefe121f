// The kernel behind attnc_prepare: one block that turns lengths into work items.
#pragma once

#include "lowering/scheduler/work_list.h"

bool emit_prepare(const Operation *operation, const WorkList *list);

// For the queues' own files.

enum { PREPARE_THREADS = 512, PREPARE_TABLE_WORDS = 2 * MAX_BLOCKS };

typedef struct {
  const Kernel *k;
  const WorkList *list;
  Value row_tile_count;
  Value table; // shared memory: PREPARE_TABLE_WORDS for the queue being filled
  // For each queue, over all of its row tiles and one KV head: key tiles in all, and the most in one
  Value tiles[QUEUE_COUNT], longest[QUEUE_COUNT];
} Prepare;

// Runs the body once for each i < count, and with `inside` false for as many more as keep the block together.
#define FOR_BLOCK(k, i, inside, count)                                                                       \
  FOR ((k)->b, batch_, 0, count, PREPARE_THREADS)                                                            \
    for (Value i = add(batch_, (k)->thread), inside = lt(i, count), *once_ = &(inside); once_; once_ = NULL)

// Combines x over the block's threads, after everything that `total` has gathered so far, and gives what
// came before this thread. With ARITH_MAX, no x is negative.
Value block_scan(const Kernel *k, Arith op, Value x, Var total);

Item row_tile_at(const Prepare *p, Value wanted, Value index);
// Stores split `item->split` as item `index` of the queue.
void store_piece(const Prepare *p, const Queue *queue, Value index, Item *item);
// Sets the piece's tiles to its even share of `tiles`, in whole multiples of `multiple`.
void cut_evenly(Item *item, Value tiles, Value multiple);

// `busy_blocks` of the line's blocks get work.
void fill_line(const Prepare *p, const Queue *queue, Value busy_blocks);
void fill_pool(const Prepare *p, const Queue *queue, Value shares_gpu);
