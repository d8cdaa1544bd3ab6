// An nf_parallel_for on OpenMP, for programs with no thread pool of their own. It is a separate
// library, so that the core links no OpenMP runtime.
//
//   nf_execution execution = {.parallel_for = nf_openmp_parallel_for};
#ifndef NORMFORGE_OPENMP_H
#define NORMFORGE_OPENMP_H

#include "normforge.h"

#ifdef __cplusplus
extern "C" {
#endif

// Runs task i on thread i of the caller's OpenMP team, wrapping round when the team is smaller.
// OMP_NUM_THREADS or omp_set_num_threads sizes the team; OpenMP's default ignores a container's
// quota, which nf_available_threads respects. Inside a parallel region, and in a child forked
// after this library was loaded, tasks run on the calling thread. `pool` is unused.
void nf_openmp_parallel_for(void *pool, int count, nf_task *task, void *data);

#ifdef __cplusplus
}
#endif

#endif
