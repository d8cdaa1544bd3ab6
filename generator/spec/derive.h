// Settles what tracing leaves open: a kernel's dtypes, its layout and whether it has gradients. So
// one reading of a spec, and of its C files, gives every variant of its kernels.
#ifndef NF_GENERATOR_SPEC_DERIVE_H
#define NF_GENERATOR_SPEC_DERIVE_H

#include "generator/graph/definition.h"

// Those that the spec itself gives.
nf_settings nf_settings_of(const nf_definition *traced);

// Whether the caller fills a tensor before a forward run. Such a tensor's dtype is a setting.
static inline bool nf_is_given(const nf_slot *slot) {
  return slot->role == NF_INPUT || slot->role == NF_STATE;
}

// Fails unless `input` names an input that may have that dtype.
void nf_set_dtype(nf_arena *arena, const nf_definition *traced, nf_settings *settings,
                  const char *input, nf_dtype dtype);

// Whether the spec says what dtype an input has.
bool nf_states_dtype(const nf_definition *traced, int slot);

// The result shares memory with `traced`.
nf_definition *nf_derive(nf_arena *arena, const nf_definition *traced, const nf_settings *settings);

// The same, as release 0.1.0 made it: with % and // as arithmetic that loses digits. Null if the
// kernel has neither.
nf_definition *nf_derive_as_first_release(nf_arena *arena, const nf_definition *kernel);

// A spec for the kernel, on one line. A step that is a named function goes by its name.
const char *nf_spec_text(nf_arena *arena, const nf_definition *kernel);

#endif
