// Runs seeded cases through a kernel and the reference: the work of `attnc check`.
#pragma once

#include "tools/attnc/cases/verify.h"
#include "tools/attnc/device.h"

typedef struct {
  DeviceOptions device;
  int size; // a CaseSize, or -1 for what suits the device
  int64_t seed, cases, splits;
  const char *batch_text;
  BatchSpec batch;
  bool faults, verbose;
  int64_t random, seconds, jobs;
} CheckOptions;

typedef struct {
  int passed, failed;
  Errors worst;     // among those that passed
  bool device_lost; // a GPU fails everything after an error in a kernel
} Tally;

// Settles the options that depend on the device.
bool check_open_device(CheckOptions *options, attnc_device **device, attnc_error *error);

// The options that a command needs to repeat a check, but for its seed and number of cases.
const char *check_repeat_options(Arena *arena, const CheckOptions *options);

// Writes an account of a failure to `log` if `explain`, and with --verbose a line in any event.
bool check_case(const Description *description, attnc_device *device, const attnc_kernel *kernel,
                const CheckOptions *options, uint64_t seed, bool explain, Tally *tally, FILE *log);

// Checks random descriptions; returns the exit status.
int check_random_descriptions(const CheckOptions *options);
