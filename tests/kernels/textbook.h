// Activations, maths functions and the dropout mask as their definitions state them, in f64.
#ifndef TESTS_KERNELS_TEXTBOOK_H
#define TESTS_KERNELS_TEXTBOOK_H

#include "fixture.h"

typedef struct {
  const char *name;       // an identifier
  const char *expression; // of x, in a spec
  double (*value)(double x);
  double (*slope)(double x);
} function;

// Each ends with a null name.
extern const function activations[], maths_functions[];

// Null if there is none.
const function *activation_named(const char *name);

void philox4x32_10(uint32_t counter[4], uint64_t key);

// Rule 5, for each element of x: whether the kernel's `step`-th random step keeps it.
bool *kept_elements(const subject *k, int step, bool per_sample, double p);

#endif
