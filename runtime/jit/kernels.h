// What a spec and its kernels hold.
#ifndef NF_JIT_KERNELS_H
#define NF_JIT_KERNELS_H

#include <normforge/pack.h>
#include <normforge/tune.h>
#include <stdatomic.h>

#include "jit.h"
#include "runtime/core/kernel.h"
#include "runtime/core/lock.h"

// A kernel is specialised on this many widths. A general module serves any others.
enum { NF_MAX_WIDTHS = 64 };

typedef struct nf_jit_kernel {
  nf_kernel base;
  nf_spec *spec;
  const nf_definition *definition;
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

#endif
