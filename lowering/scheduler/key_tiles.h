// The key tiles that a run of query rows visits, and which of them need the mask.
#pragma once

#include "lowering/scheduler/item.h"

typedef struct {
  Value origin;  // its first key; with `topk`, its first place in the token's list
  Value partial; // some row does not see some key
} KeyTile;

// With summaries this is a load. An ordinal past the item's end is allowed, and gives any tile.
KeyTile key_tile_at(const Kernel *k, const KernelPlan *plan, const Item *item, Value ordinal);

// A query's ranges in keys of its sequence, cut to [0, kv_len].
void query_key_ranges(const Kernel *k, const Item *item, const Query *query, KeyRange *ranges);

// For `prepare`

// One role of several, chosen at run time: the last that is `taken`, or else the first that has a schedule.
typedef struct {
  const KernelPlan *plans;
  Value taken[ROLE_COUNT];
} RoleChoice;

// Sets `result` to an expression in the role's `plan`. Building it for each keeps divisors constant.
#define BY_ROLE(result, role, plan, expression)                                                              \
  do {                                                                                                       \
    (result) = literal(0);                                                                                   \
    for (int role_ = 0, built_ = 0; role_ < ROLE_COUNT; role_++) {                                           \
      const KernelPlan *(plan) = &(role).plans[role_];                                                       \
      if ((plan)->schedule)                                                                                  \
        (result) = built_++ ? choose((role).taken[role_], expression, result) : (expression);                \
    }                                                                                                        \
  } while (0)

// Fills in the ranges and end_tile of an item whose sequence and rows are known. Its live range becomes
// that of its own rows. With `whole_warp`, all lanes hold the same item and share its rows.
void find_key_tiles(const Kernel *k, RoleChoice role, Item *item, bool whole_warp);
// Among the tiles of the item's ranges, whether or not it has a summary.
KeyTile range_tile_at(const Kernel *k, const KernelPlan *plan, const Item *item, Value ordinal);

// A summary has a word for each tile. Its length and start are counted in units of this many.
enum { SUMMARY_UNIT = 4 };
Value summary_entry(KeyTile tile);
Value summary_address(const Kernel *k, const Item *item, Value ordinal);
