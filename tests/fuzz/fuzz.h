// What the libFuzzer targets share. docs/testing.md says how to run them.
#ifndef NF_TESTS_FUZZ_FUZZ_H
#define NF_TESTS_FUZZ_FUZZ_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "generator/lower/program.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

// libFuzzer keeps the input of a run that aborts.
#define REQUIRE(condition)                                                                         \
  ((condition)                                                                                     \
       ? (void)0                                                                                   \
       : (fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition), abort()))

// ---- libFuzzer's interface, whose header is C++

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

// ----

// The next of a sequence that the first `state` decides, below `count`.
static inline size_t pick(uint64_t *state, size_t count) {
  *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
  return (size_t)(*state >> 33) % count;
}

// Targets write only within the current folder.
static inline void write_file(const char *path, const void *bytes, size_t size) {
  FILE *file = fopen(path, "wb");
  REQUIRE(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
}

// Counts an input that was not refused. run.sh fails a target that never gets so far.
void count_accepted(void);

// Runs `work` in an arena of its own. It may fail, but only with a message.
void attempt(void (*work)(nf_arena *arena, void *data), void *data);

// Lowers and emits a kernel, for a variant, a target and a schedule that `state` decides.
void generate(nf_arena *arena, const nf_definition *kernel, uint64_t state);

#endif
