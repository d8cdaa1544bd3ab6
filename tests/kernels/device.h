// Runs a plan on a GPU, with a copy there of each of the subject's blocks.
#ifndef TESTS_KERNELS_DEVICE_H
#define TESTS_KERNELS_DEVICE_H

#include "fixture.h"
#include "runtime/cuda/gpu.h"

// `args` points into the host's blocks. Those that the plan writes come back, gaps and all; a write
// to another, beside a block or beside the workspace fails the test.
nf_status run_on_gpu(const nf_gpu *gpu, subject *k, const nf_plan *plan, const nf_arg *args,
                     nf_error *error);

#endif
