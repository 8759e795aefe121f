// The bulk copy engine. Shared memory is read or written at once, but stamped with the phase or group that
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

static Access load_access(const Thread *t, const Mbarrier *barrier) {
  return (Access){ACCESS_WRITE | ACCESS_ASYNC_PROXY, t->lane, mbarrier_stamp(t, barrier)};
}

void emulate_tensor_load(Thread *t) {
  Box box = box_of(t);
  Mbarrier *barrier = mbarrier_at(t, t->frame.in[2].i);
  Access access = load_access(t, barrier);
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

void emulate_tensor_store(Thread *t) {
  Box box = box_of(t);
  for (int axis = 0; axis < box.map.rank; axis++)
    if (box.corner[axis] < 0)
      thread_fault(t, "a store cannot start at the negative coordinate %d", (int)box.corner[axis]);
  if (!t->store_agent)
    t->store_agent = thread_new_agent(t);
  t->last_store = t->site;
  t->last_store_group = t->store_groups + 1;
  Access access = {ACCESS_ASYNC_PROXY, t->lane,
                   thread_stamp(t, t->store_agent, LANE_ALL, t->last_store_group)};
  for (uint32_t index = 0; index < box.rows; index++) {
    Row row = row_of(&box, index);
    uint8_t bytes[MAX_ROW_BYTES];
    for (uint32_t at = 0; at < row.end; at += CHUNK_BYTES)
      memcpy(bytes + at, chunk_of(t, &box, index, at, &access), CHUNK_BYTES);
    if (row.end > 0)
      global_write_late(t, row.global, bytes, row.end);
  }
}

void emulate_tensor_map_prefetch(Thread *t) { tensor_map_at(t, t->frame.in[0].l); }

void emulate_bulk_prefetch(Thread *t) {
  if (t->frame.in[0].l % CHUNK_BYTES || t->frame.in[1].i % CHUNK_BYTES)
    thread_fault(t, "misaligned: a bulk prefetch's address and size are multiples of %d", CHUNK_BYTES);
}

void emulate_bulk_load(Thread *t) {
  const Slot *in = t->frame.in;
  uint32_t bytes = in[2].i;
  if (bytes % CHUNK_BYTES)
    thread_fault(t, "misaligned: %u bytes are no multiple of 16", bytes);
  Mbarrier *barrier = mbarrier_at(t, in[3].i);
  Access access = load_access(t, barrier);
  const uint8_t *source = bytes ? global_access(t, in[1].l, bytes, CHUNK_BYTES, false) : NULL;
  for (uint32_t at = 0; at < bytes; at += CHUNK_BYTES)
    memcpy(shared_access(t, in[0].i + at, CHUNK_BYTES, &access), source + at, CHUNK_BYTES);
  mbarrier_complete_bytes(t, barrier, bytes);
}

void emulate_bulk_commit(Thread *t) { t->store_groups++; }

void emulate_bulk_wait(Thread *t) {
  epoch_raise(&t->stores_awaited, t->store_groups - t->site->imm[0]);
  if (t->store_agent)
    t->warp->clock.of[t->store_agent].done = t->stores_awaited;
}
