// The bulk copy engine. Shared memory is written at once, but stamped with the phase that
// ends the copy, so whatever could tell that from a later moment is reported.
#include "emulator/global_memory.h"
#include "emulator/operations.h"
#include "emulator/ops/mbarrier.h"
#include "emulator/shared_memory.h"
#include "emulator/tensor_map.h"

#include <string.h>

typedef struct {
  DriverMap map;
  uint32_t shared, row_bytes, rows;
  int64_t corner[DRIVER_MAP_RANK];
} Box;

// One row of a box: its bytes from `begin` to `end` are in the tensor, the first of them at `global`.
typedef struct {
  uint64_t global;
  int64_t begin, end;
} Row;

enum { MAX_ROW_BYTES = 256 * 8 };

static Box box_of(Thread *t) {
  Box box = {.map = tensor_map_at(t, t->frame.in[1].l), .shared = t->frame.in[0].i, .rows = 1};
  if (box.map.rank != t->site->imm[0] || box.map.rank != t->site->repeated_count)
    thread_fault(t, "%d coordinates for a tensor map of rank %d", t->site->repeated_count, box.map.rank);
  for (int axis = 0; axis < box.map.rank; axis++) {
    box.corner[axis] = (int32_t)t->frame.words[axis];
    box.rows *= axis ? box.map.box[axis] : 1;
  }
  box.row_bytes = box.map.box[0] * box.map.element_bytes;
  if (box.shared % 128)
    thread_fault(t, "misaligned: shared offset %u is no multiple of 128", box.shared - SHARED_BASE);
  if (box.corner[0] * box.map.element_bytes % CHUNK_BYTES)
    thread_fault(t, "misaligned: the box starts at element %d of a row, at no multiple of 16 bytes",
                 (int)box.corner[0]);
  if (box.row_bytes < (uint32_t)box.map.swizzle_bytes)
    thread_fault(t, "the manual gives no layout for rows of %u bytes under a swizzle of %d", box.row_bytes,
                 box.map.swizzle_bytes);
  return box;
}

static Row row_of(const Box *box, uint32_t index) {
  const DriverMap *map = &box->map;
  int64_t start = box->corner[0] * map->element_bytes, size = (int64_t)map->extent[0] * map->element_bytes;
  Row row = {.begin = start < 0 ? -start : 0,
             .end = size - start < box->row_bytes ? size - start : box->row_bytes};
  row.global = (uintptr_t)map->base + start + row.begin;
  for (int axis = 1; axis < map->rank; axis++) {
    uint64_t coordinate = box->corner[axis] + index % map->box[axis];
    if (coordinate >= map->extent[axis])
      return (Row){0};
    row.global += coordinate * map->stride[axis];
    index /= map->box[axis];
  }
  return row;
}

static uint8_t *chunk_of(Thread *t, const Box *box, uint32_t row, uint32_t at, const Access *access) {
  uint32_t address = box->shared + row * box->row_bytes + at;
  return shared_access(t, swizzled(address, int_max(box->map.swizzle_bytes, CHUNK_BYTES)), CHUNK_BYTES,
                       access);
}

void emulate_tensor_load(Thread *t) {
  Box box = box_of(t);
  Mbarrier *barrier = mbarrier_at(t, t->frame.in[2].i);
  Access access = {ACCESS_WRITE | ACCESS_ASYNC_PROXY, t->lane, mbarrier_stamp(t, barrier)};
  for (uint32_t index = 0; index < box.rows; index++) {
    Row row = row_of(&box, index);
    uint8_t bytes[MAX_ROW_BYTES];
    memset(bytes, 0, box.row_bytes);
    if (row.begin < row.end)
      memcpy(bytes + row.begin, global_access(t, row.global, row.end - row.begin, 1, false),
             row.end - row.begin);
    for (uint32_t at = 0; at < box.row_bytes; at += CHUNK_BYTES)
      memcpy(chunk_of(t, &box, index, at, &access), bytes + at, CHUNK_BYTES);
  }
  mbarrier_complete_bytes(t, barrier, box.rows * box.row_bytes);
}

void emulate_tensor_map_prefetch(Thread *t) { tensor_map_at(t, t->frame.in[0].l); }
