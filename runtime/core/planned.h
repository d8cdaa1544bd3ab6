// What an nf_plan holds.
#ifndef NF_CORE_PLANNED_H
#define NF_CORE_PLANNED_H

#include <normforge/abi.h>
#include <normforge/normforge.h>

enum { NF_WORKSPACE_ALIGNMENT = 64 };

// Phases that run in one parallel-for. When there are several, a task takes its items in batches,
// each through all of the phases while it is in cache.
typedef struct {
  int first_phase, phase_count;
  int tasks;
  int64_t items;     // what the tasks share out
  int64_t item_size; // chunks in an item
  int64_t batch;     // items
} nf_stage;

typedef struct __attribute__((may_alias)) {
  const nf_module *module;
  uint64_t tensors;  // the slots that hold a pointer which may be used
  uint64_t required; // those of them that may not be null
  uint64_t ranged;   // the scalars that are read
  uint64_t vectors;  // CUDA: the tensors whose pointers the aligned form needs aligned
  bool may_align;    // CUDA: nothing else stands in that form's way
  uint8_t element_bytes[NF_MAX_SLOTS];
  size_t workspace_bytes;
  int stage_count;
  nf_stage stages[NF_MAX_PHASES];
  nf_geometry geometry;
} nf_planned;

_Static_assert(sizeof(nf_planned) <= sizeof(nf_plan), "a plan must fit in its public storage");

static inline const nf_planned *nf_planned_of(const nf_plan *plan) {
  return (const nf_planned *)plan;
}

// For a tensor with the extents `own`, and `gap` unused elements after each innermost run.
void nf_set_dense_strides(nf_layout layout, const nf_slot *slot, const int64_t *own, int64_t gap,
                          int64_t *stride);

// Tiles run along positions, so rows become the positions of one sample where the module allows.
void nf_merge_rows(const nf_module *module, nf_geometry *geometry);

// Given the module and the extents, cuts the work up and lays out the workspace.
nf_status nf_divide_work(nf_planned *plan, int threads, int grain, nf_error *error);

// Refuses what a later release may give a meaning to. A null `execution` passes.
nf_status nf_check_execution(const nf_execution *execution, nf_error *error);

// The part of nf_run that is CUDA's, after the checks that are common to both devices.
nf_status nf_gpu_launch(const nf_planned *plan, const nf_arg *args, char *workspace,
                        const nf_execution *execution, nf_error *error);

#endif
