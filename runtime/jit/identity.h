// The name by which tuning records and packs know what a kernel computes.
#ifndef NF_JIT_IDENTITY_H
#define NF_JIT_IDENTITY_H

#include "generator/spec.h"

// The XXH3-128 of nf_meaning_text, as 32 hexadecimal digits.
const char *nf_identity_of(nf_arena *arena, const nf_definition *kernel);

#endif
