// The key tiles that a run of query rows visits, and which of them need the mask.
#pragma once

#include "lowering/scheduler/item.h"

typedef struct {
  Value origin;  // its first key; with `topk`, its first place in the token's list
  Value partial; // some row does not see some key
} KeyTile;

KeyTile key_tile_at(const Kernel *k, const KernelPlan *plan, const Item *item, Value ordinal);

// A query's ranges in keys of its sequence, cut to [0, kv_len].
void query_key_ranges(const Kernel *k, const Item *item, const Query *query, KeyRange *ranges);

// Fills in the ranges and end_tile of an item whose sequence and rows are known, and gives their hull.
// The sizes are run-time values here, so that one `prepare` serves every role.
typedef struct {
  Value keys, key_step, rows_per_token;
} TileShape;
KeyRange find_key_tiles(const Kernel *k, TileShape shape, Item *item);
