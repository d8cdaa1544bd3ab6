// The two things that a CPU kernel cannot outrun: a copy of its bytes, and its vector instructions
// with nothing to wait for. Each is a contender for nf_race.
#ifndef NF_TUNE_FLOOR_H
#define NF_TUNE_FLOOR_H

#include <normforge/normforge.h>

#include "generator/graph/definition.h"

typedef struct {
  char *to, *from; // each starts a cache line
  size_t lines;    // of 64 bytes
  int threads;
  nf_parallel_for *parallel_for;
  bool streams; // stores bypass the cache; otherwise it is memcpy
  void *pool;
} nf_copy;

void nf_run_copy(void *data); // an nf_copy

// Half are multiplications and half integer additions, about as in the kernels.
typedef struct {
  double instructions;
  int lanes; // of each
  int threads;
  nf_parallel_for *parallel_for;
  void *pool;
} nf_arithmetic;

// For a CPU's plan of the kernel, by its default schedule, and on as many threads as it has tasks.
nf_status nf_arithmetic_for(nf_arithmetic *arithmetic, const nf_definition *kernel,
                            const nf_plan *plan, const nf_execution *execution, nf_error *error);

void nf_run_arithmetic(void *data); // an nf_arithmetic

#endif
