// The arguments of a call and every rule about them that the host can check.
#pragma once

#include "dialect/launch.h"
#include "frontend/description.h"

// Lengths, token counts and the magnitudes of q_base and kv_base stay below this, so that positions and
// their differences fit 32 bits.
enum { MAX_LENGTH = 1 << 29 };

// A tensor with a token axis, or [batch, length] axes in its place. Token t of sequence s, with t counted
// over the whole batch, has head h at base + s * sequence_skip + t * token_stride + h * head_stride.
typedef struct {
  Value present, base, sequence_skip, token_stride, head_stride;
} TokenTensor;

// K, V or their scales. Row r of block n has head h at base + n * block_stride + r * row_stride +
// h * head_stride. A block is a page; in a contiguous cache it is a sequence's row, or the whole cache.
// Scales for each head or for the tensor have zero strides on the axes that they lack.
typedef struct {
  Value base, block_stride, row_stride, head_stride;
} CacheTensor;

// Host values: `present` is i1, extents and bounds are i32, addresses and strides are i64 in bytes.
typedef struct {
  Value tokens, batch;
  Value attends; // false in a call that only appends: it has no q and no out
  TokenTensor q, out, lse, k_new, v_new;
  TokenTensor indices; // head_stride steps along a token's list
  TokenTensor slots, positions;
  Value topk;

  CacheTensor k, v, k_scale, v_scale; // with value_in_key, v and v_scale are k and k_scale
  Value blocks, block_rows;           // the cache's extents
  Value block_per_sequence;           // i1: a contiguous cache has a [batch, length] axis
  // The most keys that a sequence can have: the page table's width in keys, or block_rows.
  Value capacity;
  // Without kv_starts, sequence s starts at row s * default_start_step: the sequences share a flat
  // contiguous cache equally. Without kv_lens, each has default_kv_len keys, less its kv_starts where
  // block_per_sequence.
  Value default_start_step, default_kv_len;

  TensorArgument q_offsets, kv_lens, kv_starts, page_table, q_base, kv_base, sinks, rope_freqs, rng;
  TensorArgument inputs[MAX_INPUTS];

  Value scale; // f32
  // The caller's bounds, lowered to what the shapes allow. With no q_offsets, max_q_len is every
  // sequence's query count.
  Value max_q_len, max_kv_len;
  Value splits; // 0: automatic

  // Of a merge: part p is at base + p * part_stride.
  Value parts, part_out_stride, part_lse_stride;
  TokenTensor part_out, part_lse;
} Arguments;

Arguments arguments_declare(Builder *host, const Fields *fields);
