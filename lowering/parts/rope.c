#include "lowering/parts/rope.h"

#include "lowering/scheduler/item.h"

Value rope_position(const Kernel *k, Value wanted, Value sequence, Value token, Value q_pos) {
  const TokenTensor *positions = &k->arguments->positions;
  Value address = token_address(positions, sequence, token, const_i32(0));
  return choose(positions->present, load_global(k->b, both(wanted, positions->present), address), q_pos);
}

static Value base_frequency(const Fields *fields, int pair) {
  return const_f64(pow(fields->rope_base, -(double)pair / rope_pairs(fields)));
}

// In turns for each position, as an f64. The power of the base is a product over the bits of first_pair.
static Value turn_rate(const Kernel *k, Value first_pair, int count, int more) {
  Value rate = const_f64(1 / (2 * M_PI));
  const TensorArgument *given = &k->arguments->rope_freqs;
  if (k->fields->rope_base == 0) {
    Value address = step_address(given->base, add(first_pair, more), given->stride[0]);
    return mul(to_f64(as_f32(load_global(k->b, ALWAYS, address))), rate);
  }
  for (int bit = count; bit < rope_pairs(k->fields); bit *= 2)
    rate = mul(rate, choose(ne(bit_and(first_pair, bit), 0), base_frequency(k->fields, bit), const_f64(1)));
  return mul(rate, base_frequency(k->fields, more));
}

void rope_angles(const Kernel *k, Value position, Value first_pair, int count, Angle *angles) {
  for (int i = 0; i < count; i++) {
    // Whole turns go in f64: at position one million, an f32 angle is off by up to 0.03.
    Value turns = mul(turn_rate(k, first_pair, count, i), to_f64(position));
    Value radians = mul(to_f32(sub(turns, build_math(MATH_ROUND_EVEN, turns))), 2 * M_PI);
    angles[i].cos = approximate(k->b, APPROX_COS, radians);
    angles[i].sin = approximate(k->b, APPROX_SIN, radians);
  }
}

Value rope_turned(Angle angle, Value second, Value element, Value partner) {
  Value sine = choose(second, angle.sin, negative(angle.sin));
  return mad(partner, sine, mul(element, angle.cos));
}
