// A CUDA device, for the files that implement its driver table.
#pragma once

#include "runtime/cuda_api.h"
#include "runtime/timing.h"

typedef struct {
  attnc_device base;
  void *library;
  int version;        // of the driver: 12040 for CUDA 12.4
  int handle;         // a CUdevice
  CudaHandle context; // the primary one
#define FUNCTION(name, ...)                                                                                  \
  CudaResult (*name)(__VA_ARGS__); // NOLINT(bugprone-macro-parentheses): a declarator
  CUDA_FUNCTIONS(FUNCTION)
#undef FUNCTION
} CudaDevice;

extern const DriverTiming cuda_timing;

// Brackets driver calls that need the device's context. A thread that has it current already pays for one
// query, and any other gets its own context back.
typedef struct {
  const CudaDevice *cuda;
  bool pushed;
  CudaResult result; // of the first call that failed
} CudaScope;

CudaScope cuda_enter(const CudaDevice *cuda);
// `action` completes "cannot ...".
attnc_status cuda_leave(const CudaScope *scope, const char *action, attnc_error *error);

// Calls the driver unless an earlier call in the scope has failed.
#define CUDA_TRY(scope, call) ((scope).result = (scope).result ? (scope).result : (scope).cuda->call)
