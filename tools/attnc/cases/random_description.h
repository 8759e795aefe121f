// Draws descriptions from the whole language.
#pragma once

#include "tools/attnc/cases/case.h"

// The text of one block, named random_SEED, that the parser accepts.
const char *random_description(Arena *arena, uint64_t seed, CaseSize size);
