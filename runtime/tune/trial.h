// A kernel with tensors of its own, full of random data: what checks and timings run on.
#ifndef NF_TUNE_TRIAL_H
#define NF_TUNE_TRIAL_H

#include "generator/evaluate/evaluate.h"
#include "runtime/compile/module.h"
#include "runtime/cuda/gpu.h"

typedef struct {
  int64_t samples, positions, channels;
  int threads;
  nf_parallel_for *parallel_for;
  uint64_t absent, accumulate; // slots
  uint64_t seed;
  double drift; // x gets a mean of up to this many deviations, which varies through the tensor
  int64_t gap;  // unused elements after each innermost run of a tensor
  // Each tensor lies between pages that fault. It starts against one or, with this, ends against
  // one.
  bool end_at_guard;
  // With NF_CUDA the tensors have copies on that GPU, which a run fills and then reads back.
  nf_device device;
  int device_index;
  void *pool;        // for parallel_for
  bool forward_only; // no backward plan, and no gradients
  bool repeats;      // a large tensor repeats its start, which is faster to make. Needs no gap
  int grain;         // as in nf_problem
} nf_trial_options;

typedef struct {
  char *mapping; // with its guard pages
  size_t mapped_bytes;
  void *data;
  size_t bytes;
  nf_cu_pointer device_copy; // of `data`, or 0
} nf_region;

typedef struct {
  nf_kernel *kernel;
  nf_trial_options options;
  nf_data data;
  nf_plan plans[2]; // by direction; backward only if the kernel has it
  nf_execution execution;
  nf_region regions[NF_MAX_SLOTS], workspace;
  nf_gpu gpu; // with NF_CUDA
} nf_trial;

// Outputs, gaps and the workspace start as bytes of 0xff, which is NaN in every float format. A
// gradient that accumulates starts at NF_TRIAL_BALANCE, and so does a state in each nf_trial_run.
#define NF_TRIAL_BALANCE 0.5

nf_status nf_trial_open(nf_trial **result, nf_kernel *kernel, const nf_trial_options *options,
                        nf_error *error);
void nf_trial_close(nf_trial *trial);

// Of one of its tensors.
int64_t nf_trial_extent(const nf_trial *trial, int slot, int axis);

// Plans again, for a kernel that now gives other modules. The workspace only grows, so earlier
// plans still run.
nf_status nf_trial_replan(nf_trial *trial, nf_error *error);

// Puts the workspace and what a direction writes back as they started.
void nf_trial_reset(nf_trial *trial, nf_direction direction);

// Backward needs a forward run before it.
nf_status nf_trial_run(nf_trial *trial, nf_direction direction, nf_error *error);

// The trial's arguments and execution, with each pointer into a region turned to its device copy.
void nf_trial_device_arguments(const nf_trial *trial, nf_arg args[NF_MAX_SLOTS],
                               nf_execution *execution);

// Uploads the workspace and the tensors that the plan touches; downloads those that it writes.
// Each waits until it is done.
nf_status nf_trial_upload(nf_trial *trial, nf_direction direction, nf_error *error);
nf_status nf_trial_download(nf_trial *trial, nf_direction direction, nf_error *error);

// Each input read once and each output written once.
double nf_trial_minimum_bytes(const nf_trial *trial, nf_direction direction);

// The shape of x, as its layout reads it: [rows, C], [N, ..., C] or [N, C, ...].
void nf_trial_set_shape(nf_trial_options *options, const nf_signature *kernel,
                        const nf_shape *shape);

#endif
