// Rotary embedding: the angles, and the arithmetic that queries and new keys share.
#pragma once

#include "lowering/kernel.h"

typedef struct {
  Value cos, sin;
} Angle;

static inline int rope_pairs(const Fields *fields) { return fields->rope_dim / 2; }

// What the token turns by: its entry of `positions`, or else q_pos.
Value rope_position(const Kernel *k, Value wanted, Value sequence, Value token, Value q_pos);
// Of `count` pairs from `first_pair`, which is a multiple of that power of two.
void rope_angles(const Kernel *k, Value position, Value first_pair, int count, Angle *angles);
// An element of a pair after the turn. `second`: it comes after its partner.
Value rope_turned(Angle angle, Value second, Value element, Value partner);
