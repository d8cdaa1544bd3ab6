// The Lua module "trace": the few primitives on which the spec language is written. They build a
// kernel's graph from arithmetic on traced values, and trust lua/ to have checked names and
// options.
#ifndef NF_GENERATOR_SPEC_TRACE_H
#define NF_GENERATOR_SPEC_TRACE_H

#include "generator/graph/definition.h"
#include "generator/interpreter.h"
#include "import_c.h"

enum { NF_MAX_KERNELS = 1000 }; // in one spec; docs/spec.md states this

typedef struct {
  nf_arena *arena;
  const char *path; // of the spec
  nf_definition *first, *last, *last_traced;
  int count;
  nf_definition *open; // the kernel being traced, or null
  nf_slot *slots;      // its slots
  nf_c_importer importer;
} nf_tracer;

void nf_push_trace_module(lua_State *L, nf_tracer *tracer);

#endif
