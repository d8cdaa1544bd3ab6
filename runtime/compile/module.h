// Building one module: a variant of a spec's kernel with a given schedule, generated and loaded.
// Threads may build at once, each with a builder of its own.
#ifndef NF_COMPILE_MODULE_H
#define NF_COMPILE_MODULE_H

#include "builder.h"
#include "generator/lower/program.h"
#include "runtime/core/kernel.h"
#include "runtime/cuda/gpu.h"

// A kernel of a spec, with what it takes to generate its modules.
typedef struct {
  nf_kernel base;
  const nf_definition *definition;
  const nf_target *target;
  bool any_device;       // the target was "native"
  const char *spec_name; // for messages
} nf_source_kernel;

// Of a kernel that came from an nf_spec.
static inline const nf_definition *nf_definition_of(const nf_kernel *kernel) {
  return ((const nf_source_kernel *)kernel)->definition;
}

typedef struct nf_built {
  struct nf_built *next; // for its owner
  nf_variant variant;
  nf_schedule schedule;
  const nf_module *module; // within `image` or `on_gpu`; null until it is built
  int32_t spilled_bytes;
  nf_image image;
  nf_gpu_module on_gpu;

  // The draft. A CPU module drops it once built; a CUDA one has its tables there.
  nf_arena *arena;
  nf_computation *computation;
  const nf_program *program;
  const char *recipe, *symbol, *source;
} nf_built;

// Settles the target and the schedule, which is the default with `changes`. It compiles nothing.
nf_status nf_module_draft(nf_built **result, const nf_source_kernel *kernel, nf_variant variant,
                          const char *changes, nf_error *error);

// Of a draft: the same for two schedules that give the same code.
nf_status nf_module_fingerprint(nf_built *draft, nf_cache_key *fingerprint, nf_error *error);

// Of a draft: fails if it is cut down for this GPU, and a library for its target would get other
// code from the same schedule.
nf_status nf_module_check_exportable(nf_built *draft, nf_error *error);

nf_status nf_module_build(nf_built *draft, nf_builder *builder, nf_error *error);
void nf_module_release(nf_built *built); // null is allowed

// The default schedule with `changes`, under nf_protect.
nf_schedule nf_schedule_with(const nf_computation *computation, const char *changes);

#endif
