// Seeded masks and scores, with the inputs and queries to try them on.
#pragma once

#include "dialect/attn.h"
#include "kernels_ref/evaluate.h"

typedef struct {
  Arena *arena;
  uint64_t state;
  // With reals, all numbers stay small, so that f32 and the oracle's f64 agree.
  bool reals;
} Dice;

// From 0 to sides - 1.
int roll(Dice *dice, int sides);
const char *random_mask(Dice *dice);
// A conjunction of comparisons that the analysis must solve exactly.
const char *random_solvable_mask(Dice *dice);

enum { LIST_LENGTH = 6, TEST_HEADS = 4 };

// What the expressions may read: small and huge: [batch]; flags and weights: [_]; table: [_, _].
typedef struct {
  int64_t huge[LIST_LENGTH];
  int32_t small[LIST_LENGTH];
  float weights[LIST_LENGTH];
  uint16_t table[LIST_LENGTH], halves[LIST_LENGTH]; // bf16 of shape [1, LIST_LENGTH], and f16
  bool flags[LIST_LENGTH];
} TestInputs;

enum { TEST_INPUT_COUNT = 6 };

void random_inputs(Dice *dice, TestInputs *inputs, View views[TEST_INPUT_COUNT]);
// Sets every variable but kv_pos and s.
Element random_query(Dice *dice, const View *views);

typedef struct {
  Description description;
  MlirModule module;
  MlirOperation operation;
} Analysed;

// The text of a description with these fields and the inputs above.
const char *test_description(Arena *arena, const char *fields);
// Parses it, verifies it and bounds its mask.
Analysed analyse(Arena *arena, MlirContext context, const char *fields);
