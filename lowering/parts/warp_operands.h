// Reads 16 keys of a stage as mma.sync's first operand.
#pragma once

#include "lowering/parts/numbers.h"
#include "lowering/parts/stage.h"

// A row unpacks into a stream of pairs, and two neighbours in it make one fragment: a step of K Q', or
// 16 columns of V' P'.
typedef struct {
  Value terms[MAX_TERMS][4];
} Fragment;

typedef struct {
  int first_unit, units; // an even number of them, unless each makes whole fragments
  int pairs_per_unit;
  int fragments;
} RowUnits;

RowUnits row_units(const StageSide *side);
// The stored element that halfword 0 gives to pair `pair` of the stream.
int stream_element(const StageSide *side, int pair);

// `fragments` receives those of units `unit` and `unit + 1`, counted from first_unit; gives how many.
// K's are left as stored numbers. V's have the coefficients among them applied.
int read_keys(const Kernel *k, const StageSide *side, Value at, int first_key, int unit, Fragment *fragments);
int read_values(const Kernel *k, const StageSide *side, Value at, int first_key, int unit, int terms,
                Fragment *fragments);

// The word that starts with the f16 scale of group `group` of a key's row.
Value read_coefficients(const Kernel *k, const StageSide *side, Value at, Value key, Value group);
bool has_shift(const StageSide *side);
// With COEFFICIENTS_GROUP_SCALES, which are left out of V's fragments too. The tail's is 1.
bool has_group_scales(const StageSide *side);
Value read_group_scale(const Kernel *k, const StageSide *side, Value at, Value key, int group);
// What V's group scales are divided by, so that f16 weights can take them in; the softmax applies the rest.
Value common_value_scale(const Kernel *k, const StageSide *side, Value at, Value key);
