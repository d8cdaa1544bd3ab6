// Whether two strided tensors may share memory.
#include "extension.h"

// Bytes, from the lowest address.
typedef struct {
  int64_t low, length;
} stretch;

// What holds all of a tensor, once dimensions that step by multiples of `period` are left out. A
// period of 0 leaves out none.
static stretch stretch_of(const nf_py_memory *tensor, int64_t period) {
  stretch found = {(int64_t)(intptr_t)tensor->data, tensor->element_bytes};
  for (int dim = 0; dim < tensor->rank; dim++) {
    int64_t step = tensor->strides[dim] * tensor->element_bytes;
    int64_t reach = period && step % period == 0 ? 0 : step * (tensor->shape[dim] - 1);
    if (reach < 0) found.low += reach;
    found.length += llabs(reach);
  }
  return found;
}

static bool are_apart(const nf_py_memory *a, const nf_py_memory *b, int64_t period) {
  stretch first = stretch_of(a, period), second = stretch_of(b, period);
  int64_t gap = second.low - first.low;
  if (!period) return gap >= first.length || -gap >= second.length;
  gap = (gap % period + period) % period;
  return gap >= first.length && period - gap >= second.length;
}

static bool is_empty(const nf_py_memory *tensor) {
  for (int dim = 0; dim < tensor->rank; dim++)
    if (!tensor->shape[dim]) return true;
  return false;
}

static bool are_same(const nf_py_memory *a, const nf_py_memory *b) {
  bool same = a->data == b->data && a->dtype == b->dtype && a->rank == b->rank;
  for (int dim = 0; same && dim < a->rank; dim++)
    same = a->shape[dim] == b->shape[dim] && a->strides[dim] == b->strides[dim];
  return same;
}

// Slices of one packed tensor interleave, but are apart within the stride of its rows.
int nf_py_overlap(const nf_py_memory *a, const nf_py_memory *b) {
  if (is_empty(a) || is_empty(b) || are_apart(a, b, 0)) return 0;
  if (are_same(a, b)) return NF_PY_SHARED;
  for (int dim = 0; dim < a->rank; dim++)
    if (are_apart(a, b, llabs(a->strides[dim]) * a->element_bytes)) return 0;
  return NF_PY_ENTANGLED;
}
