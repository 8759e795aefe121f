// Evaluates at compile time what does not depend on a call.
#pragma once

#include "frontend/description.h"

// `expr`, whose operands are already folded, or something simpler with its value. It may rewrite `expr`.
const Expr *fold_expression(Expr *expr);
