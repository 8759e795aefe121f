#include "lowering/hooks/elementary.h"

#include "dialect/hw.h"

#include <math.h>

// exp(|x|) - 1: the series of a 256th of it, then doubled eight times. Past 110, f32 sees no difference.
static Value exp_minus_one(Value x) {
  Value size = absolute(x), limit = const_f64(110), sum = const_f64(0);
  Value part = mul(choose(lt(limit, size), limit, size), const_f64(1.0 / 256));
  for (int power = 13; power > 0; power--)
    sum = mul(add(sum, const_f64(1 / tgamma(power + 1))), part);
  for (int i = 0; i < 8; i++)
    sum = mul(sum, add(sum, const_f64(2)));
  return sum;
}

static Value exponential(Value x) {
  Value rising = add(exp_minus_one(x), const_f64(1)), falling = divide(const_f64(1), rising);
  return choose(lt(x, const_f64(0)), falling, rising);
}

Value exact_exp(Value x) { return to_f32(exponential(to_f64(x))); }

// Corrects the hardware's guess by the logarithm of what is left, which is close to 1.
Value exact_log(Builder *b, Value x) {
  Value tiny = lt(x, 0x1p-126F), normal = choose(tiny, mul(x, 0x1p24F), x);
  Value log2 = hw(b, APPROXIMATE, .in = {normal}, .imm = {APPROX_LOG2});
  Value guess = mul(to_f64(choose(tiny, sub(log2, 24.0F), log2)), const_f64(M_LN2));
  Value inverse = exponential(negative(guess)), rest = mad(to_f64(x), inverse, const_f64(-1));
  Value refined = to_f32(mad(rest, mad(rest, const_f64(-0.5), const_f64(1)), guess));
  Value result = choose(lt(absolute(log2), INFINITY), refined, log2);
  return choose(eq(x, 1.0F), 0.0F, result);
}

Value exact_tanh(Value x) {
  Value grown = exp_minus_one(mul(to_f64(x), const_f64(2)));
  Value size = to_f32(divide(grown, add(grown, const_f64(2)))), negated = negative(size);
  return choose(lt(x, 0.0F), negated, size);
}
