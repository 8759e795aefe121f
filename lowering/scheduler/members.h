// Shared prefixes. Decodes whose tables start with the same pages form a *group*, whose first sequence is its
// *leader*. A group is divided into *cohorts*, whose query rows fill one row tile over the prefix. Each
// *member* keeps a row tile of its own for the keys after it. Members are numbered from 1, cohort by cohort.
#pragma once

#include "lowering/scheduler/work_list.h"

// All i32, in the order in which they are stored.
typedef struct {
  Value sequence, token, q_pos, kv_len;
  Value cohort, place; // its place among the cohort's members
  Value leader, keys;  // of the prefix
} Member;

enum { MEMBER_WORDS = sizeof(Member) / sizeof(Value), MEMBER_BYTES = 4 * MEMBER_WORDS, UNIT_SLOTS_BYTES = 8 };

// Loads its first `bytes`. A Query needs only a vector's.
Member member_load(const Kernel *k, Value guard, Value number, int bytes);
void member_store(const Kernel *k, Value number, const Member *member);
Query member_query(const Member *member, Value h);

// The list with the cohorts' row tiles in place of the sequences'.
WorkList list_of_cohorts(const WorkList *list);
Value unit_slots_address(const Kernel *k, const WorkList *list, Value cohort, Value kv_head);
Value member_arrivals(const Kernel *k, const WorkList *list, Value number, Value kv_head);

// How many of their first `keys` keys two sequences have on the same pages. The whole warp calls it.
Value common_keys(const Kernel *k, Value sequence, Value other, Value keys);
// Whether not reading `saved_keys` (i64) makes up for what sharing costs a call.
Value sharing_pays(const Operation *operation, Value saved_keys, Value blocks);
