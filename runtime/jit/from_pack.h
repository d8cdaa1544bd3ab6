// A spec's modules out of packs. Kernels are matched by what they compute, whatever their names.
#ifndef NF_JIT_FROM_PACK_H
#define NF_JIT_FROM_PACK_H

#include "runtime/compile/module.h"
#include "runtime/pack/set.h"

// The least that a caller will settle for.
typedef enum {
  NF_PACKED_TUNED,
  NF_PACKED_SPECIALISED, // as good as what the JIT would compile untuned
  NF_PACKED_GENERAL,
  NF_PACKED_OUTDATED, // as release 0.1.0 computed the same spec, where that was less exact
} nf_packed_grade;

// NF_ERROR_NOT_FOUND or NF_ERROR_UNSUPPORTED: there is none, and the message says what there is.
// NF_ERROR_ARGUMENT: the pack is damaged, or the request names no device.
nf_status nf_packed_module_for(nf_pack *pack, const nf_source_kernel *source,
                               const nf_request *request, nf_packed_grade grade,
                               const nf_module **module, nf_error *error);

#endif
