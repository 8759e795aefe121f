// Work on several processors.
#pragma once

#include "support/arena.h"

// Calls `work` on up to `most` threads at once, this one included, and waits for all of them.
void run_on_threads(Arena *arena, int most, void *(*work)(void *shared), void *shared);
