// What lowering decides for CUDA alone: the shape of a block, and what it holds between passes.
//
// A block walks a chunk as a CPU task does. Its threads lie along the vector axis in x, each with
// `items` vectors of a line, and across the lines of a tile in y.
#ifndef NF_GENERATOR_LOWER_CUDA_BLOCK_H
#define NF_GENERATOR_LOWER_CUDA_BLOCK_H

#include "generator/lower/program.h"

// Completes the partition and sets program->block.
void nf_shape_block(nf_program *program);

// The copies of a reduction's cells that let each thread, or each warp, add into one of its own.
int nf_fan_of(const nf_program *program, const nf_reduction *reduction);

// Decides where a finished launch holds its running totals, and what it needs twice.
void nf_place_held_values(nf_program *program, nf_launch *launch);

#endif
