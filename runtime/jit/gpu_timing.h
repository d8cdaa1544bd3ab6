// Timing on a GPU: by events around a graph of many runs, so that the host's cost is left out.
#ifndef NF_JIT_GPU_TIMING_H
#define NF_JIT_GPU_TIMING_H

#include "timing.h"

// Races one direction of a trial, which has run, against a device-to-device copy that moves
// timing->bytes. nf_trial_time is the usual way in.
nf_status nf_gpu_race(nf_trial *trial, nf_direction direction, double seconds, nf_timing *timing,
                      nf_error *error);

// The GPU's part of nf_trial_sample.
nf_status nf_gpu_sample(const nf_trial *trial, const nf_plan *plan, double graph_seconds,
                        double *seconds, nf_error *error);

#endif
