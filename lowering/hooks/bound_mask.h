// What pass_bound_mask leaves on an operation.
#pragma once

#include "lowering/hooks.h"

// Only range_count, range_exact, mask_exact and most_keys are set.
HookFacts range_facts(MlirOperation operation);
