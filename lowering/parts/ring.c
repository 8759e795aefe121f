#include "lowering/parts/ring.h"

typedef enum { FULL, VACANT } Signal;

static Value barrier_of(const Ring *ring, Signal signal) {
  return add(mad(modulo(get(ring->cursor), ring->stages), 8, ring->barriers), 8 * ring->stages * (int)signal);
}

static void advance(const Ring *ring) { set(ring->cursor, add(get(ring->cursor), 1)); }

// A new barrier counts as having finished the phase before its first, so every slot starts vacant.
static Value await(const Ring *ring, Signal signal) {
  Value lap = add(divide(get(ring->cursor), ring->stages), (int)signal);
  hw(ring->k->b, MBARRIER_WAIT, .in = {barrier_of(ring, signal), bit_and(lap, 1)});
  return ring_slot(ring);
}

static void arrive(const Ring *ring, Signal signal) {
  if (!ring->every_lane)
    sync_warp(ring->k->b);
  hw(ring->k->b, MBARRIER_ARRIVE, .in = {barrier_of(ring, signal)},
     .when = GUARD(either(ring->every_lane, eq(ring->k->lane, 0))));
  advance(ring);
}

Ring ring_open(const Kernel *k, Value slots, int slot_bytes, Value barriers, int stages) {
  return (Ring){k, slots, barriers, stages, slot_bytes, new_var(k->b, const_i32(0))};
}

Ring ring_other_side(const Ring *ring) {
  Ring other = *ring;
  other.cursor = new_var(ring->k->b, const_i32(0));
  return other;
}

void ring_init(const Ring *ring, int filling_warps, int using_warps) {
  for (int i = 0; i < 2 * ring->stages; i++)
    hw(ring->k->b, MBARRIER_INIT,
       .in = {add(ring->barriers, 8 * i),
              const_i32((i < ring->stages ? filling_warps : using_warps) * (ring->every_lane ? WARP : 1))});
}

Value ring_slot(const Ring *ring) {
  return mad(modulo(get(ring->cursor), ring->stages), ring->slot_bytes, ring->slots);
}

Value ring_await_vacant(const Ring *ring) { return await(ring, VACANT); }

void ring_fill(const Ring *ring) { arrive(ring, FULL); }

void ring_include_copies(const Ring *ring) { hw(ring->k->b, COPY_ARRIVE, .in = {barrier_of(ring, FULL)}); }

void ring_fill_after_copies(const Ring *ring) {
  ring_include_copies(ring);
  arrive(ring, FULL);
}

Value ring_expect(const Ring *ring, Value bytes) {
  Value barrier = barrier_of(ring, FULL);
  sync_warp(ring->k->b);
  hw(ring->k->b, MBARRIER_EXPECT, .in = {barrier, bytes}, .when = GUARD(eq(ring->k->lane, 0)));
  hw(ring->k->b, MBARRIER_ARRIVE, .in = {barrier},
     .when = GUARD(both(ring->every_lane, ne(ring->k->lane, 0))));
  advance(ring);
  return barrier;
}

Value ring_await_full(const Ring *ring) { return await(ring, FULL); }

void ring_release(const Ring *ring) { arrive(ring, VACANT); }

void ring_receive(const Ring *ring) {
  await(ring, FULL);
  advance(ring);
}

void ring_meet(const Ring *ring) {
  Value cursor = get(ring->cursor);
  ring_fill(ring);
  set(ring->cursor, cursor);
  ring_receive(ring);
}
