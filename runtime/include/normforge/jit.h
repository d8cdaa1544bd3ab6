// Kernels from a spec, compiled when a plan first needs them and then kept in the disk cache.
#ifndef NORMFORGE_JIT_H
#define NORMFORGE_JIT_H

#include "normforge.h"

#ifdef __cplusplus
extern "C" {
#endif

// A null field takes its default.
typedef struct {
  // "native" (the default) is the best CPU target or the plan's GPU, as each problem asks. "avx2"
  // and its like serve only the CPU; "cuda" and a forced architecture, such as "sm_80", only GPUs.
  const char *target;
  const char *schedule; // changes to the default schedule, such as "tile=4,stream=never"
  const char *compiler; // default: $NORMFORGE_CC, then cc, gcc or clang on the PATH
  const char *cache;    // default: $NORMFORGE_CACHE, then normforge under $XDG_CACHE_HOME
  // Told, once for each spec, of trouble that costs time but not results, such as a full cache.
  void (*warn)(void *data, const char *message);
  void *warn_data;

  // Tuning on first call: the most time that a plan spends on a problem with no tuning record.
  // 0 leaves it to $NORMFORGE_TUNE, and without that it is off; below 0 it is off regardless.
  double tune_seconds;
  // The threads that the plans will run on. Without them only plans of one thread can be tuned.
  nf_parallel_for *parallel_for;
  void *pool;
  // Whether the calling thread is capturing a CUDA graph. A plan knows no stream, so without this
  // no GPU plan is tuned on first call.
  bool (*is_capturing)(void *data, int device_index);
  void *capture_data;

  // Packs to take code from after those of $NORMFORGE_PACK, with colons between.
  const char *packs;
  void *reserved[8]; // zero
} nf_jit_options;

typedef struct nf_spec nf_spec;

// `options` may be null. In nf_spec_parse, `name` stands for the file in messages and in finding
// the files of c_function.
nf_status nf_spec_open(nf_spec **spec, const char *path, const nf_jit_options *options,
                       nf_error *error);
nf_status nf_spec_parse(nf_spec **spec, const char *text, const char *name,
                        const nf_jit_options *options, nf_error *error);

// Ends its kernels and their plans. Null is allowed.
void nf_spec_close(nf_spec *spec);

// A null `name` asks for the only kernel.
nf_status nf_spec_kernel(nf_spec *spec, const char *name, nf_kernel **kernel, nf_error *error);

// The kernels in the order of the file; null past the last.
nf_kernel *nf_spec_kernel_at(nf_spec *spec, int index);

#ifdef __cplusplus
}
#endif

#endif
