// Measuring which schedule is fastest for a problem on this machine. The result is recorded in the
// cache's folder, where later plans, libraries and packs find it.
#ifndef NORMFORGE_TUNE_H
#define NORMFORGE_TUNE_H

#include "jit.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { NF_MAX_TUNE_SECONDS = 3600 };

// A null field takes its default.
typedef struct {
  double seconds;                // the budget, set-up included; default 10
  nf_parallel_for *parallel_for; // for a problem of several threads; default: the spec's
  void *pool;
  // Called often, on the calling thread, with the share of the budget that is spent. Returning
  // false stops the search. It may not plan with a kernel of the same spec.
  bool (*progress)(void *data, double spent);
  void *progress_data;
  void *reserved[8]; // zero
} nf_tune_options;

typedef struct {
  // The winner's changes to the default, as nf_jit_options.schedule takes them; empty if none won.
  char schedule[256];
  double default_seconds, seconds; // for one run; 0 if there was no time to measure
  double noise;  // how far `seconds` may be above what was measured, as a share of the default's
  int timed;     // candidates
  int spilled;   // dropped untimed: CUDA code that spills registers
  int wrong;     // dropped untimed: wrong results, which is a bug in normforge or the compiler
  bool recorded; // false if it was stopped or out of time before it could tell
  bool stopped;  // by `progress`
  // CUDA: a faster schedule that was not taken, since it adds in another order and the spec lacks
  // `invariant = false`; and its time, to compare with the others. Empty and 0 if there is none.
  double reordered_seconds;
  char reordered_schedule[56];
} nf_tune_result;

// Tunes one direction of a kernel from a spec, on dense scratch tensors. Plans made afterwards use
// the winner; earlier ones stay as they are. `options` and `result` may be null. It may not be
// called during CUDA stream capture.
nf_status nf_tune(nf_kernel *kernel, const nf_problem *problem, const nf_tune_options *options,
                  nf_tune_result *result, nf_error *error);

#ifdef __cplusplus
}
#endif

#endif
