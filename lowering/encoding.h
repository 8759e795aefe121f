// How a new row becomes the bytes of a cache format. docs/formats.md gives the rules.
#pragma once

#include "dialect/target.h"
#include "frontend/description.h"
#include "lowering/parts/machine.h"

enum { RUN_ELEMENTS = 8, MAX_RUNS = (MAX_HEAD_DIM - 1) / (WARP * RUN_ELEMENTS) + 1 };
enum { MAX_LANE_ELEMENTS = MAX_RUNS * RUN_ELEMENTS };

// A row is dealt out in runs of RUN_ELEMENTS to `lanes` neighbouring lanes, a power of two. Each has `count`
// elements; those past the row's end are idle.
typedef struct {
  int dim, lanes, count;
  Value first_column; // this lane's
} RowLayout;

RowLayout row_layout(int dim, Value lane);
Value row_column(const RowLayout *layout, int element);
// Whether the lane's element lies before column `end`, a multiple of RUN_ELEMENTS.
Value row_reaches(const RowLayout *layout, int element, int end);

typedef struct {
  Builder *b;
  const Target *target;
  const Fields *fields;
  Format format;
  RowLayout layout;
  Value values[MAX_LANE_ELEMENTS]; // f32
  Value stored;                    // false: nothing is written
  Value address, scale_address;
  Value given_scale; // the bits of a head's or the tensor's
} NewRow;

// The format table's `encode` column. A whole warp calls them.
void encode_plain(const NewRow *row);
void encode_scaled(const NewRow *row);
void encode_int4(const NewRow *row);
void encode_q8(const NewRow *row);
void encode_q4(const NewRow *row);
void encode_mla(const NewRow *row);
