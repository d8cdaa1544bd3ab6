// Tuning records: the schedules that were measured, as text in the cache's folder.
#ifndef NF_JIT_RECORDS_H
#define NF_JIT_RECORDS_H

#include <normforge/offer.h>

#include "cache.h"
#include "generator/program.h"

typedef struct {
  const char *target;
  nf_variant variant;
  nf_tuning tuning;
  const char *schedule; // its text; empty if nothing beat the default
  double default_seconds, seconds;
} nf_record;

typedef NF_LIST(nf_record) nf_records;

// Those of the kernel with that identity, in an order that depends on their keys alone. One that
// cannot be read is left out.
nf_records nf_read_records(nf_arena *arena, const nf_cache *cache, const char *identity);

#endif
