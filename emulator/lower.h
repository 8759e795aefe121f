// Turns a kernel into a function for the host, which calls the machine for each hw operation.
#pragma once

#include "emulator/program.h"

// Rewrites the func.func in place to have the type KernelEntry, and fills the program's sites, parameter
// count and stack size from the arena. False, after a diagnostic, for a kernel beyond the emulator's limits.
bool lower_for_host(Arena *arena, MlirOperation kernel, Program *program);
