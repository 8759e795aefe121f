#include "emulator/ops/mbarrier.h"

#include "emulator/operations.h"
#include "emulator/scheduler.h"
#include "emulator/shared_memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { MAX_COUNT = (1 << 20) - 1 };

// Its eight bytes of shared memory hold this plus its index, so that overwriting it shows.
static const uint64_t SIGNATURE = 0x6d62617272696500;

static void describe(const Queue *queue, char *text, size_t size) {
  const Mbarrier *barrier = (const Mbarrier *)queue;
  (void)snprintf(text, size,
                 "phase %d of the mbarrier at offset %u, which lacks %d of %d arrivals and %" PRId64 " bytes",
                 barrier->completed - barrier->completed_at_init, barrier->address - SHARED_BASE,
                 barrier->missing, barrier->expected, barrier->bytes);
}

void emulate_mbarrier_init(Thread *t) {
  Machine *m = t->machine;
  uint32_t address = t->frame.in[0].i, arrivals = t->frame.in[1].i;
  if (arrivals < 1 || arrivals > MAX_COUNT)
    thread_fault(t, "an mbarrier counts 1 to %d arrivals, not %u", MAX_COUNT, arrivals);
  Mbarrier *barrier = m->mbarriers;
  while (barrier < m->mbarriers + m->mbarrier_count && barrier->address != address)
    barrier++;
  if (barrier == m->mbarriers + m->mbarrier_count) {
    *barrier = (Mbarrier){.queue.describe = describe, .address = address, .agent = thread_new_agent(t)};
    m->mbarrier_count++;
  }
  barrier->expected = barrier->missing = (int)arrivals;
  barrier->bytes = 0;
  barrier->completed_at_init = barrier->completed;
  uint64_t signature = SIGNATURE + (barrier - m->mbarriers);
  shared_store(t, address, &signature, sizeof signature);
}

Mbarrier *mbarrier_at(Thread *t, uint32_t address) {
  Access access = access_now(t, ACCESS_PADDING, t->lane);
  uint64_t signature;
  memcpy(&signature, shared_access(t, address, sizeof signature, &access), sizeof signature);
  uint64_t index = signature - SIGNATURE;
  if (index >= (uint64_t)t->machine->mbarrier_count || t->machine->mbarriers[index].address != address)
    thread_fault(t, "shared offset %u holds no initialised mbarrier", address - SHARED_BASE);
  return &t->machine->mbarriers[index];
}

Stamp mbarrier_stamp(const Thread *t, const Mbarrier *barrier) {
  return thread_stamp(t, barrier->agent, LANE_ALL, barrier->completed + 1);
}

static void advance(Thread *t, Mbarrier *barrier) {
  if (barrier->bytes > MAX_COUNT || barrier->bytes < -MAX_COUNT)
    thread_fault(t, "an mbarrier counts at most %d bytes, not %" PRId64, MAX_COUNT, barrier->bytes);
  if (barrier->missing || barrier->bytes)
    return;
  barrier->missing = barrier->expected;
  barrier->arriving.of[barrier->agent].done = ++barrier->completed;
  clock_join(&barrier->released, &barrier->arriving, t->machine->agent_count);
  queue_wake(t->machine, &barrier->queue);
}

void mbarrier_arrive(Thread *t, Mbarrier *barrier) {
  if (!barrier->missing)
    thread_fault(t, "one arrival too many: the mbarrier at offset %u has all %d, and lacks %" PRId64 " bytes",
                 barrier->address - SHARED_BASE, barrier->expected, barrier->bytes);
  barrier->missing--;
  warp_release(t->warp, &barrier->arriving);
  advance(t, barrier);
}

void mbarrier_complete_bytes(Thread *t, Mbarrier *barrier, uint32_t bytes) {
  barrier->last_load = t->site;
  barrier->last_load_phase = barrier->completed + 1;
  barrier->bytes -= bytes;
  advance(t, barrier);
}

void emulate_mbarrier_arrive(Thread *t) { mbarrier_arrive(t, mbarrier_at(t, t->frame.in[0].i)); }

void emulate_mbarrier_expect(Thread *t) {
  Mbarrier *barrier = mbarrier_at(t, t->frame.in[0].i);
  barrier->bytes += t->frame.in[1].i;
  mbarrier_arrive(t, barrier);
}

void emulate_mbarrier_wait(Thread *t) {
  Mbarrier *barrier = mbarrier_at(t, t->frame.in[0].i);
  uint32_t parity = t->frame.in[1].i;
  if (parity > 1)
    thread_fault(t, "a parity is 0 or 1, not %u", parity);
  while ((uint32_t)(barrier->completed - barrier->completed_at_init) % 2 == parity)
    thread_sleep(t, &barrier->queue);
  int32_t *observed = &barrier->observed_by[t->warp->id];
  if (*observed < barrier->completed)
    clock_join(&t->warp->clock, &barrier->released, t->machine->agent_count);
  *observed = barrier->observed = barrier->completed;
}
