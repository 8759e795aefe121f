// Dropout's random stream, which depends on the element alone.
#pragma once

#include "lowering/kernel.h"

typedef struct {
  Value seed[2], offset[2];
} RandomStream;

RandomStream random_stream_open(const Kernel *k);
// Zeroes the dropped weights of one row. Weight i is of key origin + lane_key + offsets[i], where `origin`
// is a multiple of `step`, which is 16 or 32, and lane_key + offsets[i] % 8 is below 8.
void drop_weights(const Kernel *k, const RandomStream *stream, const Query *query, Value origin, int step,
                  Value lane_key, const int *offsets, int count, Value *weights);
