// The input is a spec. One of its kernels is lowered and emitted.
#include <string.h>
#include <xxhash.h>

#include "fuzz.h"
#include "generator/spec/saved.h"
#include "generator/spec/spec.h"
#include "runtime/compile/identity.h"

typedef struct {
  const char *text;
  size_t size;
} input;

static void read_spec(nf_arena *arena, void *data) {
  const input *spec = data;
  const nf_definition *kernel = nf_read_spec(arena, spec->text, spec->size, "fuzzed.lua");
  uint64_t state = XXH3_64bits(spec->text, spec->size);
  while (kernel->next && pick(&state, 3)) kernel = kernel->next;
  const nf_definition *restored = nf_read_saved(arena, nf_save(arena, kernel));
  REQUIRE(strcmp(nf_meaning_of(arena, restored), nf_meaning_of(arena, kernel)) == 0);
  generate(arena, kernel, state);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static const char importer[] = "c_function"; // which is slow, and has a target of its own
  if (!memmem(data, size, importer, strlen(importer)))
    attempt(read_spec, &(input){(const char *)data, size});
  return 0;
}
