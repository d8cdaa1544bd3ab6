// Turns the nodes of a pass into expressions. This is the only place where mathematics becomes
// code.
#ifndef NF_GENERATOR_LOWER_LOOPS_VALUES_H
#define NF_GENERATOR_LOWER_LOOPS_VALUES_H

#include "generator/lower/program.h"

// A value that gets a variable.
typedef struct {
  nf_value value;
  nf_axes axes;
  const char *name, *type;
  const nf_expr *expr; // null for one that is read, drawn or counted: each device has its way
  int slot;            // of the tensor or scalar that it is read from, or -1
} nf_binding;

typedef NF_LIST(nf_binding) nf_bindings;

// A node has one name in all of a module.
typedef struct {
  nf_arena *arena;
  const nf_computation *computation;
  bool plain;         // for people: no v_ and no splats
  const char **names; // by node
  nf_names taken;
  int temporaries;
} nf_namer;

nf_namer *nf_new_namer(nf_arena *arena, const nf_computation *computation, bool plain);

// A binding for each value that has a name, is used twice, or is one that the pass is for.
nf_bindings nf_bind_values(nf_namer *namer, const nf_pass *pass);

// Whether a value cannot be a signalling NaN, which makes it cheaper to round.
bool nf_is_quiet(const nf_node *node);

#endif
