// What has run out of time in this process: a compiler, or one source with one compiler. All specs
// and selectors share this memory, so that none of them waits for the same hang again.
#ifndef NF_JIT_HANGS_H
#define NF_JIT_HANGS_H

#include "cache.h"

// Notes that `subject` is not to be tried before `until`, in nf_monotonic_seconds. 0 forgets it.
void nf_note_hang(nf_cache_key subject, double until);

// What was last noted, or 0.
double nf_hang_of(nf_cache_key subject);

#endif
