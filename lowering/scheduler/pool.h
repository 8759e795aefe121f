// What the pool's files share. A *unit* is a row tile for one KV head. One block decides for each row tile
// how its units are cut and where they go, and a second kernel writes their items.
#pragma once

#include "lowering/scheduler/prepare.h"

typedef struct {
  const Prepare *p;
  const Queue *queue;
  Value first_cut;    // row tiles from this one on may be split
  Value tail;         // the first row tile of the tail; without one, their count
  Value piece_length; // f32: the most key tiles in a piece
  Value sorted_from;  // i64: the units that start at or after this many key tiles are sorted
} Pool;

// Where a row tile's items go. Each head's splits follow one another.
typedef struct {
  Value splits; // 0: the tile is the line's
  Value first_slot;
  Value first_item, head_stride; // for the heads that keep their order
  Value first_sorted_head, kind, place_in_class, unused;
} Placement;

static_assert(4 * sizeof(Placement) / sizeof(Value) == POOL_PLACEMENT_BYTES, "the list has room for it");

static inline Value placement_address(const WorkList *list, Value index) {
  return step_address(list->pool_placements, index, POOL_PLACEMENT_BYTES);
}

// Fills in all of `pool` but sorted_from, and gives the key tiles of its tail.
Value plan_cuts(Pool *pool, Value line_blocks);
Value choose_splits(const Pool *pool, Value index, Outline outline);

// The length with which `blocks` end soonest, for the row tiles from first_cut on, which have `tiles`. All
// f32.
Value choose_piece_length(const Pool *pool, Value tiles, Value blocks);
Value count_pieces(const Pool *pool, Outline outline, Value length);
