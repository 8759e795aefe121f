#include "test/emulator/probe.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

void probes_add(Probes *probes, Probe probe) {
  assert(probes->count < COUNT_OF(probes->items));
  probes->items[probes->count++] = probe;
}

static uint32_t special_word(uint32_t choice, uint32_t bits) {
  static const uint32_t specials[] = {0,          0x80000000, 0x3f800000, 0xbf800000, 0x7f800000, 0xff800000,
                                      0x7fc00000, 0x00000001, 0x007fffff, 0x7f7fffff, 0x477ff000, 0x33000000,
                                      0x3c007c00, 0xffffffff, 0xc2fd0000, 0x43000000};
  switch (choice % 8) {
  case 0:
    return specials[bits % COUNT_OF(specials)];
  case 1: // a tie of bf16 or f16
    return (bits & 0x87ff8000) | 0x38000000 | (bits & 1 ? 0x1000 : 0);
  case 2: // two halves near one
    return (bits & 0x83ff83ff) | 0x3c003c00;
  default:
    return bits;
  }
}

void fill_input(Input input, uint64_t seed, Memory *in) {
  unsigned short state[3] = {seed, seed >> 16, 0x330e};
  for (int i = 0; i < PROBE_WORDS; i++) {
    uint32_t bits = jrand48(state);
    double low = (double)(nrand48(state) % 33 - 16) / 8, high = (double)(nrand48(state) % 33 - 16) / 8;
    Operand type = input == INPUT_F16 ? OPERAND_F16 : OPERAND_BF16;
    if (input == INPUT_BITS)
      in->words[i] = special_word(nrand48(state), bits);
    else if (input == INPUT_MODERATE)
      in->reals[i] = (float)(12 * erand48(state) - 6);
    else
      in->words[i] = (uint32_t)half_nearest(type, high) << 16 | half_nearest(type, low);
  }
}

Value input_word(const Kernel *k, Value index) {
  return hw(k->b, LOAD_GLOBAL, .in = {add(k->in, mul(index, 4))}, .imm = {WIDTH_4});
}

void output_word(const Kernel *k, Value index, Value word) {
  hw(k->b, STORE_GLOBAL, .in = {add(k->out, mul(index, 4))}, .rest = &word, .rest_count = 1,
     .imm = {WIDTH_4});
}

void thread_output(const Kernel *k, const Value *words, int count) {
  for (int i = 0; i < count; i++)
    output_word(k, mad(k->thread, count, i), words[i]);
}

static int threads(const Kernel *k) { return builder_kernel_shape(k->b).threads; }

void sync_block(const Kernel *k) { hw(k->b, BARRIER_SYNC, .in = {literal(0)}, .imm = {threads(k)}); }

void input_to_shared(const Kernel *k, int bytes) {
  FOR (k->b, i, k->thread, bytes / 4, threads(k)) {
    Value word = input_word(k, i);
    hw(k->b, STORE_SHARED, .in = {mad(i, 4, k->shared)}, .rest = &word, .rest_count = 1, .imm = {WIDTH_4});
  }
  sync_block(k);
}

void shared_to_output(const Kernel *k, int bytes) {
  FOR (k->b, i, k->thread, bytes / 4, threads(k))
    output_word(k, i, hw(k->b, LOAD_SHARED, .in = {mad(i, 4, k->shared)}, .imm = {WIDTH_4}));
}

Value new_mbarrier(const Kernel *k, int index, int arrivals) {
  Value barrier = add(k->shared, PROBE_SHARED_BYTES - 8 * (index + 1)), first = eq(k->thread, 0);
  hw(k->b, MBARRIER_INIT, .in = {barrier, literal(arrivals)}, .when = &first);
  hw(k->b, FENCE_ASYNC);
  sync_block(k);
  return barrier;
}

Value any_policy(const Kernel *k) { return hw(k->b, CACHE_POLICY, .imm = {EVICT_NORMAL}); }

static int mantissa_bits(Operand type) { return type == OPERAND_F16 ? 10 : 7; }
static int exponent_bias(Operand type) { return type == OPERAND_F16 ? 15 : 127; }

double half_value(Operand type, uint16_t bits) {
  int width = mantissa_bits(type), exponent = (bits & 0x7fff) >> width, mantissa = bits % (1 << width);
  double magnitude = ldexp(exponent ? mantissa + (1 << width) : mantissa,
                           int_max(exponent, 1) - exponent_bias(type) - width);
  if (exponent > 2 * exponent_bias(type))
    magnitude = mantissa ? NAN : INFINITY;
  return bits >> 15 ? -magnitude : magnitude;
}

uint16_t half_nearest(Operand type, long double x) {
  if (isnan(x))
    return 0x7fff;
  int width = mantissa_bits(type), bias = exponent_bias(type), infinity = (2 * bias + 1) << width;
  int exponent = int_max(ilogbl(x), 1 - bias), code = infinity;
  if (exponent <= bias)
    code = ((exponent + bias - 1) << width) + (int)rintl(ldexpl(fabsl(x), width - exponent));
  return (signbit(x) ? 0x8000 : 0) | code;
}

int swizzle_offset(int offset, int swizzle_bytes) {
  return swizzle_bytes ? offset ^ offset / 128 % (swizzle_bytes / 16) * 16 : offset;
}
