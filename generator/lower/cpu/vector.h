// What a CPU pass does with one vector, or with the part of one that ends a run.
#ifndef NF_GENERATOR_LOWER_CPU_VECTOR_H
#define NF_GENERATOR_LOWER_CPU_VECTOR_H

#include "generator/lower/loops/nest.h"

// The loop of a pass that takes a vector at a time.
typedef struct {
  const nf_nest *nest;
  const nf_pass *pass;
  nf_axes axis;
  const nf_expr *index;
  nf_axes varying; // the axis of the innermost loop: `axis`, or in a band that of the lines
  int streams;     // its stores that may bypass the cache
} nf_cpu_run;

// Whether a store may bypass the cache, and whether it then goes through a writer: see nf_writer.h.
bool nf_may_stream(const nf_loop_builder *b, nf_store store);
bool nf_has_writer(const nf_loop_builder *b, nf_store store);

// Several streams are slow unless each line leaves whole, so halfwords wait for the rest of theirs.
bool nf_store_waits(const nf_loop_builder *b, const nf_cpu_run *r, nf_store store);

// Whether a run may end in part of a vector.
static inline bool nf_ends_in_part(const nf_loop_builder *b, nf_axes axis) {
  int64_t length = nf_known_length(b, axis);
  return b->lanes > 1 && (!length || length % b->lanes);
}

// Declares NAME_at, where a tensor's run starts.
void nf_point_at_run(nf_loop_builder *b, const nf_cpu_run *r, int slot);

void nf_declare_vector(nf_loop_builder *b, const nf_cpu_run *r, const nf_binding *value, bool part);
void nf_store_cpu_vector(nf_loop_builder *b, const nf_cpu_run *r, nf_store store, bool part);

// Keeps, sums and stores. All loads come before this, for the sake of running in place.
void nf_use_values(nf_loop_builder *b, const nf_cpu_run *r, bool part, bool in_turns);

// The values of the innermost loop, and then their uses.
void nf_build_one_vector(nf_loop_builder *b, const nf_cpu_run *r, bool part);

// Long arithmetic takes up to three loops over `count` turns, as arrange.c has chosen: a processor
// overlaps the turns of a short loop far better. This gives a bit for each of them.
unsigned nf_declare_parts(nf_loop_builder *b, const nf_cpu_run *r, int count);

// What one of those loops takes from the loops before it, computes, and leaves for later ones.
void nf_compute_part(nf_loop_builder *b, const nf_cpu_run *r, nf_loop_part part);

#endif
