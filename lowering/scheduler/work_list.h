// Where everything lies in the work list and the workspace, and which kernels a call runs.
//
// There are two queues. The *line* holds sequences with few query rows: their tiles are laid end to end
// and cut into equal shares, one for each block. The *pool* holds the rest, as items that blocks claim
// one at a time, the longest last ones first.
#pragma once

#include "lowering/scheduler/item.h"

typedef enum { QUEUE_LINE, QUEUE_POOL, QUEUE_COUNT } QueueKind;

enum {
  MAX_BLOCKS = 1024,
  MAX_FORCED_SPLITS = 128,
  POOL_MOST_WAVES = 4, // of split pieces
  SEQUENCE_BYTES = ITEM_OFFSET(kv_head),
};

// Host values. Counts are i32; addresses and sizes are i64.
typedef struct {
  QueueKind kind;
  const KernelPlan *plan; // of its widest kernel; NULL if there is none
  Value runs;             // in this call
  Value may_split;
  Value rows; // in an item
  Value blocks;
  Value first_items, items; // one for each block; all of them
  Value slot_items;         // the item behind each slot
  Value arrivals;           // for each slot: how many splits have finished
  Value slot_count, ticket; // words of the header
  Value slots, slot_bytes;  // in the workspace
} Queue;

typedef struct {
  Value signature_word, signature; // a list serves only calls with the shapes that it was prepared for
  Value role_runs[ROLE_COUNT];
  Value forced_splits; // 0: none
  // A sequence's record is the start of an item: `first_row` is its first row tile, `rows` their number.
  // Two more hold the tokens after and before all sequences.
  Value sequences, sequence_count;
  Value row_tiles; // items that lack only their piece of work
  Queue queues[QUEUE_COUNT];
} WorkList;

// Also sets the operation's fault_word.
WorkList work_list_declare(Operation *operation);

#define FOR_EACH_QUEUE(queue, list)                                                                          \
  for (__auto_type queue = (list)->queues + !(list)->queues->plan;                                           \
       (queue) < (list)->queues + QUEUE_COUNT && (queue)->plan; (queue)++)

static inline QueueKind role_queue(Role role) { return role == ROLE_PREFILL ? QUEUE_POOL : QUEUE_LINE; }

static inline Value item_address(const Kernel *k, Value items, Value index) {
  return step_address(items, index, item_bytes(k->operation));
}
