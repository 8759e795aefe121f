// A plane is a run of equal rows in shared memory, and the asynchronous copies that fill it.
#pragma once

#include "lowering/kernel.h"

typedef struct {
  int offset, bytes; // in its stage; 0 bytes: absent
  int rows, row_bytes;
  int piece_bytes, pieces; // a row is copied in these, and padded with zeros to their end
  int pitch;               // 0: slabs of 128-byte rows, as wgmma reads them
  // Within runs of this many bytes, each row has its 16-byte units in another order, so that the same unit of
  // eight rows meets no bank twice. Padding would do that too, but a copy that is not aligned as its source
  // is fetches sectors twice.
  int swizzle_bytes;
  // Rows too loosely aligned to copy exactly come with the rest of their pieces. A word for each row,
  // at this offset, then says how far in it starts.
  int skews;
} Plane;

// These place a plane at *size and advance that.
// Its rows are padded to a multiple of `multiple` bytes.
Plane dense_plane(int *size, int rows, int row_bytes, int multiple);
Plane loose_plane(int *size, int rows, int row_bytes, int alignment);
// One number of 2 or 4 bytes for each row.
Plane scalar_plane(int *size, int rows, int bytes);
Plane slab_plane(int *size, int rows, int row_bytes);

enum { SLAB_ELEMENTS = LINE_BYTES / 2 };
// Whole slabs of such a plane of 16-bit elements, as a plane of their own.
Plane slab_columns(const Plane *plane, int first, int count);

// The threads that copy together: whole warps, the first of which is a multiple of their number.
typedef struct {
  Value thread;
  int threads;
  bool in_runs; // each warp takes a run of rows, and finds each once: fewer registers for many rows
} Crew;

typedef struct {
  Value live, address; // a row that is not live becomes zeros
} RowSource;
// Of row first + more. A warp's rows lie in one 32: that of `first`, or of a row below first + span.
typedef RowSource (*RowFinder)(const void *context, int first, int span, Value more);

void plane_copy(const Kernel *k, const Plane *plane, Value stage, Crew crew, RowFinder find,
                const void *context);

// The address of byte `byte` of a row. In a swizzled plane, the 16 bytes around it follow on.
Value plane_address(const Kernel *k, const Plane *plane, Value stage, Value row, Value byte);
// Of byte `byte + more_bytes` of row `row + more_rows`, with as much as possible in a constant offset.
Value plane_address_past(const Kernel *k, const Plane *plane, Value stage, Value row, Value byte,
                         int more_rows, int more_bytes);
