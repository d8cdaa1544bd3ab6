// Fills in a pass: which values it computes, and which it finds in buffers.
#ifndef NF_GENERATOR_LOWER_PASS_H
#define NF_GENERATOR_LOWER_PASS_H

#include "program.h"

typedef struct {
  nf_program *program;
  nf_launch *launch;
  const nf_buffer **spread; // by node: its table for flat passes
  nf_pass **computed_in;    // by node: the first pass of the launch that computes it
  nf_pass **relayable;      // the same for the launch before, if values may come from there
  int relays;
} nf_pass_builder;

nf_pass *nf_new_pass(const nf_program *program, const char *purpose, nf_axes domain);

// Gives a pass the values that its terms, stores and keeps need. What is dear to compute again it
// has an earlier pass keep, or puts in a table, by a pass that it adds to the launch.
void nf_fill_pass(nf_pass_builder *builder, nf_pass *pass);

// The same, with no new buffers: for a pass that is small or seldom runs.
void nf_fill_pass_plainly(nf_pass_builder *builder, nf_pass *pass);

// Rough instructions for each vector.
int nf_cost_in_loop(const nf_program *program, nf_value value);

#endif
