// The kernels of a library from `normforge build`: tables of linked modules, and the code behind
// its typed functions. Each library carries its own copy of this, under names of its own.
#ifndef NF_CORE_LIBRARY_H
#define NF_CORE_LIBRARY_H

#include <stdatomic.h>

#include "module_key.h"
#include "runtime/cuda/gpu.h"

enum { NF_LIBRARY_GPUS = 32 };

// A CUDA module on one GPU. It starts as zeros, in static storage.
typedef struct {
  atomic_int state;
  nf_gpu_module loaded;
} nf_library_load;

typedef struct {
  const char *ptx;
  const void *cubin;
  nf_library_load *loads; // NF_LIBRARY_GPUS of them
} nf_library_code;

typedef struct {
  const nf_module *module; // null ends a list
  const char *target;
  nf_module_key key;
  const nf_library_code *code; // with NF_CUDA
} nf_library_module;

typedef struct {
  nf_kernel base; // whose `find` is nf_library_find
  const nf_library_module *modules;
} nf_library_kernel;

#pragma GCC visibility push(hidden)

nf_status nf_library_find(nf_kernel *base, const nf_request *request, const nf_module **module,
                          nf_error *error);

// Runs on the CPU, on dense tensors. The null pointers in `args` say what is absent.
nf_status nf_library_call(nf_library_kernel *kernel, const nf_problem *problem, const nf_arg *args,
                          const nf_execution *execution, nf_error *error);

// Enough for nf_library_call, whatever is absent. 0 for a problem that it would refuse.
size_t nf_library_workspace(const nf_library_kernel *kernel, nf_problem problem);

#pragma GCC visibility pop

#endif
