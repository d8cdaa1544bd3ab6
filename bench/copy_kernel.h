// A plain CUDA kernel that copies memory, which on some GPUs is faster than the driver's memcpy.
#ifndef NF_BENCH_COPY_KERNEL_H
#define NF_BENCH_COPY_KERNEL_H

#include <normforge/normforge.h>

#include "runtime/cuda/gpu.h"

// The time of a copy that reads and writes `moved_bytes` in all, taken as nf_gpu_race takes its
// own. The GPU must be retained.
nf_status time_copy_kernel(const nf_gpu *gpu, double moved_bytes, double *seconds, nf_error *error);

#endif
