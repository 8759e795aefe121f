// A description that is loaded on a device. Nothing in it changes after loading.
#pragma once

#include "runtime/bind.h"
#include "runtime/program.h"

struct attnc_kernel {
  attnc_device *device;
  void *loaded; // the driver's
  const TableHeader *table;
  const BundleFunction *functions;
  Binder binder;
  uint64_t prepare_reads; // a bit for each tensor whose address a preparing step takes
  bool can_overlap;       // its code waits for the kernel before it, as that for older GPUs does not

  // Each program computes only what those above it have not.
  Instruction *checks;                      // the rules' conditions and the buffers' sizes
  Instruction *messages;                    // the rules' values
  Instruction *grids[TABLE_PHASE_COUNT];    // the steps' conditions and blocks, after `checks`
  Instruction *parameters[TABLE_MAX_STEPS]; // after the phase's `grids`
};
