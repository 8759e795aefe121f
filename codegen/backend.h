// Takes a module's kernels to machine code: each as a module of its own, on as many threads as help.
#pragma once

#include "codegen/bundle_writer.h"
#include "codegen/ptxas.h"

typedef enum { BACKEND_NOTHING, BACKEND_LLVM, BACKEND_PTX, BACKEND_CUBIN } BackendStage;

typedef struct {
  uint64_t low, high;
} Fingerprint;

typedef struct {
  int count;
  CompiledFunction *functions; // in the module's order
  const char **llvm;           // each one's optimised IR, if that is the last stage
  bool *spills;
  Fingerprint *fingerprints; // of their IR, if cubins are the last stage
} Kernels;

typedef struct {
  const Target *target;
  BackendStage last;
  PtxasOptions ptxas;
  bool may_retry;  // a kernel that spills is then only noted in `spills`
  Kernels earlier; // for the same target: one whose IR is unchanged is not compiled again
} BackendOptions;

// Takes the kernels out of the module. False after a diagnostic.
bool backend_compile(Arena *arena, MlirModule module, BackendOptions options, Kernels *kernels);
