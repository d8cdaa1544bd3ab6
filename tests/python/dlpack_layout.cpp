// Compiles only if the extension's declarations of DLPack agree with PyTorch's copy of the header.
#include <ATen/dlpack.h>

#include <cstddef>

#include "python/extension/dlpack.h"

#define SAME(ours, field, theirs, other)                                                           \
  static_assert(offsetof(ours, field) == offsetof(theirs, other) &&                                \
                sizeof(ours::field) == sizeof(((theirs *)nullptr)->other))
#define EQUAL(ours, theirs) static_assert(int(ours) == int(theirs))

SAME(nf_dl_tensor, data, DLTensor, data);
SAME(nf_dl_tensor, device_type, DLTensor, device.device_type);
SAME(nf_dl_tensor, device_index, DLTensor, device.device_id);
SAME(nf_dl_tensor, rank, DLTensor, ndim);
SAME(nf_dl_tensor, code, DLTensor, dtype.code);
SAME(nf_dl_tensor, bits, DLTensor, dtype.bits);
SAME(nf_dl_tensor, lanes, DLTensor, dtype.lanes);
SAME(nf_dl_tensor, shape, DLTensor, shape);
SAME(nf_dl_tensor, strides, DLTensor, strides);
SAME(nf_dl_tensor, byte_offset, DLTensor, byte_offset);
SAME(nf_dl_versioned, major, DLManagedTensorVersioned, version.major);
SAME(nf_dl_versioned, tensor, DLManagedTensorVersioned, dl_tensor);
SAME(nf_dl_exchange, major, DLPackExchangeAPI, header.version.major);
SAME(nf_dl_exchange, view_of_object, DLPackExchangeAPI, dltensor_from_py_object_no_sync);
SAME(nf_dl_exchange, current_stream, DLPackExchangeAPI, current_work_stream);
static_assert(offsetof(DLManagedTensor, dl_tensor) == 0);

EQUAL(NF_DL_MAJOR, DLPACK_MAJOR_VERSION);
EQUAL(NF_DL_CUDA, kDLCUDA);

// The numbers in _call.py.
static_assert(kDLCPU == 1 && kDLCUDA == 2 && kDLCUDAHost == 3 && kDLCUDAManaged == 13);
static_assert(kDLInt == 0 && kDLUInt == 1 && kDLFloat == 2 && kDLBfloat == 4 && kDLComplex == 5);
static_assert(kDLBool == 6 && kDLFloat8_e4m3fn == 10 && kDLFloat8_e5m2 == 12);
