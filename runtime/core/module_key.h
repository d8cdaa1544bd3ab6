// Choosing the best of several stored modules for a request.
#ifndef NF_CORE_MODULE_KEY_H
#define NF_CORE_MODULE_KEY_H

#include <normforge/abi.h>

#include "kernel.h"
#include "runtime/cuda/gpu.h"

// The problems that a schedule was measured for. All zero: it is the default schedule.
typedef struct {
  int64_t rows;      // the top of a bucket: see nf_bucket_of
  int32_t threads;   // 1 for a GPU
  const char *model; // of the processor or the GPU
} nf_tuning;

// What a stored module is good for. Libraries and packs keep one for each of their modules.
typedef struct {
  nf_variant variant;   // its device_index is unused
  uint32_t features;    // NF_CPU_* that its code needs
  int32_t architecture; // CUDA: 90 for sm_90
  nf_tuning tuning;
} nf_module_key;

// Row counts share a schedule up to each power of four.
static inline int64_t nf_bucket_of(int64_t rows) {
  int64_t top = 4;
  while (top < rows && top < INT64_C(1) << 60) top *= 4;
  return top;
}

// The device that a request is for.
typedef struct {
  nf_device device;
  uint32_t features; // of the CPU
  nf_gpu gpu;        // with NF_CUDA
  char model[96];
} nf_machine;

// Allocates nothing, unless it has to open the CUDA driver.
nf_status nf_machine_for(nf_machine *machine, const nf_request *request, nf_error *error);

// 0 if the module cannot serve the request on this machine; otherwise the higher the better. The
// instruction set counts most, then a schedule tuned for the request, then being specialised.
int64_t nf_score_of(const nf_module_key *key, const nf_request *request, const nf_machine *machine);

#endif
