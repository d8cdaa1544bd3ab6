// Fetching a launch's full-size inputs before they are needed, when they do not fit in the cache.
//
// In channels_last a *reader* runs ahead of the passes, each of which drives it by its share of the
// work. A last pass can also just ask for the next tile, which is all that the many streams of
// channels_first need. In channels_last the schedule's `fetch` chooses.
#ifndef NF_GENERATOR_LOWER_CPU_PREFETCH_H
#define NF_GENERATOR_LOWER_CPU_PREFETCH_H

#include "generator/lower/loops/nest.h"

// For each sample of a chunk.
void nf_start_readers(nf_loop_builder *b);

bool nf_drives_readers(const nf_loop_builder *b, const nf_pass *pass);
void nf_drive_readers(nf_loop_builder *b, const nf_pass *pass, const nf_expr *elements);

// Before a run, and then for some vectors of it from `index` on.
void nf_point_at_next_tile(nf_loop_builder *b, const nf_nest *nest);
void nf_fetch_next_tile(nf_loop_builder *b, const nf_pass *pass, const nf_expr *index, int vectors);

#endif
