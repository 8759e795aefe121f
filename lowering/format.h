// Cache formats: how each one is stored.
#pragma once

#include "frontend/description.h"
#include "runtime/include/attnc.h"

typedef struct {
  attnc_dtype dtype; // of the cache tensor
  int row_extent;    // of its last axis
  int row_bytes;
  int alignment; // that bases and strides have
  bool has_scales; // in a tensor beside the cache
  attnc_dtype scale_dtype;
  Scaling scaling;
} Storage;

// Of a cache whose rows hold `dim` elements.
Storage format_storage(const Fields *fields, Format format, int dim);
attnc_dtype tensor_dtype(Dtype dtype);
