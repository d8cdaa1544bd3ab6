// Prints values as C expressions. This is the only place where mathematics becomes text.
#ifndef NF_GENERATOR_PRINT_PRINT_H
#define NF_GENERATOR_PRINT_PRINT_H

#include "generator/lower/program.h"

typedef struct {
  nf_value value;
  const char *name;
  const char *text; // null for a value that is read or drawn: its address is the template's to give
} nf_statement;

typedef NF_LIST(nf_statement) nf_statements;

typedef struct {
  const nf_slot *slots;
  const nf_graph *graph;
  bool plain;         // for people: no v_ and no splats
  const char **names; // by node
  nf_names taken;
  int temporaries;
} nf_printer;

nf_printer nf_new_printer(const nf_computation *computation, bool plain);

// A statement for each value that has a name, is used twice, or is one that the pass is for.
nf_statements nf_print_pass(nf_printer *printer, const nf_pass *pass);

// A C literal that reads back as the same f32.
const char *nf_float_text(nf_arena *arena, double value);

// Whether a value cannot be a signalling NaN, which makes it cheaper to round.
bool nf_is_quiet(const nf_node *node);

#endif
