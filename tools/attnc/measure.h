// Times a case on a GPU with a cold L2 cache, and checks what the timed calls computed.
#pragma once

#include "runtime/timing.h"
#include "tools/attnc/cases/verify.h"
#include "tools/attnc/cases/workload.h"

typedef struct {
  Workload workload;
  int copies;                   // of the tensors; a graph has one call on each
  double launch_us, prepare_us; // on the GPU, for one call
  double host_us;               // that attnc_launch takes to return
  int sampled_tokens;
  Errors errors;
} Measurement;

// A case on a device, in enough copies, to time any number of kernels on.
typedef struct {
  const Case *c;
  const DriverTiming *timing;
  Timer *timer;
  Workload workload;
  Resident *copies;
  int count;
  bool *sampled; // by token; NULL until `reference` is there
  Reference reference;
} Bench;

// Close it after a failure too.
bool bench_open(const Case *c, attnc_device *device, Bench *bench, attnc_error *error);
void bench_close(Bench *bench);
// As `measure`. A quick one pauses less, and leaves out the host's time.
bool bench_measure(Bench *bench, const attnc_kernel *kernel, bool quick, Measurement *measurement,
                   FILE *complaints, attnc_error *error);

// The device must have a timing table. A wrong result is a failure, and is explained on `complaints`.
bool measure(const Case *c, attnc_device *device, const attnc_kernel *kernel, Measurement *measurement,
             FILE *complaints, attnc_error *error);
