// Joins a member's part over its own keys with its cohort's parts over the prefix.
#pragma once

#include "lowering/parts/merge.h"
#include "lowering/scheduler/work_loop.h"

// What would be a member's or a cohort's result is only a part.
void keep_members_parts(const Work *work, const Item *item, ItemParts *parts);
// The whole block calls it after its last item, with a barrier between. It writes the results of those
// members and heads for which no other block is still at work. `notes` is member_notes_bytes of shared
// memory.
void finish_members(const Work *work, Value notes);
int member_notes_bytes(const Fields *fields, const KernelPlan *plan, const KernelPlan *prefix);
