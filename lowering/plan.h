// The plan: the one place where a description's variants meet a target's limits.
#pragma once

#include "dialect/target.h"
#include "frontend/description.h"

#include <mlir-c/IR.h>

typedef enum { SCHEDULE_NONE, SCHEDULE_STREAMING, SCHEDULE_HOPPER, SCHEDULE_LATENT } Schedule;

// A call runs one of `decode` and `draft` for the sequences whose query rows fit it, and one of `prefill` and
// `large` for the rest.
typedef enum { ROLE_DECODE, ROLE_DRAFT, ROLE_PREFILL, ROLE_LARGE, ROLE_COUNT } Role;

typedef struct {
  int schedule;
  int rows;     // query rows of one KV head in a work item
  int keys;     // in a tile
  int key_step; // tiles start at multiples of this
  int stages;   // tiles in shared memory at once
  int threads, blocks_per_sm, shared_bytes;
  int resident;     // blocks that an SM has registers for: the next launch's may join this one's
  int least_piece;  // in the pool: the fewest keys that a split is worth
  int least_rows;   // of `large`: a call gets it if one sequence may have this many, and all fill the GPU
  int summaries;    // `prepare` evaluates the mask and lists the tiles that are not empty
  int head_tiles;   // in the pool: row tiles for the same queries, since heads differ in their key tiles. 0:
                    // one
  int merges_apart; // splits are joined by a launch of their own

  // Streaming. A team of warps shares its tiles; each warp has its own rows.
  int warp_rows, team_warps, teams;
  int gang;           // the most teams that walk the same keys of neighbouring heads
  int neighbours;     // teams of one warp that copy packed rows together; see plane.h
  int prefetches;     // its first tiles, before the kernel in front has ended
  int shared_queries; // Q's fragments stay in shared memory
  int paced_units;    // of a row, that are loaded from shared memory at once; 0: any number
  int hides_lanes;    // from ptxas, which then keeps no thread's addresses from item to item
  int shares;         // the kernel also holds the plan for shared prefixes
  int is_prefix;      // this is that plan: an item's rows are those of a cohort of sequences

  // Hopper and latent
  int consumers; // warpgroups that multiply
  int query_stages;
  int box_rows; // keys in one bulk copy; 0: the threads copy
  int producer_registers;
  int input_stages,
      input_bytes; // tiles of the score's streamed input in flight, and the size of its elements
  int single_tile; // the mask leaves no item more than one
  int ping_pong;
  int ascends;          // an item goes from its first keys to its last
  int overlaps_softmax; // latent: a warpgroup weighs its tile while it adds the other's
} KernelPlan;

// How the scheduler cuts a batch's decodes, in steps: the time that a block takes for a tile in each team.
typedef struct {
  int item_steps;     // what starting and finishing an item costs
  int least_share;    // of a block
  int least_piece;    // a cut that would leave less is not made
  int steps_per_gang; // a share must grow by this for a gang to be worth one more split
  int gang_part;      // the most elements of a gang's results for which it is
  int most_splits;
  int even_slack; // in percent: how much more than its share a block may get so that equal units stay whole
  int whole_keys; // where no sequence can have more, no merge is launched and a short line is not cut
  // What one SM does in a clock, which sets the line's share of the GPU beside a pool: the bytes that it can
  // stream when memory is not the limit, and the FLOPs of the pool's kernel.
  int sm_bytes, sm_flops;
} LinePlan;

// When decodes that start with the same pages read them together.
typedef struct {
  int least_keys, least_members;
  int least_saving; // over the whole batch, in steps for each block
  int step_cost;    // of a cohort, in percent of a decode's step on an SM that memory does not hold up
  int even_slack;   // in percent: how much longer the call may take so that all cohorts are cut alike
} SharingPlan;

typedef struct {
  int threads; // of the block that surveys and balances
} PreparePlan;

typedef struct {
  int heads; // of one token, that a warp stores
  int warps; // in a block
} AppendPlan;

typedef struct {
  KernelPlan kernels[ROLE_COUNT];
  AppendPlan append;
  LinePlan line;
  KernelPlan prefix;
  LinePlan prefix_line;
  SharingPlan sharing;
  int merge_chunks; // of a row, that a merging thread takes
  PreparePlan prepare;
} Plan;

const char *role_name(Role role);
void plan_write(MlirOperation operation, const Plan *plan);
// False, with a diagnostic, if the operation has no whole plan.
bool plan_read(MlirOperation operation, Plan *plan);

// Whether the contract asks no more of the results than bf16 gives.
static inline bool has_bf16_bound(const Fields *fields) {
  return fields->dtype == DTYPE_BF16 || fields->out_dtype == DTYPE_BF16;
}

static inline int group_size(const Fields *fields) { return fields->heads / fields->kv_heads; }
static inline bool has_lone_heads(const Fields *fields, const KernelPlan *plan) {
  return plan->head_tiles > fields->kv_heads;
}
// A sequence's queries are packed as rows, token by token. With `topk` no item holds two tokens.
static inline int rows_per_token(const Fields *fields, const KernelPlan *plan) {
  if (has_lone_heads(fields, plan))
    return 1;
  return fields->topk ? int_round_up(group_size(fields), plan->rows) : group_size(fields);
}
