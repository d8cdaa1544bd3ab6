// Checked arguments from DLPack tensors. It needs no dlpack.h, and works beside any release of it.
#ifndef NORMFORGE_DLPACK_H
#define NORMFORGE_DLPACK_H

#include "normforge.h"

#ifdef __cplusplus
extern "C" {
#endif

// Sets args[slot] from `tensor`, which points to a DLTensor, if that has the dtype, device, extents
// and strides that the plan has for the slot. Its dimensions are in the order of the kernel's
// layout, and any axis may be split over several. A slot that the plan does not touch is left
// alone.
nf_status nf_arg_from_dlpack(const nf_plan *plan, nf_arg *args, int slot, const void *tensor,
                             nf_error *error);

#ifdef __cplusplus
}
#endif

#endif
