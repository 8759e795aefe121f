// A ring of shared-memory slots between warps that fill them and warps that use them.
#pragma once

#include "lowering/kernel.h"

// Each side has its own copy, and so its own cursor.
typedef struct {
  const Kernel *k;
  Value slots, barriers;
  int stages, slot_bytes;
  Var cursor;
  // One lane may arrive for its warp, but compute-sanitizer's racecheck cannot follow that. So where threads
  // read or write the slots themselves, each arrives.
  bool every_lane;
} Ring;

static inline int ring_barrier_bytes(int stages) { return 2 * 8 * stages; }

Ring ring_open(const Kernel *k, Value slots, int slot_bytes, Value barriers, int stages);
// For warps that are on both sides.
Ring ring_other_side(const Ring *ring);
// By one thread, before a barrier. Each warp of either side arrives once for each slot.
void ring_init(const Ring *ring, int filling_warps, int using_warps);

// The address of the slot at the cursor.
Value ring_slot(const Ring *ring);
Value ring_await_vacant(const Ring *ring);
// The slot will not be full before the warp's asynchronous copies so far have landed.
void ring_include_copies(const Ring *ring);
// These three end a warp's filling of the slot: it is full now, when the warp's asynchronous copies have
// landed, or when `bytes` of bulk copies have. Those signal the barrier that ring_expect gives.
void ring_fill(const Ring *ring);
void ring_fill_after_copies(const Ring *ring);
Value ring_expect(const Ring *ring, Value bytes);

Value ring_await_full(const Ring *ring);
void ring_release(const Ring *ring);

// For a ring that only signals, and whose slots nobody releases: waits for the next signal. ring_meet first
// gives its own.
void ring_receive(const Ring *ring);
void ring_meet(const Ring *ring);
