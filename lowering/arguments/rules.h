// Declares a tensor, and words the rules about its extents.
#pragma once

#include "lowering/arguments.h"

// A token tensor or a cache has two leading axes here; the runtime pads one that has a single token axis.
enum { AXIS_OUTER, AXIS_INNER, AXIS_HEAD, AXIS_ROW };

typedef struct {
  const char *name;
  int rank;
  TensorArgument at;
} NamedTensor;

typedef struct {
  Builder *host;
  const Fields *fields;
  Value tokens, batch; // i64
  Value attends, has_offsets;
} HostCall;

#define TEXT(call, ...) arena_format(builder_arena((call)->host), __VA_ARGS__)
#define REQUIRE(call, condition, message, ...)                                                               \
  launch_require((call)->host, condition, message, (Value[]){__VA_ARGS__}, COUNT_OF(((Value[]){__VA_ARGS__})))

NamedTensor tensor_declare(const HostCall *call, TensorRule rule);
// A tensor that the description has no use for is absent, and a call that passes it is refused.
NamedTensor tensor_declare_if(const HostCall *call, bool used, TensorRule rule);

static inline Value absent_or(const NamedTensor *tensor, Value condition) {
  return choose(tensor->at.present, condition, const_bool(true));
}

static inline Value has_batch_axis(const NamedTensor *tensor) { return eq(tensor->at.rank, tensor->rank); }

// `what` names the things along the axis, and `source` what fixes their number.
void require_extent(const HostCall *call, const NamedTensor *tensor, int axis, const char *what, Value needed,
                    const char *source);
void require_row(const HostCall *call, const NamedTensor *tensor, int extent, const char *source);
void require_below(const HostCall *call, const char *name, Value count, const char *what, int64_t limit);
