// The steps of case_generate, in their order, and the tensors that they add.
#pragma once

#include "tools/attnc/cases/case.h"

void draw_lengths(Case *c);
// Gives every key a row of the cache.
void draw_cache_map(Case *c);
// Adds q_base, kv_base and indices, and marks the rows that some query may see.
void draw_visibility(Case *c);
// Adds the page table or kv_starts, and slots.
void add_addressing(Case *c);
// Adds queries, cache, new rows, sinks and the scale.
void add_operands(Case *c);
void add_merge_parts(Case *c);
void add_inputs(Case *c);
void plant_fault(Case *c);

// True by chance, but never in a plain case.
static inline bool case_varies(Case *c, double probability) {
  return !c->options.plain && random_chance(&c->random, probability);
}

static inline void case_add_scalar(Case *c, const char *name, double value) {
  c->scalars[c->scalar_count++] = (attnc_scalar){name, value};
}

// As a float of any width it is NaN, and as an integer -1.
enum { POISON = 0xff };

typedef struct {
  CaseTensor tensor;   // name, type and shape
  bool dense_rows;     // the last axis is a feature axis
  unsigned broadcasts; // a bit for each axis that gets stride 0
} TensorSpec;

// `heads` and `features` are further axes unless they are negative.
TensorSpec spec_by_token(const Case *c, const char *name, attnc_dtype dtype, int heads, int features);
TensorSpec spec_by_cache_row(const Case *c, const char *name, attnc_dtype dtype, int features);
TensorSpec spec_vector(const char *name, attnc_dtype dtype, int extent);

// Full of poison, in a random layout.
const CaseTensor *case_add(Case *c, TensorSpec spec);
// As case_add for each, but tensors of one type may become views of one buffer, joined along the heads.
void case_add_together(Case *c, const TensorSpec *specs, int count);
// An i32 vector of values[0], values[step], ..., where step is in bytes.
void case_add_integers(Case *c, const char *name, const int *values, size_t step, int count);

static inline int32_t *case_integer(const Memory *memory, const CaseTensor *tensor, int64_t row, int column) {
  return case_element(memory, tensor, row, column);
}
