// What the name of a target stands for on this machine. Those that take an arena fail through it.
#ifndef NF_COMPILE_TARGETS_H
#define NF_COMPILE_TARGETS_H

#include "generator/lower/program.h"
#include "generator/target.h"
#include "runtime/cuda/gpu.h"

// For nf_jit_options.target, where null is "native": the CPU's best, and `any_device`. "cuda" gives
// a target of that name, whose architecture is 0 until a plan names a GPU.
const nf_target *nf_target_asked(nf_arena *arena, const char *name, bool *any_device);

// Refuses a problem for a device that those two do not serve. `opened` is what has them.
nf_status nf_check_device(const nf_target *target, bool any_device, nf_device device,
                          const char *opened, nf_error *error);

// Code for an older architecture also runs on a GPU that has less shared memory than that had.
const nf_target *nf_target_on_gpu(nf_arena *arena, int architecture, const nf_gpu *gpu);

// What "cuda" means where there is no plan to name a GPU.
int nf_first_gpu_architecture(nf_arena *arena, nf_gpu *gpu);

typedef NF_LIST(const nf_target *) nf_target_list;

// Adds the targets that a name stands for, unless the list has them. "cuda" is GPU 0's. "cpu" is
// those of the processor family that has one of the features in `family`, and scalar.
void nf_add_targets(nf_arena *arena, nf_target_list *list, const char *name, uint32_t family);

#endif
