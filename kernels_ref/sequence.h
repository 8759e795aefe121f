// One sequence of a batch: which tokens are its own, where its keys lie, and what is wrong with either.
#pragma once

#include "kernels_ref/operands.h"

typedef struct {
  int64_t index;
  int64_t first_token, q_len, kv_len;
  int64_t first_q_pos, first_kv_pos;
  int64_t start;   // its first row in a contiguous cache
  uint32_t faults; // with any, only first_token and q_len mean something: they cover the rows that are lost
} Sequence;

typedef struct {
  int64_t block, row;
} CachePlace;

Sequence sequence_at(const Operands *operands, int64_t index);
// False if the key's page is not in the cache.
bool sequence_locate(const Operands *operands, const Sequence *sequence, int64_t key, CachePlace *place);
// Row `head` of query or new key `q_idx`, rotated if the description says so.
void sequence_load_rotated(const Operands *operands, const Sequence *sequence, const View *tensor,
                           int64_t q_idx, int head, double *values);
// Whether a new key could not be stored, because its slot is not in the cache.
bool sequence_has_bad_slot(const Operands *operands, const Sequence *sequence);
// Stores its new keys and values, and returns the faults met.
uint32_t sequence_append(const Operands *operands, const Sequence *sequence);
