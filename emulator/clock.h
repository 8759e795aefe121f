// Vector clocks say which accesses to shared memory are known to come before which.
//
// An agent is anything that accesses memory in an order of its own, and counts that order in epochs: a warp
// (the stretches between its signals), a warpgroup's tensor cores or a thread's tensor stores (committed
// groups), and the copies that complete on an mbarrier (phases). Barriers and waits pass on knowledge of
// epochs.
#pragma once

#include <stdint.h>

enum { MAX_AGENTS = 256 };

typedef struct {
  int32_t done;   // the agent's last epoch known to be over
  int32_t fenced; // and the last with a proxy fence between its end and now
} Knowledge;

typedef struct {
  Knowledge of[MAX_AGENTS];
} Clock;

static inline void epoch_raise(int32_t *epoch, int32_t to) { *epoch = to > *epoch ? to : *epoch; }

static inline void clock_join(Clock *restrict clock, const Clock *restrict other, int agent_count) {
  for (int agent = 0; agent < agent_count; agent++) {
    epoch_raise(&clock->of[agent].done, other->of[agent].done);
    epoch_raise(&clock->of[agent].fenced, other->of[agent].fenced);
  }
}

enum { EPOCH_NEVER = 0, EPOCH_IN_FLIGHT = INT32_MAX };
// Beside the lanes 0 to 31: one instruction of the whole warp, and several lanes each on its own.
enum { LANE_ALL = 32, LANE_SEVERAL };

// Who made an access, when and where.
typedef struct {
  int32_t epoch;
  uint32_t site : 18, agent : 8, lane : 6;
} Stamp;
