// A call's arguments, found by name and checked against the description.
#pragma once

#include "kernels_ref/view.h"

typedef struct {
  View rows, scales; // both indexed by block, row and KV head
  Format format;
  int dim;
} CacheView;

typedef struct {
  const Fields *fields;
  int64_t tokens, batch;
  View q, k_new, v_new, indices, slots, positions;
  CacheView k, v;
  View q_offsets, kv_lens, kv_starts, page_table, q_base, kv_base, sinks, rope_freqs, rng;
  View inputs[MAX_INPUTS];
  View part_out, part_lse;
  double scale, max_q_len, max_kv_len;
} Operands;

attnc_status operands_bind(Arena *arena, const Fields *fields, const attnc_call *call, Operands *operands,
                           attnc_error *error);
