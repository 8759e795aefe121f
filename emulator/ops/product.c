#include "emulator/ops/product.h"

#include "emulator/operations.h"

#include <string.h>

typedef uint32_t Words __attribute__((ext_vector_type(16)));
typedef int32_t Mask __attribute__((ext_vector_type(16)));
typedef uint16_t Shorts __attribute__((ext_vector_type(16)));
typedef _Float16 Halves __attribute__((ext_vector_type(16)));

// The two elements of each word.
__attribute__((always_inline)) static inline void widen(Operand operand, const void *from, Column reals[2]) {
  Words words;
  memcpy(&words, from, sizeof words);
  if (operand == OPERAND_F16) {
    reals[0] = __builtin_convertvector((Halves) __builtin_convertvector(words, Shorts), Column);
    reals[1] = __builtin_convertvector((Halves) __builtin_convertvector(words >> 16, Shorts), Column);
  } else {
    reals[0] = (Column)(words << 16);
    reals[1] = (Column)(words & 0xffff0000);
  }
}

// Tensor cores round their sums toward zero, which over many steps is a bias that kernels must live with.
__attribute__((always_inline)) static inline void add_toward_zero(Column *total, const Column *term) {
  Column sum = *total + *term, term_part = sum - *total;
  Column error = (*total - (sum - term_part)) + (*term - term_part);
  Mask rounded_away = (error > 0 & sum < 0) | (error < 0 & sum > 0);
  *total = (Column)((Mask)sum + rounded_away);
}

// Every product of two elements is exact in f32, so fusing it with its addition changes no result.
VECTORIZED static void multiply(Operand operand, const Line *a, const Line *b, Column *sums, int columns) {
  Column left[DEPTH_WORDS][2];
  for (int k = 0; k < DEPTH_WORDS; k++) {
    uint32_t words[PRODUCT_ROWS];
    for (int row = 0; row < PRODUCT_ROWS; row++)
      words[row] = a[row].words[k];
    widen(operand, words, left[k]);
  }
  for (int column = 0; column < columns; column += 2) {
    union {
      Column vectors[2];
      float reals[2][2][DEPTH_WORDS]; // by half of the word, then column
    } right;
    widen(operand, b + column, right.vectors);
    for (int i = 0; i < 2; i++) {
      Column low = 0, high = 0;
      for (int k = 0; k < DEPTH_WORDS; k++) {
        low += left[k][0] * right.reals[0][i][k];
        high += left[k][1] * right.reals[1][i][k];
      }
      low += high;
      add_toward_zero(&sums[column + i], &low);
    }
  }
}

void product_add(Operand operand, const Line a[PRODUCT_ROWS], const Line *b, Column *sums, int columns) {
  multiply(operand, a, b, sums, columns);
}

void product_gather_a(const Warp *warp, Line a[PRODUCT_ROWS]) {
  for (int lane = 0; lane < WARP_LANES; lane++)
    for (int i = 0; i < 4; i++)
      a[lane / 4 + i % 2 * 8].words[lane % 4 + i / 2 * 4] = warp->lanes[lane].frame.in[i].i;
}

// Where a lane's register lies in the columns, in elements.
static unsigned place(unsigned lane, unsigned index) {
  return (index / 4 * 8 + lane % 4 * 2 + index % 2) * PRODUCT_ROWS + lane / 4 + index / 2 % 2 * 8;
}

void product_gather_sums(const Warp *warp, Column *sums, int registers) {
  for (int i = 0; i < registers; i++)
    for (int lane = 0; lane < WARP_LANES; lane++)
      ((float *)sums)[place(lane, i)] = warp->lanes[lane].frame.reals[i];
}

void product_scatter_sums(Warp *warp, const Column *sums, int from, int to, int registers) {
  for (int i = 0; i < registers; i++)
    for (int lane = 0; lane < WARP_LANES; lane++)
      warp->lanes[lane].frame.reals[to + i] = ((const float *)sums)[place(lane, from + i)];
}

void emulate_mma(Thread *t) {
  Line a[PRODUCT_ROWS], b[8];
  Column sums[8];
  product_gather_a(t->warp, a);
  for (int lane = 0; lane < WARP_LANES; lane++)
    for (int i = 0; i < 2; i++)
      b[lane / 4].words[lane % 4 + i * 4] = t->warp->lanes[lane].frame.in[4 + i].i;
  product_gather_sums(t->warp, sums, 4);
  product_add(t->site->imm[0], a, b, sums, 8);
  product_scatter_sums(t->warp, sums, 0, 0, 4);
}
