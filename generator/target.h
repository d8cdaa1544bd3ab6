// The instruction sets that source is generated for. Each is a row here and one header.
#ifndef NF_GENERATOR_TARGET_H
#define NF_GENERATOR_TARGET_H

#include <normforge/abi.h>

#include "arena.h"

enum { NF_OLDEST_ARCHITECTURE = 75 };

typedef struct {
  const char *name;
  const char *header;
  int lanes, register_lanes; // of a vec, and of one of the registers that hold it
  uint32_t features;
  const char *flags[8]; // for GCC and Clang; ends with null
  nf_device device;
  bool pairs_lanes; // its header heeds NF_PAIRED_LANES
  int architecture; // CUDA: 90 for sm_90
  int shared_bytes; // CUDA: what a block may opt in to
} nf_target;

extern const nf_target nf_targets[]; // CPUs, the best first; ends with a null name

// "native" is the best CPU within `features`. sm_75 and up are CUDA's, and are made in the arena.
const nf_target *nf_target_named(nf_arena *arena, const char *name, uint32_t features);

#endif
