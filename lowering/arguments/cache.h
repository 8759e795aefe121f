// The arguments that make up the KV cache.
#pragma once

#include "lowering/arguments/rules.h"
#include "lowering/format.h"

typedef struct {
  NamedTensor rows, scales;
  Storage storage;
  const char *dim_name;
} Cache;

typedef struct {
  Cache k, v;
  NamedTensor page_table, kv_starts;
} Caches;

Caches caches_declare(const HostCall *call);
// Fills the cache's members of `arguments`, whose `slots` it reads. Returns the most keys that a sequence can
// have.
Value caches_check(const HostCall *call, const Caches *caches, Arguments *arguments);
