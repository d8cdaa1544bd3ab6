// From source to loaded code: out of the cache if it is there, otherwise through the compiler.
#ifndef NF_COMPILE_BUILDER_H
#define NF_COMPILE_BUILDER_H

#include <normforge/jit.h>

#include "cache.h"
#include "compiler.h"
#include "runtime/cuda/gpu.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/os/image.h"
#include "runtime/os/lock.h"

// Calls on one builder must not overlap. Separate builders are independent. One holds no
// resources, so it may be copied, and images outlive it.
typedef struct {
  nf_compiler compiler;
  nf_cache cache;
  bool may_compile, logs, has_warned;
  void (*warn)(void *data, const char *message);
  void *warn_data;
  int64_t hits, compiles; // successful builds of each kind
} nf_builder;

typedef struct {
  const char *name;   // for the log
  const char *source; // one self-contained translation unit
  size_t size;
  const char *const *flags; // for the target, such as -mavx2; ends with null, or is null
  uint32_t features;        // NF_CPU_* that the code needs
  // If set, `source` is only a recipe for the translation unit, which this writes on a miss.
  nf_status (*expand)(void *data, const char **source, nf_error *error);
  void *data;
  int32_t *spilled_bytes; // CUDA: if set, receives what the kernels spill from registers
  const char *symbol;     // C: if set, code that lacks it counts as code that does not load
} nf_build_job;

// Reads the environment, and keeps no string of `options`, which may be null. A missing compiler or
// cache is not an error yet.
nf_status nf_builder_init(nf_builder *builder, const nf_jit_options *options, nf_error *error);

// Logs trouble that costs time but not results, and tells the host of the first.
void nf_builder_warn(nf_builder *builder, const nf_error *trouble, const char *consequence);

// The compiles since the last call, of a builder that `lock` guards.
int64_t nf_take_compiles(nf_builder *builder, nf_lock *lock);

nf_cache_key nf_build_key(const nf_builder *builder, const nf_build_job *job);

// On failure the image is empty. Trouble with the cache is a warning, never a failure.
nf_status nf_build(nf_builder *builder, const nf_build_job *job, nf_image *image, nf_error *error);

// How one kind of source is compiled and loaded. `compile` gives bytes that the builder frees.
// `fresh` tells `load` that they came straight from it, and not from the cache.
typedef struct {
  nf_cache_key key;
  nf_status (*compile)(void *data, const char *source, size_t source_size, void **object,
                       size_t *size, nf_error *error);
  nf_status (*load)(void *data, const void *object, size_t size, bool fresh, nf_error *error);
  void *data;
} nf_toolchain;

// What nf_build does with the C compiler, with any toolchain.
nf_status nf_build_with(nf_builder *builder, const nf_build_job *job, const nf_toolchain *tools,
                        nf_error *error);

// ---- CUDA

// Describes GPU `index`, and chooses what to compile for it: `forced` if that is not 0, otherwise
// the newest architecture that both the GPU and NVRTC know.
nf_status nf_choose_architecture(nf_gpu *gpu, int index, int forced, int *architecture,
                                 nf_error *error);

typedef struct {
  int architecture;
  int driver_version; // which NVRTC should suit; 0 for any
  nf_status (*take)(void *data, const nf_cuda_code *code, nf_error *error); // copies what it keeps
  void *data;
} nf_cuda_order;

// Gives the job's code to `take`, and again after a compile if that refuses the cache's.
nf_status nf_fetch_cuda(nf_builder *builder, const nf_build_job *job, const nf_cuda_order *order,
                        nf_error *error);

// As nf_build. `loaded` has its `module` and `gpu`; the job's flags and features are unused.
nf_status nf_build_cuda(nf_builder *builder, const nf_build_job *job, int architecture,
                        nf_gpu_module *loaded, nf_error *error);

#endif
