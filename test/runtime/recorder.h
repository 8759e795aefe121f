// A device that runs nothing and records what it is asked to launch.
#pragma once

#include "runtime/bundle_format.h"
#include "runtime/driver.h"

enum { RECORDER_SM_COUNT = 4 };

typedef struct {
  attnc_device device;
  int launch_count;
  int functions[TABLE_MAX_STEPS]; // of the first launches
  // Of the last launch.
  DriverLaunch launch;
  int64_t parameters[TABLE_MAX_PARAMETERS]; // their first eight bytes
  DriverRegion regions[TABLE_MAX_TENSORS + TABLE_BUFFER_COUNT];
} Recorder;

void recorder_init(Recorder *recorder);

// Repairs the size and checksum of a copy, so that only validation stands between the damage and the runtime.
// If it opens, loads and calls each kernel. Returns the number of launches, or -1 if it was refused.
int exercise_damaged_bundle(const void *bytes, size_t size);
