// The lines of bench/workloads.txt.
#ifndef NF_BENCH_WORKLOAD_H
#define NF_BENCH_WORKLOAD_H

#include "runtime/tune/trial.h"

#define WORKLOADS "bench/workloads.txt"

typedef struct {
  int number;
  char spec[128], kernel[64];
  nf_shape shape;
  nf_direction last;
  bool decodes; // it is about latency, so it keeps its size
} workload;

// Exits on a malformed line; false for a comment.
bool read_workload(const char *line, workload *w);

// Whether a list of numbers, which ends with null, is empty or has the workload's.
bool is_wanted(const workload *w, char **numbers);

#endif
