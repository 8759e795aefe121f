// What the two sides of the Hopper schedule share. The first warpgroup only loads; each of the others
// multiplies 64 query rows. They meet at rings. The latent schedule has other multipliers in the same
// frame.
#pragma once

#include "lowering/parts/ring.h"
#include "lowering/parts/softmax.h"
#include "lowering/parts/stage.h"
#include "lowering/scheduler/key_tiles.h"
#include "lowering/schedules/schedules.h"

typedef enum {
  RING_ITEMS,
  RING_QUERIES,
  RING_KEYS,
  RING_VALUES,
  // A quantised cache lands in these, which the loaders themselves empty.
  RING_STORED_KEYS,
  RING_STORED_VALUES,
  // Only signals, between the latent schedule's consumers. racecheck does not follow named barriers there.
  RING_FROM_LEADER,
  RING_FROM_FOLLOWER,
  RING_MEETING,
  RING_COUNT
} RingName;
enum { FIRST_CONSUMER_BARRIER = 1 };
// After each item, a word in which the producer sets these.
enum { NOTES_AT = ITEM_MAX_BYTES, NOTE_SPOILED = 1, NOTE_BAD_KEYS = 2 };

typedef struct {
  Plane queries;
  StageSide sides[SIDE_COUNT]; // as 16-bit tiles. The f32 token scales of both lie beside K's slot
  int scales, scale_slot_bytes;
  Plane selected;               // with `topk`, each key's index, beside the scales
  int exchange;                 // between the latent schedule's consumers
  StageSide stored[SIDE_COUNT]; // a quantised cache, before it is widened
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

static inline Operand hopper_operand(const Hopper *h, Side side) {
  return format_info(h->memory.sides[side].format.kind)->operand;
}

// Shared memory starts with Q and the tiles of the given `sides`, and ends with scales, items and barriers.
void hopper_place_tiles(HopperMemory *memory, const Fields *fields, const KernelPlan *plan);
void hopper_place_rest(HopperMemory *memory, const KernelPlan *plan);

// Loads an item's tile number `step` into both sides' rings. The whole loading warpgroup calls it.
typedef void (*TileLoader)(const Hopper *h, const TileKeys *tile, Value kv_head, Value step, Value is_last);
typedef struct {
  TileLoader load_tile; // nullptr: the usual one
  void (*consume)(const Hopper *h);
  int groups_per_slot[SIDE_COUNT]; // the warpgroups that free it
} HopperRoles;
void hopper_run(const Work *work, HopperMemory memory, HopperRoles roles);

// Widening a cache takes more instructions than one warpgroup can issue, so there may be two.
static inline int loading_threads(const KernelPlan *plan) {
  return plan->threads - WARPGROUP * plan->consumers;
}

// With the thread's number made anew, so that ptxas does not compute what follows from it once, and spill it.
Hopper hopper_afresh(const Hopper *h);

static inline Value item_tiles(const Item *item) { return sub(item->end_tile, item->first_tile); }
KeyTile hopper_tile(const Hopper *h, const Item *item, Value step);
// Beside the slot at the cursor of the ring of keys.
Value scales_slot(const Hopper *h);

void hopper_produce(const Hopper *h, TileLoader load_tile);
// Widens the oldest stored tile into the rings of keys and values. The cursors are those that empty the
// stored rings.
void hopper_widen(const Hopper *h, const Ring stored[SIDE_COUNT]);
// While the loader holds K's slot.
void hopper_note_selected(const Hopper *h, const TileKeys *tile);

void hopper_consume(const Hopper *h);
// A consumer's LOOP starts with the first, which leaves it after the last item and gives the item's slot. The
// second ends it, and writes the thread's sums, of the columns of O from `first_column`.
Value hopper_next_item(const Hopper *h, Item *item);
void hopper_finish_item(const Hopper *h, Value slot, const Softmax *softmax, const Var *variables,
                        int sum_count, Value first_column);
