// The compiled selection kernels that a selector holds, and a plan that uses one.
#ifndef NF_SELECT_SELECTOR_H
#define NF_SELECT_SELECTOR_H

#include <normforge/select.h>

#include "runtime/cuda/gpu.h"
#include "templates/select/nf_selection.h"

// The phases of the CUDA module.
typedef enum {
  NF_SELECT_SHORT,
  NF_SELECT_WHOLE,
  NF_SELECT_COUNT,
  NF_SELECT_CHOOSE,
  NF_SELECT_LOCATE,
  NF_SELECT_FINISH,
  NF_SELECT_KERNELS,
} nf_select_kernel;

typedef struct {
  nf_dtype dtype;
  nf_device device;
  void (*run)(nf_select_work *work); // the CPU's
  nf_gpu_module on_gpu;
} nf_select_code;

// For the problem's dtype and device. It lasts as long as the selector.
nf_status nf_selector_code(nf_selector *selector, const nf_select_problem *problem,
                           const nf_select_code **code, nf_error *error);

// The kernels that its plans have compiled since the last call.
int64_t nf_selector_take_compiles(nf_selector *selector);

// What an nf_select_plan holds.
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
