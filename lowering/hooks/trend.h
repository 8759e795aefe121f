// How an integer term moves from one query of a sequence to the next.
#pragma once

#include "lowering/hooks/term.h"

// True only if it never rises, or never falls, and does not depend on the head.
bool is_monotone_in_query(const Term *term);
