// What the two sides of the Hopper schedule share. The first warpgroup only loads; each of the others
// multiplies 64 query rows. They meet at four rings.
#pragma once

#include "lowering/parts/ring.h"
#include "lowering/parts/stage.h"
#include "lowering/scheduler/key_tiles.h"
#include "lowering/schedules/schedules.h"

typedef enum { RING_ITEMS, RING_QUERIES, RING_KEYS, RING_VALUES, RING_COUNT } RingName;
enum { PRODUCER_BARRIER = 1, FIRST_CONSUMER_BARRIER = 2 };
// After each item, a word in which the producer sets these.
enum { NOTES_AT = ITEM_MAX_BYTES, NOTE_SPOILED = 1, NOTE_BAD_KEYS = 2 };

typedef struct {
  Plane queries;
  StageSide sides[SIDE_COUNT]; // as 16-bit tiles. The f32 token scales of both lie beside K's slot
  int scales, scale_slot_bytes;
  Stage stored; // where an 8-bit cache lands before it is widened
  int stored_at;
  int inputs, warp_input_bytes; // each consumer warp's stream of the score's input
  struct {
    int offset, slot_bytes, stages, barriers;
  } rings[RING_COUNT];
  int bytes;
} HopperMemory;

typedef struct {
  const Work *work;
  const Kernel *k;
  const KernelPlan *plan;
  HopperMemory memory;
  Ring rings[RING_COUNT];
} Hopper;

HopperMemory hopper_memory(const Fields *fields, const KernelPlan *plan);

static inline Value item_tiles(const Item *item) { return sub(item->end_tile, item->first_tile); }
// From the last keys to the first: the nearest keys tend to score highest, so little is rescaled after them.
KeyTile hopper_tile(const Hopper *h, const Item *item, Value step);
// Beside the slot at the cursor of the ring of keys.
Value scales_slot(const Hopper *h);

void hopper_produce(const Hopper *h);
void hopper_consume(const Hopper *h);
