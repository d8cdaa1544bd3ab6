// A kernel is a signature and a way to get modules. Whatever provides one embeds this struct.
#ifndef NF_CORE_KERNEL_H
#define NF_CORE_KERNEL_H

#include <normforge/abi.h>
#include <normforge/normforge.h>

// What a plan wants a module for. The size and the threads only choose among tuned schedules.
typedef struct {
  nf_variant variant; // with no flexible slots
  int64_t rows;       // samples * positions
  int threads;        // at least 1; always 1 for a GPU
  int64_t samples;    // for tuning on first call, which needs the whole shape
} nf_request;

struct nf_kernel {
  const nf_signature *signature;
  // May be called from several threads. The module lives as long as the kernel.
  nf_status (*find)(nf_kernel *kernel, const nf_request *request, const nf_module **module,
                    nf_error *error);
};

// Checks a problem as nf_plan_init does, and gives what that would pass to `find`.
nf_status nf_request_for(const nf_kernel *kernel, const nf_problem *problem, nf_request *request,
                         nf_error *error);

// nf_plan_init does this once it has a module. A `find` that would compile one does it first.
nf_status nf_check_limits(const nf_signature *kernel, const nf_limits *limits,
                          const nf_request *request, nf_error *error);

#endif
