// Times a case on a GPU with a cold L2 cache, and checks what the timed calls computed.
#pragma once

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

// The device must have a timing table. A wrong result is a failure, and is explained on `complaints`.
bool measure(const Case *c, attnc_device *device, const attnc_kernel *kernel, Measurement *measurement,
             FILE *complaints, attnc_error *error);
