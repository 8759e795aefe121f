// Finds a token's sequence in the call's own metadata, for a kernel that has no work items.
#pragma once

#include "lowering/scheduler/item.h"

// A whole warp asks about one token. The result has only the sequence's fields, and its state is STATE_LIVE
// only if there is such a sequence and nothing is wrong with it. May run before the kernel has waited.
Item sequence_of_token(const Kernel *k, Value wanted, Value token);
// Reports the faults of every sequence. All threads of `blocks` blocks call it.
void check_sequences(const Kernel *k, Value blocks);
