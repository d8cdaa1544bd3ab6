// A manifest lists what a library or a pack holds: its kernels, and the modules of each.
//
// For each target and direction there are general modules, which between them serve any problem;
// one specialised on each known width, with the default flags; and one for each tuned schedule. A
// kernel that a program has used is specialised on the widths and flags that it ran with.
#ifndef NF_AOT_MANIFEST_H
#define NF_AOT_MANIFEST_H

#include <normforge/jit.h>

#include "runtime/compile/cache.h"
#include "runtime/compile/targets.h"
#include "runtime/core/module_key.h"
#include "runtime/cuda/nvrtc.h"

typedef struct {
  const nf_target *target;
  nf_module_key key;
  const char *schedule;      // its text
  const char *symbol;        // of a CPU's nf_module. No two modules of a kernel have the same
  const char *source;        // includes embedded headers by name: see nf_expand_includes
  const nf_program *program; // for the tables of a CUDA module, whose source has only its kernels
  nf_cuda_code code;         // of a library's CUDA module, once it is compiled
} nf_manifest_module;

// A kernel that is already open.
typedef struct {
  const nf_definition *definition;
  const char *name;           // in place of its own
  const nf_variant *variants; // that ran, on any device
  int variant_count;
  bool only_gpus; // it is left out of the other targets
} nf_used_kernel;

// What a pack or a library is to be made of.
typedef struct {
  const char *const *specs;
  const char *const *kernels; // none: all
  const char *const *targets; // at least one, as nf_add_targets takes them
  const nf_shape *shapes;     // further widths to specialise on
  int spec_count, kernel_count, target_count, shape_count;
  nf_jit_options jit;         // the compiler, and the cache with its tuning records
  const nf_used_kernel *used; // beside those of the specs
  int used_count;
} nf_export_options;

typedef struct {
  const char *spec; // its path
  const nf_definition *definition;
  const nf_used_kernel *used; // null if it is a spec's
  NF_LIST(nf_manifest_module) modules;
} nf_manifest_kernel;

typedef struct {
  const nf_export_options *options;
  nf_target_list targets; // for CUDA, each with an architecture
  NF_LIST(nf_manifest_kernel) kernels;
  nf_names files; // the specs, and the C files that they read
  nf_error known; // the names of all the specs' kernels, for messages
} nf_manifest;

// Reads the specs and lists the kernels that the options ask for, without their modules. Gives the
// first name that no spec has, or null.
const char *nf_choose_kernels(nf_arena *arena, nf_manifest *manifest);

// Lists one kernel's modules, with the tuning records in `cache`. The same options and records
// always give the same modules, in the same order.
void nf_choose_modules(nf_arena *arena, const nf_manifest *manifest, const nf_cache *cache,
                       nf_manifest_kernel *kernel);

#endif
