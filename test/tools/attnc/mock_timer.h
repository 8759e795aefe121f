// A timing table for the emulator. What is captured runs at once, and the nth replay of a graph takes n times
// `mock_replay_us`.
#pragma once

#include "runtime/timing.h"

extern const DriverTiming mock_timing;
extern double mock_replay_us;
