// The latent schedule: 64 query rows over wide cache rows.
//
// O is too large for one warpgroup, so each of two keeps half of its columns. Shared memory holds only Q and
// two tiles, so a tile is cut into two *parts* that are freed and refilled apart: K and V, or where V is a
// slice of K, a piece of the row with each half of V. Part n is side n of the Hopper schedule's memory and
// rings, whose loading warpgroup serves here too.
#pragma once

#include "lowering/parts/numbers.h"
#include "lowering/parts/warpgroup_products.h"
#include "lowering/schedules/hopper.h"

enum { MOST_LATENT_KEYS = 64, LATENT_PARTS = SIDE_COUNT };

// What the multiplying warpgroups hand each other, from HopperMemory's `exchange`.
enum {
  WEIGHTS_AT = 0,
  REFERENCES_AT = 2 * WGMMA_ROWS * MOST_LATENT_KEYS,
  MAGNITUDES_AT = REFERENCES_AT + WARPGROUP / 4 * VECTOR_BYTES,
  EXCHANGE_BYTES = MAGNITUDES_AT + VECTOR_BYTES,
};

// Whether a tile comes with an f32 scale for each key.
bool latent_scales_keys(const Fields *fields);
// The first of the columns of O that a multiplying warpgroup keeps.
int latent_first_column(const Fields *fields, int group);

// With both parts' rings on one cursor, which starts `tiles` after that of part 0.
Hopper latent_ahead(const Hopper *h, Value tiles);

void latent_consume(const Hopper *h);
// A TileLoader for caches of 8-bit numbers.
void latent_widen_tile(const Hopper *h, const TileKeys *tile, Value kv_head, Value step, Value is_last);
