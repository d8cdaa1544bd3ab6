// The input is C. Its last function of floats becomes a step, which is lowered and emitted.
#include <string.h>
#include <sys/mman.h>
#include <xxhash.h>

#include "fuzz.h"
#include "generator/spec/import_c.h"
#include "generator/spec/spec.h"

#define INCLUDES                                                                                   \
  "#include <float.h>\n#include <math.h>\n#include <stdbool.h>\n#include <stdint.h>\n"

// ---- The importer's child can print nothing, and its death is an ordinary error. So the
// sanitizers' hooks leave word in memory that it shares.

static volatile bool *sanitizer_reported;

void __asan_on_error(void) {
  if (sanitizer_reported) *sanitizer_reported = true;
}

void __ubsan_on_report(void) { __asan_on_error(); }

// ----

typedef struct {
  const char *text;
  size_t size;
} input;

static void import(nf_arena *arena, void *data) {
  const input *given = data;
  const char *source = nf_format(arena, INCLUDES "%.*s", (int)given->size, given->text);
  // The input may not name a file to read.
  const char *own = source + strlen(INCLUDES);
  if (strstr(own, "include") || strstr(own, "import") || strstr(own, "ragma")) return;
  char name[64] = "", parameters[256] = "";
  for (const char *at = own; (at = strstr(at, "float ")); at++) {
    char word[sizeof name];
    if (sscanf(at, "float %63[a-z0-9_](%255[^)]", word, parameters) == 2)
      memcpy(name, word, sizeof name);
  }
  write_file("fuzzed.c", source, strlen(source));
  const char *spec =
      nf_format(arena,
                "local f = c_function('fuzzed.c', '%s')\n"
                "kernel 'imported' { backward = true, function(x) return f(x%s) end }",
                name, strchr(parameters, ',') ? ", input('z', 'channel')" : "");
  generate(arena, nf_read_spec(arena, spec, strlen(spec), "fuzzed.lua"),
           XXH3_64bits(given->text, given->size));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (!sanitizer_reported) {
    char advice[512];
    if (!nf_libclang_describe(advice, sizeof advice)) {
      fprintf(stderr, "Skipped: %s\n", advice);
      _Exit(0);
    }
    void *shared = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE(shared != MAP_FAILED);
    sanitizer_reported = shared;
  }
  attempt(import, &(input){(const char *)data, size});
  REQUIRE(!*sanitizer_reported);
  return 0;
}
