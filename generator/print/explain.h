// What is said of a program to people: by `normforge explain`, and at the top of its source.
#ifndef NF_GENERATOR_PRINT_EXPLAIN_H
#define NF_GENERATOR_PRINT_EXPLAIN_H

#include "generator/lower/program.h"

// The graph of `meaning`, and the passes of the program lowered from it. `blocks` has the grid of
// each CUDA entry, or is null.
const char *nf_explain(const nf_computation *meaning, const nf_program *program, const int *blocks);

// The loop IR of its functions.
const char *nf_explain_loops(const nf_program *program);

// Lines of comment.
const char *nf_preamble(const nf_program *program);

const char *nf_layout_text(const nf_program *program);

#endif
