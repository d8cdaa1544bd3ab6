// Kernels from a pack: a file of compiled code, made by `normforge pack export`. This needs only
// the core library. A pack is native code: trust one as you would a shared library.
#ifndef NORMFORGE_PACK_H
#define NORMFORGE_PACK_H

#include "normforge.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct nf_pack nf_pack;

// A null `path` opens all the files of $NORMFORGE_PACK, a list with colons between, as one pack.
// Code is loaded when a plan first needs it. A file that is damaged or no pack is
// NF_ERROR_ARGUMENT; one from a later release, in a form that this cannot read, is
// NF_ERROR_UNSUPPORTED.
nf_status nf_pack_open(nf_pack **pack, const char *path, nf_error *error);

// Ends its kernels and their plans. Null is allowed.
void nf_pack_close(nf_pack *pack);

// A null `name` asks for the only kernel. Where several have the name, use nf_pack_find.
nf_status nf_pack_kernel(nf_pack *pack, const char *name, nf_kernel **kernel, nf_error *error);

typedef struct {
  const char *tensor;
  nf_dtype dtype;
} nf_tensor_dtype;

// The one kernel of that name and layout whose tensors have these dtypes. List as many tensors as
// it takes to tell the kernels apart; often "x" is enough.
nf_status nf_pack_find(nf_pack *pack, const char *name, nf_layout layout,
                       const nf_tensor_dtype *dtypes, size_t dtype_count, nf_kernel **kernel,
                       nf_error *error);

// The kernels file by file, and by name within a file; null past the last.
nf_kernel *nf_pack_kernel_at(nf_pack *pack, int index);

#ifdef __cplusplus
}
#endif

#endif
