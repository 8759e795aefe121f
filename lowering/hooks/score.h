// Rewrites a score so that little of it is left for each element of a tile.
#pragma once

#include "lowering/hooks/term.h"

// The score is core * gain + offset, within the contract's accuracy. Only the core reads the dot product or
// the key offset, and the gain reads at most the scale.
typedef struct {
  const Term *core, *gain, *offset;
  bool unbounded;
} ScoreTerms;

// Unless `shared_base`, the keys of a tile have different bases, and the offset reads none.
ScoreTerms optimise_score(const Term *term, bool shared_base);
