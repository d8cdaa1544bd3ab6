// The instruction sets that source is generated for. Each is a row here and one header.
#ifndef NF_GENERATOR_TARGET_H
#define NF_GENERATOR_TARGET_H

#include <normforge/abi.h>

#include "arena.h"

typedef struct {
  const char *name;
  const char *header;
  int lanes;
  uint32_t features;
  const char *flags[8]; // for GCC and Clang; ends with null
} nf_target;

extern const nf_target nf_targets[]; // the best first; ends with a null name

// "native" is the best one within `features`.
const nf_target *nf_target_named(nf_arena *arena, const char *name, uint32_t features);

#endif
