// Making packs: from specs, and from other packs. On failure the output file is untouched.
#ifndef NF_JIT_EXPORT_H
#define NF_JIT_EXPORT_H

#include <normforge/jit.h>

#include "generator/spec/spec.h"

typedef struct {
  const char *const *specs;
  const char *const *kernels; // none: all
  const char *const *targets; // at least one, as nf_add_targets takes them
  const nf_shape *shapes;     // further widths to specialise on
  int spec_count, kernel_count, target_count, shape_count;
  nf_jit_options jit; // the compiler, and the cache with its tuning records
} nf_export_options;

// Compiles on all the processors that it may use.
nf_status nf_export_pack(const char *path, const nf_export_options *options, nf_error *error);

// `path` may be one of the inputs.
nf_status nf_merge_packs(const char *path, const char *const *inputs, int count, nf_error *error);

#endif
