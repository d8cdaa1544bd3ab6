// Analyses and transformations of the loop IR. They know nothing of devices or of kernels.
#ifndef NF_GENERATOR_IR_PASSES_H
#define NF_GENERATOR_IR_PASSES_H

#include "statement.h"

// Adds the names that an expression uses, each once. It may be null.
void nf_add_uses(nf_arena *arena, nf_names *uses, const nf_expr *expr);

// Moves each movable let out of the movable loops whose turns make no difference to it.
void nf_hoist(nf_arena *arena, nf_statements *statements);

// Removes the lets that nothing uses, and the ifs, loops and scopes that are left empty. So
// lowering may declare whatever is in scope. Returns the names that are used but not declared.
nf_names nf_remove_dead_code(nf_arena *arena, nf_statements *statements);

#endif
