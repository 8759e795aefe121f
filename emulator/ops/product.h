// One warp's share of a tensor-core instruction: 16 rows, to a depth of 32 bytes.
#pragma once

#include "emulator/machine.h"

enum { PRODUCT_ROWS = 16, DEPTH_WORDS = 8 };

// A row of A or a column of B.
typedef union {
  uint32_t words[DEPTH_WORDS];
  uint16_t halves[2 * DEPTH_WORDS];
} Line;

// Adds the product to `sums`. `columns` is a multiple of 8.
void product_add(Operand operand, const Line a[PRODUCT_ROWS], const Line *b, Column *sums, int columns);

// A, from each lane's first four operands.
void product_gather_a(const Warp *warp, Line a[PRODUCT_ROWS]);
// The sums, from or to `registers` words of each lane's frame.
void product_gather_sums(const Warp *warp, Column *sums, int registers);
void product_scatter_sums(Warp *warp, const Column *sums, int from, int to, int registers);
