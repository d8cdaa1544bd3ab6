// How a problem is spread over a GPU's blocks. No fact about the device comes into it, so every GPU
// adds in the same order.
#ifndef NF_CORE_GRID_H
#define NF_CORE_GRID_H

#include <normforge/abi.h>
#include <stdbool.h>

// Blocks loop over chunks, so this bounds a launch's workspace, not the problem.
enum { NF_MAX_BLOCKS_WITH_SCRATCH = 256 };

// Given the geometry's extents, sets its cuts and gives the blocks of each phase.
void nf_choose_grids(const nf_module *module, nf_geometry *geometry, int blocks[NF_MAX_PHASES]);

// Whether the extents, and the strides of the slots in `tensors`, suit the aligned form. If so, a
// run may take it when the pointers of the slots that this leaves in `vectors` are aligned too.
bool nf_suits_aligned_form(const nf_module *module, const nf_geometry *geometry, uint64_t tensors,
                           uint64_t *vectors);

#endif
