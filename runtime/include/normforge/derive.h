// Variants of a kernel that has been read: with other dtypes, another layout, or gradients. Neither
// the spec nor its C files are read again, so every variant computes what the kernel did then.
#ifndef NORMFORGE_DERIVE_H
#define NORMFORGE_DERIVE_H

#include "jit.h"
#include "pack.h"

#ifdef __cplusplus
extern "C" {
#endif

// A field that is zero changes nothing.
typedef struct {
  // Of inputs. That of "x" is the setting `dtype`, so tensors and roundings for which the spec
  // names no dtype change with it.
  const nf_tensor_dtype *dtypes;
  size_t dtype_count;
  const nf_layout *layout;
  bool backward;     // add the gradient kernels, whose slots follow all the others
  void *reserved[4]; // zero
} nf_kernel_changes;

// `kernel` must come from a spec, or from this function. The result belongs to that spec, and the
// same changes give the same one. Any thread may call it, and it compiles nothing.
nf_status nf_kernel_derive(nf_kernel **derived, nf_kernel *kernel, const nf_kernel_changes *changes,
                           nf_error *error);

#ifdef __cplusplus
}
#endif

#endif
