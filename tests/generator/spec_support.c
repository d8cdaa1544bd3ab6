#include "spec_support.h"

#include <stdio.h>

#include "generator/graph/specialise.h"
#include "generator/print/emit.h"
#include "generator/spec/spec.h"

typedef struct {
  const char *text;
  size_t size;
  bool generates;
  const nf_definition *first;
  const char *source;
} reading;

// Criterion gives each test a process, and so an arena, of its own.
static nf_arena *test_arena(void) {
  static nf_arena *arena;
  if (!arena) arena = nf_arena_new();
  return arena;
}

static void read_text(nf_arena *arena, void *data) {
  reading *job = data;
  job->first = nf_read_spec(arena, job->text, job->size, "s.lua");
  job->source = "";
  for (const nf_definition *kernel = job->first; job->generates && kernel; kernel = kernel->next)
    for (int direction = NF_FORWARD; direction <= kernel->signature.backward; direction++) {
      nf_variant variant = {(nf_direction)direction, kernel->signature.channels};
      nf_computation *meaning = nf_specialise(arena, kernel, variant);
      meaning->target = nf_target_named(arena, "scalar", 0);
      nf_schedule schedule = nf_default_schedule(meaning);
      job->source = nf_format(arena, "%s%s", job->source, nf_emit(nf_lower(meaning, &schedule)));
    }
}

static const char *attempt(reading *job) {
  nf_arena *arena = test_arena();
  return nf_protect(arena, read_text, job) ? "" : nf_format(arena, "%s", nf_failure(arena));
}

static reading succeed(const char *text, bool generates) {
  reading job = {text, strlen(text), generates};
  const char *failure = attempt(&job);
  cr_assert(!*failure, "%s", failure);
  return job;
}

const char *spec_failure_of_bytes(const char *bytes, size_t size) {
  return attempt(&(reading){bytes, size});
}
const char *spec_failure(const char *text) { return spec_failure_of_bytes(text, strlen(text)); }
const nf_definition *spec_kernel(const char *text) { return succeed(text, false).first; }
const char *spec_source(const char *text) { return succeed(text, true).source; }

const char *spec_repeated(const char *head, const char *piece, int count, const char *tail) {
  char *text =
      NF_NEW(test_arena(), char, strlen(head) + strlen(piece) * (size_t)count + strlen(tail) + 1);
  char *end = stpcpy(text, head);
  for (int i = 0; i < count; i++) end = stpcpy(end, piece);
  stpcpy(end, tail);
  return text;
}

void spec_expect_refusal(const char *text, int line, const char *cause) {
  char place[32];
  snprintf(place, sizeof place, "s.lua:%d: ", line);
  const char *failure = spec_failure(text), *found = strstr(failure, cause);
  cr_expect(strncmp(failure, place, strlen(place)) == 0 && found &&
                found < strchrnul(failure, '\n'),
            "wanted \"%s%s\", got \"%s\"", place, cause, failure);
}
