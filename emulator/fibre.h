// Cooperative threads that switch without a system call.
#pragma once

#include <stddef.h>

typedef struct {
  void *stack_pointer;
} Fibre;

// The first switch to the fibre calls `entry`, which must never return. The stack ends at `top`, a multiple
// of 16.
Fibre fibre_create(char *top, void (*entry)(void *), void *argument);
// Suspends the caller into `from`.
void fibre_switch(Fibre *from, const Fibre *to);
