// The first stage: runs a spec, and keeps the slots and the graph of each kernel that it defines.
#ifndef NF_GENERATOR_SPEC_SPEC_H
#define NF_GENERATOR_SPEC_SPEC_H

#include "generator/graph/definition.h"

enum { NF_MAX_SPEC_BYTES = 1 << 20 }; // docs/spec.md states this

// The first of a list of at least one. `path` names the spec in messages, and c_function looks for
// files beside it.
nf_definition *nf_read_spec(nf_arena *arena, const char *text, size_t size, const char *path);
nf_definition *nf_read_spec_file(nf_arena *arena, const char *path);

// Reads a whole spec, or else just the settings and steps of the kernel `name`, which may follow
// local declarations.
nf_definition *nf_read_steps(nf_arena *arena, const char *text, const char *path, const char *name);

#endif
