// What an nf_select_plan holds.
#ifndef NF_JIT_SELECT_PLAN_H
#define NF_JIT_SELECT_PLAN_H

#include "selector.h"

typedef struct __attribute__((may_alias)) {
  const nf_select_code *code;
  nf_select_work work; // all but a run's own arguments. CUDA uses its shape and rank count
  size_t workspace_bytes;
  int64_t chunks, step; // CUDA: see nf_select_launch
  int64_t firsts_offset, histograms_offset;
} nf_select_planned;

_Static_assert(sizeof(nf_select_planned) <= sizeof(nf_select_plan), "the public plan holds it");

static inline const nf_select_planned *nf_select_planned_of(const nf_select_plan *plan) {
  return (const nf_select_planned *)plan;
}

#endif
