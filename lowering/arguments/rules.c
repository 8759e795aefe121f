#include "lowering/arguments/rules.h"

NamedTensor tensor_declare(const HostCall *call, TensorRule rule) {
  return (NamedTensor){rule.name, rule.rank, launch_tensor(call->host, rule)};
}

NamedTensor tensor_declare_if(const HostCall *call, bool used, TensorRule rule) {
  return used ? tensor_declare(call, rule) : (NamedTensor){rule.name, rule.rank, launch_absent_tensor()};
}

void require_extent(const HostCall *call, const NamedTensor *tensor, int axis, const char *what, Value needed,
                    const char *source) {
  Value extent = tensor->at.extent[axis];
  REQUIRE(call, absent_or(tensor, eq(extent, needed)),
          TEXT(call, "`%s` has {} %s, but needs {} (%s)", tensor->name, what, source), extent, needed);
}

void require_row(const HostCall *call, const NamedTensor *tensor, int extent, const char *source) {
  require_extent(call, tensor, AXIS_ROW, "elements in a row", const_i64(extent), source);
}

void require_below(const HostCall *call, const char *name, Value count, const char *what, int64_t limit) {
  REQUIRE(call, lt(count, const_i64(limit)),
          TEXT(call, "`%s` has {} %s, but needs fewer than {}", name, what), count, const_i64(limit));
}
