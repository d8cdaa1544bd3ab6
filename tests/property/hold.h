// Holds a kernel to the numerical contract on one problem.
#ifndef NF_TESTS_PROPERTY_HOLD_H
#define NF_TESTS_PROPERTY_HOLD_H

#include "runtime/tune/trial.h"

// One kernel under two schedules.
typedef struct {
  const char *origin; // how to run the case again
  const char *text, *target;
  const char *schedules[2];
  bool general;  // compiled for any width, as in a library
  bool flexible; // compiled for any flags, likewise
  nf_spec *specs[2];
  nf_kernel *kernels[2];
  int64_t elements, unbounded; // over all problems so far
} subject;

// Needs the fields up to `flexible`. From here on, a crash prints the case too.
void open_subject(subject *s);
void close_subject(subject *s);

// Runs both directions behind guard pages. The results must match the evaluator, nothing else may
// be written, and no bit may change with the threads, with the alignment, in place or, unless the
// kernel allows it, with the schedule.
void hold_to_contract(subject *s, nf_trial_options options);

// The spec and the latest problem.
const char *current_case(void);

#endif
