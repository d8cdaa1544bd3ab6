// A traced kernel as text, which needs neither its spec nor its C files to be read again. Python's
// pickles and exported programs hold it, so every later release must read this form.
#ifndef NF_GENERATOR_SPEC_SAVED_H
#define NF_GENERATOR_SPEC_SAVED_H

#include "spec.h"

// Its shapes are left out.
const char *nf_save(nf_arena *arena, const nf_definition *kernel);

// The kernel, with its spec's settings.
nf_definition *nf_read_saved(nf_arena *arena, const char *text);

#endif
