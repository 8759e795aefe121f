// The attnc compiler as a library, and the emulator that runs its kernels on the CPU.
#ifndef ATTNC_COMPILER_H
#define ATTNC_COMPILER_H

#include "attnc.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  const char *name; // for diagnostics
  const char *text;
  size_t length;
} attnc_source;

typedef enum {
  ATTNC_EMIT_BUNDLE,
  ATTNC_EMIT_ATTN,
  ATTNC_EMIT_PLAN,
  ATTNC_EMIT_HW,
  ATTNC_EMIT_LLVM,
  ATTNC_EMIT_PTX,
  ATTNC_EMIT_EMULATOR_BUNDLE, // without machine code: quick to make, and only the emulator runs it
} attnc_emit;

typedef struct {
  const char *const *archs; // none: sm_90a
  size_t arch_count;
  attnc_emit emit;
  const char *plan;  // NULL, choices such as "decode.stages=4,prefill.keys=128", or what `attnc tune` wrote
  const char *ptxas; // the program; NULL: $ATTNC_PTXAS, else the one that attnc was built with, else PATH's
} attnc_compile_options;

typedef struct {
  char *bytes; // text is followed by a NUL
  size_t size;
  char *diagnostics;
} attnc_output;

// Free `output` after a failure too. Any number of threads may compile at once.
attnc_status attnc_compile(const attnc_source *sources, size_t source_count,
                           const attnc_compile_options *options, attnc_output *output);
void attnc_output_free(attnc_output *output);

// What a model's config.json cannot say. Zero gives each one's default.
typedef struct {
  int tp;                // tensor-parallel ranks; 1
  int page_size;         // 16; negative: a contiguous cache
  const char *kv_format; // as a description spells it; the dtype
  const char *dtype;     // f16 if the checkpoint is, else bf16
} attnc_import_options;

// The descriptions of a model's attention, as text for attnc_compile, which also takes a config.json itself
// and imports it with the defaults. `options` may be NULL. Free `output` after a failure too.
attnc_status attnc_import(const attnc_source *config, const attnc_import_options *options,
                          attnc_output *output);

typedef struct {
  const char *arch; // NULL: whichever the bundle has first
  int sm_count;     // 0: 4
  uint64_t seed;    // shuffles the order of warps and blocks; 0: in order
} attnc_emulator_options;

// A device whose memory is the host's. Its launches are synchronous, and a kernel that breaks a rule of
// the machine fails with ATTNC_DEVICE_ERROR and the place in the compiler that emitted the instruction.
attnc_status attnc_emulator_open(const attnc_emulator_options *options, attnc_device **device,
                                 attnc_error *error);

#ifdef __cplusplus
}
#endif

#endif
