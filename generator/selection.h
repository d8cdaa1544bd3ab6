// The source of the selection kernels, which have no graph: only a dtype and a target shape them.
#ifndef NF_GENERATOR_SELECTION_H
#define NF_GENERATOR_SELECTION_H

#include "target.h"

// What CPU source defines, and what the names of CUDA's kernels start with.
const char *nf_selection_symbol(nf_arena *arena, nf_dtype dtype, const nf_target *target);

// One self-contained translation unit, for f32, f16 or bf16.
const char *nf_emit_selection(nf_arena *arena, nf_dtype dtype, const nf_target *target);

#endif
