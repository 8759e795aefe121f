// An open bundle. Opening has checked every record, so readers follow spans without checks of their own.
#pragma once

#include "runtime/bundle_format.h"
#include "runtime/include/attnc.h"

struct attnc_bundle {
  BundleHeader *file;
  const BundleEntry *entries; // a description's entries are neighbours
  uint32_t entry_count;
};

static inline const char *bundle_text(const attnc_bundle *bundle, Span text) {
  return SPAN_OF(char, bundle->file, text);
}

// There are entry->functions.count.
static inline const BundleFunction *bundle_functions(const attnc_bundle *bundle, const BundleEntry *entry) {
  return SPAN_OF(BundleFunction, bundle->file, entry->functions);
}

// Its spans count from itself: SPAN_OF(TableStep, table, table->steps).
static inline const TableHeader *bundle_table(const attnc_bundle *bundle, const BundleEntry *entry) {
  return SPAN_OF(TableHeader, bundle->file, entry->table);
}

// The most dynamic shared memory with which a step launches the entry's function of this index.
static inline uint32_t bundle_shared_bytes(const attnc_bundle *bundle, const BundleEntry *entry,
                                           uint32_t function) {
  const TableHeader *table = bundle_table(bundle, entry);
  const TableStep *steps = SPAN_OF(TableStep, table, table->steps);
  uint32_t most = 0;
  for (uint32_t i = 0; i < table->steps.count; i++)
    if (steps[i].function == function && steps[i].shared_bytes > most)
      most = steps[i].shared_bytes;
  return most;
}
