// cp.async and the bulk copy engine.
#include "test/emulator/probe.h"

#include <string.h>

enum { THREADS = 64 };

// Two groups, where each fifth thread writes zeros. Variant: Width, in part, on an mbarrier.
// In part, thread n reads n modulo the width bytes.
static void build_async(const Kernel *k) {
  int width = k->variant[0], group_bytes = THREADS << width;
  Value barrier = k->variant[2] ? new_mbarrier(k, 0, THREADS) : k->shared;
  Value skip = eq(modulo(k->thread, 5), 0);
  for (int group = 0; group < 2; group++) {
    Value offset = add(shl(k->thread, width), group * group_bytes);
    Value to = add(k->shared, offset), from = add(k->in, offset);
    if (k->variant[1])
      hw(k->b, COPY_PART, .in = {to, from, modulo(k->thread, 1 << width)}, .imm = {width});
    else
      hw(k->b, COPY_ASYNC, .in = {to, from, skip}, .imm = {width});
    hw(k->b, COPY_COMMIT);
  }
  if (k->variant[2]) {
    hw(k->b, COPY_ARRIVE, .in = {barrier});
    hw(k->b, MBARRIER_ARRIVE, .in = {barrier});
    hw(k->b, MBARRIER_WAIT, .in = {barrier, literal(0)});
  } else {
    hw(k->b, COPY_WAIT, .imm = {1});
    sync_block(k);
    shared_to_output(k, group_bytes);
    hw(k->b, COPY_WAIT, .imm = {0});
    sync_block(k);
  }
  shared_to_output(k, 2 * group_bytes);
}

static void expect_async(const Probe *probe, const Memory *in, Memory *out) {
  int bytes = 1 << probe->variant[0];
  for (int i = 0; i < 2 * THREADS * bytes; i++) {
    int thread = i / bytes % THREADS;
    out->bytes[i] = (probe->variant[1] ? i % bytes < thread % bytes : thread % 5) ? in->bytes[i] : 0;
  }
}

// The variant of a tensor copy. The box overhangs the tensor's start or end on every axis.
enum { RANK, SWIZZLE, ELEMENT_BYTES, OVERHANGS_END, SHARED_OFFSET };

static DriverMap map_of(const int *variant) {
  int element = variant[ELEMENT_BYTES], row_bytes = variant[SWIZZLE] ? variant[SWIZZLE] : 48;
  DriverMap map = {.element_bytes = element,
                   .rank = variant[RANK],
                   .extent = {(row_bytes + 32) / element, 12, 3, 3, 2},
                   .stride = {element},
                   .box = {row_bytes / element, 11, 2, 2, 2},
                   .swizzle_bytes = variant[SWIZZLE],
                   .l2_promotion_bytes = variant[RANK] % 2 * 128};
  for (int axis = 1; axis < map.rank; axis++)
    map.stride[axis] = map.stride[axis - 1] * map.extent[axis - 1] + 16;
  return map;
}

static int corner(const int *variant, int axis) {
  DriverMap map = map_of(variant);
  int overhang = axis ? 1 : 16 / map.element_bytes;
  if (variant[OVERHANGS_END])
    return (int)(map.extent[axis] - map.box[axis]) + overhang;
  return -overhang;
}

static int box_bytes(const int *variant) {
  DriverMap map = map_of(variant);
  int bytes = map.element_bytes;
  for (int axis = 0; axis < map.rank; axis++)
    bytes *= (int)map.box[axis];
  return bytes;
}

// Whole swizzle patterns, with the box somewhere inside.
static int staged_bytes(const int *variant) {
  return int_round_up(variant[SHARED_OFFSET] + box_bytes(variant), 1024);
}

static void build_tensor(const Kernel *k) {
  const int *variant = k->variant;
  Value coordinates[DRIVER_MAP_RANK], first = eq(k->thread, 0), box = add(k->shared, variant[SHARED_OFFSET]);
  for (int axis = 0; axis < variant[RANK]; axis++)
    coordinates[axis] = const_i32(corner(variant, axis));
  hw(k->b, TENSOR_MAP_PREFETCH, .in = {k->map}, .when = &first);
  input_to_shared(k, staged_bytes(variant));
  hw(k->b, FENCE_ASYNC);
  Value barrier = new_mbarrier(k, 0, 1), policy = any_policy(k);
  hw(k->b, MBARRIER_EXPECT, .in = {barrier, literal(box_bytes(variant))}, .when = &first);
  hw(k->b, TENSOR_LOAD, .in = {box, k->map, barrier, policy}, .rest = coordinates,
     .rest_count = variant[RANK], .imm = {variant[RANK]}, .when = &first);
  hw(k->b, MBARRIER_WAIT, .in = {barrier, literal(0)});
  shared_to_output(k, staged_bytes(variant));
}

static void expect_tensor(const Probe *probe, const Memory *in, Memory *out) {
  const int *variant = probe->variant;
  const DriverMap *map = &probe->map;
  memcpy(out, in, staged_bytes(variant));
  for (int byte = 0; byte < box_bytes(variant); byte++) {
    int global = byte % map->element_bytes, rest = byte / map->element_bytes;
    bool inside = true;
    for (int axis = 0; axis < map->rank; rest /= (int)map->box[axis++]) {
      int coordinate = corner(variant, axis) + rest % (int)map->box[axis];
      inside &= coordinate >= 0 && coordinate < (int)map->extent[axis];
      global += coordinate * (int)map->stride[axis];
    }
    int shared = swizzle_offset(variant[SHARED_OFFSET] + byte, variant[SWIZZLE]);
    out->bytes[shared] = inside ? in->bytes[global] : 0;
  }
}

void add_copy_probes(Probes *probes) {
  for (int width = WIDTH_4; width <= WIDTH_16; width++)
    for (int kind = 0; kind < 3; kind++)
      probes_add(
          probes,
          (Probe){
              "copy_async", build_async, expect_async, {width, kind == 1, kind == 2}, .threads = THREADS});
  static const int swizzles[] = {0, 32, 64, 128};
  for (int i = 0; i < 20; i++) {
    int rank = i % 5 + 1, swizzle = i % 4, element = 1 << i / 3 % 4;
    Probe probe = {"tensor_load",
                   build_tensor,
                   expect_tensor,
                   {rank, swizzles[swizzle], element, i % 3 != 0, i % 7 == 2 ? 384 : 0},
                   .threads = THREADS};
    probe.map = map_of(probe.variant);
    probes_add(probes, probe);
  }
}
