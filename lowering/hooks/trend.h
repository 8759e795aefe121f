// How a term moves from one query of a sequence to the next, and from one key to the next.
#pragma once

#include "lowering/hooks/evaluate.h"

// True only if it never rises, or never falls, and does not depend on the head.
bool is_monotone_in_query(const Term *term);

enum { BOX_CORNERS = 4 };

// An i1 that is true only if the term has one value in a whole box of queries and keys, for one head.
Value is_uniform(Evaluator corners[BOX_CORNERS], const Term *term);
