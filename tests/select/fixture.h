// Runs a selection through the public interface, and holds it against the meaning of a rank.
// Criterion gives each test a process of its own, so the state here belongs to one test.
#ifndef TESTS_SELECT_FIXTURE_H
#define TESTS_SELECT_FIXTURE_H

#include <criterion/criterion.h>
#include <normforge/select.h>

#include "tests/support/gpu.h"

typedef enum {
  SPREAD,
  ANY_BITS,
  SPECIALS,
  ALL_EQUAL,
  ALL_NAN,
  FEW_VALUES,
  ASCENDING,
  DESCENDING,
  PERIODIC,
  PATTERN_COUNT,
  // These put other values at the very places that the CPU's kernel samples.
  SAMPLES_LOW = PATTERN_COUNT,
  SAMPLES_HIGH,
  SAMPLES_APART,
} pattern;

enum { MOST_RANKS = 11 };

extern nf_selector *selector;
extern const nf_gpu *gpu; // null until open_on_gpu
extern nf_error error;
extern int parallel_calls; // by the runs that give indices

void open_on(const char *target);
void open_on_gpu(void);
void close_selector(void);

// Checks values and indices, with and without the indices, and that x is unchanged. The ranks are
// the median, both ends, and others in no order.
void expect_exact(nf_select_problem problem, pattern kind);

void *to_gpu(const void *bytes, size_t size);
void from_gpu(void *bytes, void *device, size_t size); // and frees it

#define SUCCEEDS(call) cr_assert((call) == NF_OK, "%s: %s", #call, error.message)

#endif
