// Choosing the best of several stored modules for a request.
#ifndef NF_CORE_CHOOSE_H
#define NF_CORE_CHOOSE_H

#include "gpu.h"
#include "kernel.h"
#include "offer.h"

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
int64_t nf_merit_of(const nf_offer *offer, const nf_request *request, const nf_machine *machine);

#endif
