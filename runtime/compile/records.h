// Tuning records: the schedules that were measured, as text in the cache's folder.
#ifndef NF_COMPILE_RECORDS_H
#define NF_COMPILE_RECORDS_H

#include "cache.h"
#include "generator/lower/program.h"
#include "runtime/core/module_key.h"

typedef struct {
  const char *target;
  nf_variant variant;
  nf_tuning tuning;
  const char *schedule; // its text; empty if nothing beat the default
  double default_seconds, seconds;
  const char *kernel; // its name, for whoever reads the file; may be null
} nf_record;

typedef NF_LIST(nf_record) nf_records;

// Those under one of the names of identity.h, in an order that depends on their keys alone. One
// that cannot be read is left out.
nf_records nf_read_records(nf_arena *arena, const nf_cache *cache, const char *identity);

// Given a record's key (target, variant and tuning), reads the rest. False if there is none.
bool nf_read_record(nf_arena *arena, const nf_cache *cache, const char *identity,
                    nf_record *record);

// Whether this release can build it: its target is known, and its variant and schedule suit the
// kernel.
bool nf_record_is_usable(nf_arena *arena, const nf_definition *kernel, const nf_record *record);

// As the first two, for a kernel's usable records under any of its names.
nf_records nf_usable_records(nf_arena *arena, const nf_cache *cache, const nf_definition *kernel);
bool nf_read_usable_record(nf_arena *arena, const nf_cache *cache, const nf_definition *kernel,
                           nf_record *record);

// Replaces any record with the same key. Readers see the whole of one or of the other.
nf_status nf_write_record(const nf_cache *cache, const char *identity, const nf_record *record,
                          nf_error *error);

// Records took time to measure, so none is removed to make room. At the limit, no more are made.
nf_status nf_check_room_for_record(const nf_cache *cache, nf_error *error);

// Of all kernels, whether they can be read or not.
nf_cache_tally nf_count_records(const nf_cache *cache);

// Where they are within the cache's folder.
#define NF_RECORDS_FOLDER "tuning"

#endif
