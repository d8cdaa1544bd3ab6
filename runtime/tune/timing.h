// Timing on a noisy machine: contenders take turns, and each gets the median of its rounds.
#ifndef NF_TUNE_TIMING_H
#define NF_TUNE_TIMING_H

#include "runtime/os/process.h"
#include "trial.h"

double nf_median(double *values, int count); // sorts them

typedef struct {
  void (*run)(void *data);
  void *data;
  double seconds; // for one call: what the race fills in
} nf_contender;

enum { NF_MAX_CONTENDERS = 8 };

// Takes about `seconds` for each contender, or longer if a few calls do.
void nf_race(nf_contender *contenders, int count, double seconds);

typedef struct {
  double seconds, bytes;
  double copy_seconds;       // to move those bytes, by the fastest copy on the trial's threads
  double arithmetic_seconds; // of its vector instructions alone; 0 on a GPU
} nf_timing;

static inline double nf_floor_of(const nf_timing *timing) {
  return timing->copy_seconds > timing->arithmetic_seconds ? timing->copy_seconds
                                                           : timing->arithmetic_seconds;
}

// Races one direction of a trial of `kernel` against its floors. On a GPU there is just the copy.
nf_status nf_trial_time(nf_trial *trial, const nf_definition *kernel, nf_direction direction,
                        double seconds, nf_timing *timing, nf_error *error);

// Races one direction of a trial, which has run, against a device-to-device copy that moves
// timing->bytes. nf_trial_time is the usual way in.
nf_status nf_gpu_race(nf_trial *trial, nf_direction direction, double seconds, nf_timing *timing,
                      nf_error *error);

// Refuses the tests' stand-in for the driver.
nf_status nf_gpu_check_timeable(const nf_gpu *gpu, nf_error *error);

// The time of one call, from about a millisecond of them. The trial has run with this plan.
nf_status nf_trial_sample(const nf_trial *trial, const nf_plan *plan, double *seconds,
                          nf_error *error);

#endif
