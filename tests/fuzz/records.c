// The input is a tuning record. It is stored under the name that its key hashes to, read back, and
// tried on a kernel of each strategy. What is called usable must lower and emit.
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "fuzz.h"
#include "generator/graph/specialise.h"
#include "generator/print/emit.h"
#include "generator/spec/spec.h"
#include "runtime/compile/records.h"

#define IDENTITY "cc1f2f1574091d1ed8c80c13a78e3bbd" // as in the frozen record
#define FOLDER "cache/" NF_RECORDS_FOLDER "/" IDENTITY

static const char spec[] =
    "kernel 'rows' { backward = true, dtype = 'bf16', bias(), dropout(), layer_norm(), gelu }"
    "kernel 'columns' { backward = true, invariant = false, layout = 'nchw', rms_norm() }"
    "kernel 'pixels' { backward = true, invariant = false, group_norm(4), silu }"
    "kernel 'planes' { backward = true, invariant = false, layout = 'nchw', instance_norm() }";

static const nf_definition *kernels;
static nf_arena *kernels_arena;
static nf_cache cache;

static void set_up(nf_arena *arena, void *unused) {
  (void)unused;
  kernels = nf_read_spec(arena, spec, strlen(spec), "kernels.lua");
  mkdir("cache", 0700);
  mkdir("cache/" NF_RECORDS_FOLDER, 0700);
  mkdir(FOLDER, 0700);
  nf_cache_init(&cache, "cache");
}

static void emit(nf_arena *arena, const nf_definition *kernel, const nf_record *record) {
  nf_computation *computation = nf_specialise(arena, kernel, record->variant);
  computation->target = nf_target_named(arena, record->target, UINT32_MAX);
  REQUIRE(computation->target->device == record->variant.device);
  nf_schedule schedule = nf_default_schedule(computation);
  nf_schedule_parse(arena, record->schedule, &schedule);
  REQUIRE(*nf_emit(nf_lower(computation, &schedule)));
  count_accepted();
}

static void read_back(nf_arena *arena, void *state) {
  nf_records records = nf_read_records(arena, &cache, IDENTITY);
  if (!records.count) return;
  const nf_record *record = records.items;
  nf_record by_key = {record->target, record->variant, record->tuning};
  REQUIRE(records.count == 1 && nf_read_record(arena, &cache, IDENTITY, &by_key));
  REQUIRE(strcmp(by_key.schedule, record->schedule) == 0);
  const nf_definition *kernel = kernels;
  for (size_t skipped = pick(state, 4); skipped; skipped--) kernel = kernel->next;
  if (nf_record_is_usable(arena, kernel, record)) emit(arena, kernel, record);
}

// The key runs to the end of the line of the model.
static size_t size_of_key(const uint8_t *data, size_t size) {
  const uint8_t *model = memmem(data, size, "\nmodel ", strlen("\nmodel "));
  const uint8_t *end = model ? memchr(model + 1, '\n', size - (size_t)(model + 1 - data)) : NULL;
  return end ? (size_t)(end + 1 - data) : size;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (!kernels)
    REQUIRE((kernels_arena = nf_arena_new()) && nf_protect(kernels_arena, set_up, NULL));
  XXH128_hash_t hash = XXH3_128bits(data, size_of_key(data, size));
  char path[128];
  snprintf(path, sizeof path, FOLDER "/%016" PRIx64 "%016" PRIx64 ".txt", hash.high64, hash.low64);
  write_file(path, data, size);
  nf_arena *arena = nf_arena_new();
  REQUIRE(arena);
  bool finished = nf_protect(arena, read_back, &(uint64_t){XXH3_64bits(data, size)});
  unlink(path);
  if (!finished) fprintf(stderr, "%s\n", nf_failure(arena));
  REQUIRE(finished);
  nf_arena_free(arena);
  return 0;
}
