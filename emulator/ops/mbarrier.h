// What copies need of mbarriers.
#pragma once

#include "emulator/machine.h"

Mbarrier *mbarrier_at(Thread *t, uint32_t address);
// The stamp of a write that is over when the current phase is.
Stamp mbarrier_stamp(const Thread *t, const Mbarrier *barrier);
void mbarrier_arrive(Thread *t, Mbarrier *barrier);
void mbarrier_complete_bytes(Thread *t, Mbarrier *barrier, uint32_t bytes);
