// Chooses the driver for a test that runs CUDA kernels.
#ifndef TESTS_SUPPORT_GPU_H
#define TESTS_SUPPORT_GPU_H

#include "runtime/cuda/gpu.h"
#include "tests/standin/standin.h"

// Opens the real driver if it has a GPU, and otherwise the stand-in, which programs started later
// inherit through $NORMFORGE_LIBCUDA. A driver already named there is the only candidate. Skips the
// test if there is no NVRTC. Gives GPU 0, retained but not made current; its `simulated`
// tells which driver it is.
const nf_gpu *need_gpu(void);

// Makes need_gpu choose the stand-in even beside a real GPU, for tests of what only it can show.
void prefer_standin(void);

// Skips the test if there is no NVRTC. Opens no driver.
void need_nvrtc(void);

#endif
