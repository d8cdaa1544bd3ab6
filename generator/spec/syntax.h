// Reads a spec's text as far as its expressions, for what Lua's own compiler does not tell.
#ifndef NF_GENERATOR_SPEC_SYNTAX_H
#define NF_GENERATOR_SPEC_SYNTAX_H

#include "generator/arena.h"

typedef struct {
  const char *text;
  size_t size;
} nf_text;

// Lua takes any traced value for true, and for unequal to any number, and has no hook for either.
// So this gives a chunk that takes the four functions of lua/truth.lua and returns the spec as a
// function, in which each value that is tested, compared for equality or used as a key goes through
// one of them. Every token stays on its line. `spec` must be valid Lua, and the result lasts until
// the protected call ends.
nf_text nf_guard_tests(nf_arena *arena, nf_text spec);

// These two take any text.

bool nf_calls_kernel(nf_arena *arena, nf_text text);

// The length of the local declarations and named functions that come before a list of steps.
size_t nf_declarations_length(nf_arena *arena, nf_text steps);

#endif
