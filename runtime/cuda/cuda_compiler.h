// From CUDA source to a CUBIN and its PTX, through NVRTC. Needs no driver.
#ifndef NF_CUDA_CUDA_COMPILER_H
#define NF_CUDA_CUDA_COMPILER_H

#include "nvrtc.h"

// What ptxas reports of one kernel. Sizes are in bytes, for each thread.
typedef struct {
  char name[192];
  int registers;
  int spill_stores, spill_loads;
  int local_bytes; // its stack frame
} nf_kernel_usage;

typedef struct {
  // The PTX, zeros up to a multiple of 16, then the CUBIN: what the cache holds. Free it.
  char *bytes;
  size_t size;
  const char *ptx;
  const void *cubin;
  size_t cubin_size;
  int kernel_count; // 0 after nf_cuda_code_view
  nf_kernel_usage kernels[NF_MAX_PHASES];
} nf_cuda_code;

typedef struct {
  char architecture[40];
  const char *items[8]; // ends with null
  int count;
} nf_cuda_options;

// What a compile is given. `items` points into `options`.
void nf_cuda_options_init(nf_cuda_options *options, const nf_nvrtc *nvrtc, int architecture);

// `architecture` is 90 for sm_90. On failure there is nothing to free.
nf_status nf_cuda_compile(const char *source, int architecture, nf_cuda_code *code,
                          nf_error *error);

// Finds the parts of earlier `bytes`, without copying them. False if they are not there.
bool nf_cuda_code_view(nf_cuda_code *code, const void *bytes, size_t size);

#endif
