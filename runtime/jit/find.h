// What a spec and its kernels hold, and which module such a kernel gives to a plan.
#ifndef NF_JIT_FIND_H
#define NF_JIT_FIND_H

#include <normforge/pack.h>
#include <normforge/tune.h>
#include <stdatomic.h>

#include "runtime/compile/module.h"

// A kernel is specialised on this many widths. A general module serves any others.
enum { NF_MAX_WIDTHS = 64 };

typedef struct nf_jit_kernel {
  nf_source_kernel source;
  nf_spec *spec;
  struct nf_jit_kernel *original;     // the spec's own, which starts a list of its variants
  struct nf_jit_kernel *next_variant; // under the spec's lock
  nf_arena *arena;                    // that holds it, if it was derived
  int64_t widths[NF_MAX_WIDTHS];
  atomic_int width_count;              // only ever grows, under the spec's lock
  struct nf_built *modules;            // under the spec's lock
  _Atomic(struct nf_answer *) answers; // only ever grows, so reading it takes no lock
} nf_jit_kernel;

// Only `builder` and the kernels' lists change after it is opened.
struct nf_spec {
  nf_arena *arena;
  const char *name, *schedule;
  const nf_target *target;
  bool any_device;        // the target was "native"
  nf_tune_options tuning; // on first call, if its seconds are above 0
  bool (*is_capturing)(void *data, int device_index);
  void *capture_data;
  nf_pack *packs; // or null
  bool confined;  // to the packs
  nf_jit_kernel *kernels;
  int kernel_count;
  nf_lock building; // so that many threads wanting one module build it once
  nf_builder builder;
};

// The `find` of an nf_jit_kernel.
nf_status nf_jit_find(nf_kernel *base, const nf_request *given, const nf_module **module,
                      nf_error *error);

// Has the next such request look for its tuning record again.
void nf_jit_reconsider(nf_jit_kernel *kernel, const nf_request *request);

void nf_jit_release(nf_jit_kernel *kernel);

#endif
