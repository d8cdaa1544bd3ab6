// Calling the generator, which fails by unwinding, from the runtime, which returns a status.
#ifndef NF_COMPILE_ATTEMPT_H
#define NF_COMPILE_ATTEMPT_H

#include "generator/arena.h"
#include "runtime/os/error.h"

// nf_protect. A failure is `blame`, unless memory ran out, as it has if the arena is null.
static inline nf_status nf_attempt(nf_arena *arena, void (*work)(nf_arena *arena, void *data),
                                   void *data, nf_status blame, nf_error *error) {
  if (arena && nf_protect(arena, work, data)) return NF_OK;
  if (!arena || nf_out_of_memory(arena)) return NF_NO_MEMORY(error);
  return NF_REPORT(error, blame, "%s", nf_failure(arena));
}

#endif
