// The kernels behind attnc_prepare. One block surveys the batch, fills the line and orders the pool; then
// the whole GPU writes the pool's items. A mask that needs more than a block has the survey run apart.
#pragma once

#include "lowering/scheduler/survey.h"

bool emit_prepare(const Operation *operation, const WorkList *list);

// For the queues' own files.

enum { PREPARE_TABLE_WORDS = 2 * MAX_BLOCKS, PREPARE_NOTE_WORDS = 8 };

typedef struct {
  const Kernel *k;
  const WorkList *list;
  Value row_tile_count;
  // Shared memory, for the queue being filled: PREPARE_TABLE_WORDS, and PREPARE_NOTE_WORDS for each thread
  Value table, notes;
  // For each queue: its row tiles, their key tiles in all, and the most in one
  Value row_tiles[QUEUE_COUNT], tiles[QUEUE_COUNT], longest[QUEUE_COUNT];
} Prepare;

static inline Value note_address(const Prepare *p, Value thread, int word) {
  return add(mad(thread, 4, p->notes), 4 * word * p->k->threads);
}

// Stores split `item->split` as item `index` of the queue.
void store_piece(const Kernel *k, const WorkList *list, const Queue *queue, Value index, const Item *item);
// Sets the piece's tiles to its even share of `tiles`, in whole multiples of `multiple`.
void cut_evenly(Item *item, Value tiles, Value multiple);

// Moves the prefixes that are worth sharing from their sequences' row tiles to those of cohorts, and gives
// the number of cohorts. Works in shared memory from `table` on.
enum { COHORT_SEARCH_WORDS = 8 * MOST_SHARERS };
Value find_cohorts(const Prepare *p);

// `busy_blocks` of the line's blocks get work.
void fill_line(const Prepare *p, const Queue *queue, Value busy_blocks);
// `line_blocks` of the SMs start with decodes.
void order_pool(const Prepare *p, const Queue *queue, Value line_blocks);
bool emit_pool_items(const Operation *operation, const WorkList *list);
