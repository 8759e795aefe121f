// A kernel as host code: the contract between the lowering that makes it and the machine that runs it.
#pragma once

#include "dialect/hw.h"

// What the lowering adds to the hw operations.
enum {
  CHECK_SETTLED = HW_OP_COUNT, // words[0] is no result of a wgmma in flight
  CHECK_DIVISION,              // in[0] / in[1] is defined; imm[0] bits, signed if imm[1]
  STEP_KIND_COUNT,
};

// One operation of the kernel.
typedef struct {
  int kind; // a HwOp or a check
  int imm[HW_MAX_IMMEDIATES];
  int repeated_count, result_count;
  bool follows_fence; // no register of this wgmma is computed between it and the last fence
  const char *file;
  int line;
} Site;

enum { FRAME_WORDS = 512, MAX_SITES = 1 << 18 };

typedef union {
  bool p;
  uint32_t i;
  uint64_t l;
  float f;
} Slot;

// A thread's operands and results.
typedef struct {
  Slot guard, in[HW_MAX_FIXED_OPERANDS];
  union {
    uint32_t words[FRAME_WORDS]; // the repeated operands, which the results then replace
    float reals[FRAME_WORDS];
    Slot result; // the only one
  };
} Frame;

// Runs one operation on what the kernel has put in the frame.
typedef void Step(Frame *frame, int site);
typedef void KernelEntry(Frame *frame, Step *step, void **parameters);

typedef struct {
  KernelShape shape;
  KernelEntry *entry;
  const Site *sites;
  int parameter_count;
  size_t stack_bytes; // a bound on the entry's own frame
} Program;
