// cp.async. A copy reads its source and lands only when it is waited for.
#include "emulator/global_memory.h"
#include "emulator/operations.h"
#include "emulator/ops/mbarrier.h"
#include "emulator/shared_memory.h"

#include <string.h>

typedef struct {
  const void *source; // NULL: zeros
  uint32_t address, bytes;
  int32_t group;
  Stamp stamp; // in flight, or the phase of the mbarrier that it has landed on
} Copy;

static Copy *first_copy(const Thread *t) { return (Copy *)t->copies.bytes; }
static size_t copy_count(const Thread *t) { return t->copies.size / sizeof(Copy); }

void emulate_copy_async(Thread *t) {
  const Slot *in = t->frame.in;
  uint32_t bytes = 1U << t->site->imm[0];
  Access access = {ACCESS_WRITE, t->lane, thread_stamp(t, t->warp->id, t->lane, EPOCH_IN_FLIGHT)};
  shared_access(t, in[0].i, bytes, &access);
  const void *source = in[2].p ? NULL : global_access(t, in[1].l, bytes, bytes, false);
  *(Copy *)thread_log(t, &t->copies, sizeof(Copy)) =
      (Copy){source, in[0].i, bytes, t->copy_groups, access.stamp};
}

static void land(Thread *t, Copy *copy, int agent, int32_t epoch) {
  copy->stamp.agent = agent;
  copy->stamp.epoch = epoch;
  uint8_t *to = shared_land(t, copy->address, copy->bytes, copy->stamp);
  if (copy->source)
    memcpy(to, copy->source, copy->bytes);
  else
    memset(to, 0, copy->bytes);
}

void emulate_copy_commit(Thread *t) { t->copy_groups++; }

void emulate_copy_wait(Thread *t) {
  Copy *copies = first_copy(t);
  size_t over = 0;
  for (; over < copy_count(t) && copies[over].group < t->copy_groups - t->site->imm[0]; over++) {
    Stamp stamp = copies[over].stamp;
    if (stamp.epoch == EPOCH_IN_FLIGHT)
      land(t, &copies[over], t->warp->id, t->warp->epoch);
    else
      epoch_raise(&t->warp->clock.of[stamp.agent].done, stamp.epoch);
  }
  t->copies.size -= over * sizeof(Copy);
  if (over)
    memmove(copies, copies + over, t->copies.size);
}

void emulate_copy_arrive(Thread *t) {
  Mbarrier *barrier = mbarrier_at(t, t->frame.in[0].i);
  Stamp phase = mbarrier_stamp(t, barrier);
  Copy *copies = first_copy(t);
  for (size_t i = copy_count(t); i > 0 && copies[i - 1].stamp.epoch == EPOCH_IN_FLIGHT; i--)
    land(t, &copies[i - 1], barrier->agent, phase.epoch);
  mbarrier_arrive(t, barrier);
}
