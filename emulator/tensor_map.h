// The emulator's encoding of tensor maps.
#pragma once

#include "emulator/machine.h"

// Refuses what cuTensorMapEncodeTiled refuses.
attnc_status tensor_map_encode(const DriverMap *map, DriverMapBytes *encoded, attnc_error *error);
// The map at an address that must be that of one of the kernel's parameters.
DriverMap tensor_map_at(Thread *t, uint64_t address);
