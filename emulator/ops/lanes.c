// Operations that move data between the lanes of a warp.
#include "emulator/operations.h"
#include "emulator/ops/atomic.h"
#include "emulator/shared_memory.h"

#include <string.h>

static Frame *frame(Thread *t, int lane) { return &t->warp->lanes[lane].frame; }

void emulate_shuffle(Thread *t) {
  Shuffle mode = t->site->imm[0];
  for (int lane = 0; lane < WARP_LANES; lane++) {
    int operand = (int)(frame(t, lane)->in[1].i % WARP_LANES);
    int source = mode == SHUFFLE_FROM ? operand : mode == SHUFFLE_XOR ? lane ^ operand : lane - operand;
    frame(t, lane)->result.i = frame(t, source < 0 ? lane : source)->in[0].i;
  }
}

static uint32_t ballot(Thread *t) {
  uint32_t votes = 0;
  for (int lane = 0; lane < WARP_LANES; lane++)
    votes |= (uint32_t)frame(t, lane)->in[0].p << lane;
  return votes;
}

static void broadcast(Thread *t, uint32_t result) {
  for (int lane = 0; lane < WARP_LANES; lane++)
    frame(t, lane)->result.i = result;
}

void emulate_vote_any(Thread *t) { broadcast(t, ballot(t) != 0); }
void emulate_elect(Thread *t) {
  for (int lane = 0; lane < WARP_LANES; lane++)
    frame(t, lane)->result.i = lane == 0;
}

void emulate_ballot(Thread *t) { broadcast(t, ballot(t)); }

void emulate_reduce(Thread *t) {
  uint32_t result = frame(t, 0)->in[0].i;
  for (int lane = 1; lane < WARP_LANES; lane++)
    result = atomic_combine(t->site->imm[0], result, frame(t, lane)->in[0].i);
  broadcast(t, result);
}

// 8 x 8 elements of 16 bits. In registers, lane n holds pair n.
typedef union {
  uint16_t rows[8][8];
  uint32_t pairs[WARP_LANES];
} Matrix;

static Matrix transposed(const Matrix *matrix) {
  Matrix result;
  for (int row = 0; row < 8; row++)
    for (int column = 0; column < 8; column++)
      result.rows[row][column] = matrix->rows[column][row];
  return result;
}

static uint8_t *row_in_memory(Thread *t, int matrix, int row, const Access *access) {
  Thread *owner = &t->warp->lanes[8 * matrix + row];
  return shared_access(owner, owner->frame.in[0].i, CHUNK_BYTES, access);
}

void emulate_load_matrix(Thread *t) {
  Access access = access_now(t, ACCESS_PADDING, LANE_ALL);
  for (int index = 0; index < t->site->result_count; index++) {
    Matrix matrix;
    for (int row = 0; row < 8; row++)
      memcpy(matrix.rows[row], row_in_memory(t, index, row, &access), CHUNK_BYTES);
    if (t->site->imm[0])
      matrix = transposed(&matrix);
    for (int lane = 0; lane < WARP_LANES; lane++)
      frame(t, lane)->words[index] = matrix.pairs[lane];
  }
}

void emulate_transpose_matrix(Thread *t) {
  Matrix matrix;
  for (int lane = 0; lane < WARP_LANES; lane++)
    matrix.pairs[lane] = frame(t, lane)->in[0].i;
  matrix = transposed(&matrix);
  for (int lane = 0; lane < WARP_LANES; lane++)
    frame(t, lane)->result.i = matrix.pairs[lane];
}
