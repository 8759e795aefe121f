// The first half of `prepare`: from the call's metadata to row tiles and the key tiles that each visits.
#pragma once

#include "lowering/scheduler/block.h"
#include "lowering/scheduler/key_tiles.h"
#include "lowering/scheduler/work_list.h"

// Which kernel serves a sequence.
RoleChoice role_of(const Kernel *k, const WorkList *list, Value q_len);
// For one block. Opens the list, writes the sequences' records and gives the number of row tiles.
Value survey_sequences(const Kernel *k, const WorkList *list);

// With `whole_warp`, all lanes ask for the same tile and share its rows.
Item row_tile_survey(const Kernel *k, const WorkList *list, Value index, bool whole_warp);
void row_tile_store(const Kernel *k, const WorkList *list, Value guard, Value index, const Item *item);
// Once every row tile has been stored.
Item row_tile_at(const Kernel *k, const WorkList *list, Value index);

// The little of a row tile that balancing reads.
typedef struct {
  Value tiles, rows, queue;
  Value live; // i1
} Outline;

Outline outline_of(const Item *item);
Outline outline_at(const Kernel *k, const WorkList *list, Value wanted, Value index);

// Whether one block is enough for the survey. If not, emit_wide_survey gives it kernels of its own.
bool surveys_in_one_block(const Operation *operation);
bool emit_wide_survey(const Operation *operation, const WorkList *list);
