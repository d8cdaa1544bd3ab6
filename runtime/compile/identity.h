// The names by which tuning records and packs know what a kernel computes, apart from its name, its
// shapes, its width, its scalars' defaults and whether it has a backward pass. Each is an XXH3-128
// in 32 hexadecimal digits. Users' files hold them, so no release may change how they are made.
#ifndef NF_COMPILE_IDENTITY_H
#define NF_COMPILE_IDENTITY_H

#include "generator/spec/spec.h"

// The same for all specs that do the same arithmetic, however they divide it into steps.
const char *nf_meaning_of(nf_arena *arena, const nf_definition *kernel);

// Of the graph as it was traced, node by node. Release 0.1.0 stored only this one.
const char *nf_identity_of(nf_arena *arena, const nf_definition *kernel);

// The identity that release 0.1.0 gave the same spec. It differs if % or // is used, which that
// release computed less exactly.
const char *nf_first_identity_of(nf_arena *arena, const nf_definition *kernel);

#endif
