// Operations that move data between lanes. A variant is the operation, its immediate and its matrices.
#include "test/emulator/probe.h"

enum { THREADS = 64 };

// A thread's operand is the input's word of its own index; a shuffle's second one lies THREADS further on.
// Only the first warp has true votes.
static void build_exchange(const Kernel *k) {
  HwOp op = k->variant[0];
  Value word = input_word(k, k->thread);
  HwCall call = {.in = {word}, .imm = {k->variant[1]}};
  if (op == HW_SHUFFLE)
    call.in[1] = bit_and(input_word(k, add(k->thread, THREADS)), 63);
  if (op == HW_VOTE_ANY || op == HW_BALLOT)
    call.in[0] = both(lt(word, 0), lt(k->thread, 32));
  if (op == HW_ELECT) // which lane it is, is the machine's choice
    output_word(k, k->thread, hw(k->b, REDUCE, .in = {to_i32(hw(k->b, ELECT))}, .imm = {ATOMIC_ADD}));
  else
    output_word(k, k->thread, to_i32(build_hw(k->b, op, __FILE__, __LINE__, &call)));
}

static uint32_t reduced(Atomic atomic, const uint32_t *warp) {
  uint32_t sum = 0, any = 0;
  int32_t least = INT32_MAX, most = INT32_MIN;
  for (int lane = 0; lane < 32; lane++) {
    sum += warp[lane];
    any |= warp[lane];
    least = int_min(least, (int32_t)warp[lane]);
    most = int_max(most, (int32_t)warp[lane]);
  }
  return (uint32_t[]){sum, any, least, most}[atomic];
}

static void expect_exchange(const Probe *probe, const Memory *in, Memory *out) {
  for (int thread = 0; thread < THREADS; thread++) {
    int lane = thread % 32, first = thread - lane, operand = (int)(in->words[THREADS + thread] % 32);
    int sources[] = {operand, lane ^ operand, lane >= operand ? lane - operand : lane};
    uint32_t votes = 0;
    for (int i = 0; i < 32 && !first; i++)
      votes |= in->words[i] >> 31 << i;
    if (probe->variant[0] == HW_SHUFFLE)
      out->words[thread] = in->words[first + sources[probe->variant[1]]];
    else if (probe->variant[0] == HW_REDUCE)
      out->words[thread] = reduced(probe->variant[1], in->words + first);
    else if (probe->variant[0] == HW_TRANSPOSE_MATRIX)
      for (int i = 0; i < 2; i++)
        out->halves[2 * thread + i] = in->halves[2 * first + (lane % 4 * 2 + i) * 8 + lane / 4];
    else
      out->words[thread] = probe->variant[0] == HW_BALLOT ? votes : probe->variant[0] == HW_ELECT || votes;
  }
}

// Lane n names the row at chunk 5n mod 32.
static void build_matrices(const Kernel *k) {
  int count = k->variant[0];
  Value row = mad(modulo(mul(k->thread, 5), 32), 16, k->shared), words[4];
  input_to_shared(k, 512);
  hw(k->b, LOAD_MATRIX, .in = {row}, .imm = {k->variant[1]}, .out = words, .out_count = count);
  thread_output(k, words, count);
}

static void expect_matrices(const Probe *probe, const Memory *in, Memory *out) {
  int count = probe->variant[0];
  for (int held = 0; held < 64 * count; held++) {
    int lane = held / (2 * count), matrix = held / 2 % count, row = lane / 4,
        column = lane % 4 * 2 + held % 2;
    int stored = probe->variant[1] ? (8 * matrix + column) * 5 % 32 * 8 + row
                                   : (8 * matrix + row) * 5 % 32 * 8 + column;
    out->halves[held] = in->halves[stored];
  }
}

void add_lane_probes(Probes *probes) {
  static const int variant_counts[][2] = {{HW_SHUFFLE, 3}, {HW_VOTE_ANY, 1}, {HW_BALLOT, 1},
                                          {HW_ELECT, 1},   {HW_REDUCE, 4},   {HW_TRANSPOSE_MATRIX, 1}};
  for (int i = 0; i < COUNT_OF(variant_counts); i++)
    for (int imm = 0, op = variant_counts[i][0]; imm < variant_counts[i][1]; imm++)
      probes_add(probes,
                 (Probe){hw_info(op)->name, build_exchange, expect_exchange, {op, imm}, .threads = THREADS});
  for (int transposed = 0; transposed < 2; transposed++)
    for (int count = 1; count <= 4; count *= 2)
      probes_add(probes,
                 (Probe){"load_matrix", build_matrices, expect_matrices, .variant = {count, transposed}});
}
