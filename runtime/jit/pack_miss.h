// Says why no kernel of a pack serves a spec's.
#ifndef NF_JIT_PACK_MISS_H
#define NF_JIT_PACK_MISS_H

#include "runtime/core/pack_set.h"

// Gives `spec`, the text to export, and how the pack's nearest kernel differs from `wanted`.
void nf_describe_miss(nf_error *error, const nf_pack *pack, const nf_packed_kernel *wanted,
                      const char *spec);

#endif
