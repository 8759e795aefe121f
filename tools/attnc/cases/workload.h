// The least that a case asks of a device.
#pragma once

#include "tools/attnc/cases/case.h"

typedef struct {
  double bytes; // queries, results, inputs, new rows and the keys and values that some query sees, each once
  double flops; // of the two products, over the pairs of query and key that the mask allows
} Workload;

// Where there are many millions of pairs, it counts those of evenly spaced queries and scales up.
bool case_workload(const Case *c, Workload *workload, attnc_error *error);
