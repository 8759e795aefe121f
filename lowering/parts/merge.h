// Joins partial results and writes final ones.
#pragma once

#include "lowering/scheduler/work_list.h"

enum { PART_COLUMNS = 4 };
// A softmax's reference before it has met a key: below or equal to every finite score, and safe to subtract.
#define NO_SCORE const_f32(-FLT_MAX)

// Some columns of one row over some keys: the sums of exp(score - top), and of that times V.
// Unlike (out, lse), it loses nothing when the scores are huge.
typedef struct {
  Value top, sum, values[PART_COLUMNS];
} Part;

// In memory a part's row is f32: its columns, then top and sum. The padding spreads rows over the banks.
static inline int part_stats_offset(const Fields *fields) { return 4 * fields->value_dim; }
static inline int part_row_bytes(const Fields *fields) { return part_stats_offset(fields) + VECTOR_BYTES; }

Part part_of_words(const Value *stats, const Value *columns);

// Gives part `index`, or all zeros without touching memory where `present` is false.
typedef Part (*PartReader)(const void *context, Value index, Value present);
// In index order, with `in_flight` parts being read at once.
Part merge_parts(const Kernel *k, Value count, int in_flight, PartReader read, const void *context);

typedef struct {
  Value factor; // turns a part's values into `out`
  Value lse;
} RowResult;
// Adds the head's sink.
RowResult finish_row(const Kernel *k, Value head, Value top, Value sum);
void store_lse(const Kernel *k, Value guard, const Query *query, Value lse);
void store_result(const Kernel *k, const Query *query, Value column, const Part *part);
// Makes every row of the call NaN, with `blocks` blocks.
void spoil_all_results(const Kernel *k, Value blocks);

// An item's results are numbered by row, then head of its gang, then PART_COLUMNS columns.
typedef struct {
  Value row, head; // within the item
  Value column;
  Value slot_offset; // of its row, in a slot
  Query query;
} ResultPlace;
Value result_count(const Kernel *k, const KernelPlan *plan, const Item *item);
ResultPlace result_place(const Kernel *k, const KernelPlan *plan, const Item *item, Value index);

Value slot_address(const Queue *queue, const Item *item, Value split);
void store_part(const Kernel *k, Value row_address, Value column, const Part *part);
// Joins the item's splits and writes the results, as warp `warp` of the `warps` that share them.
void merge_splits(const Kernel *k, const Queue *queue, const KernelPlan *plan, const Item *item, Value warp,
                  Value warps);
