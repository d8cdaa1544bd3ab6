// The parts of DLPack 1.x that the extension uses. They are declared here because distributions
// ship a dlpack.h that is older than the exchange API; a test holds them against PyTorch's copy.
#ifndef NF_PYTHON_DLPACK_H
#define NF_PYTHON_DLPACK_H

#include "runtime/core/dltensor.h"

enum { NF_DL_MAJOR = 1, NF_DL_READ_ONLY = 1 };

// What a capsule named "dltensor_versioned" holds. One named "dltensor" starts with its tensor.
typedef struct {
  uint32_t major, minor;
  void *manager, *deleter;
  uint64_t flags;
  nf_dl_tensor tensor;
} nf_dl_versioned;

// What a type's __dlpack_c_exchange_api__ holds. Its functions return 0, or set a Python error.
typedef struct {
  uint32_t major, minor;
  void *earlier_api;
  void *allocate, *managed_from_object, *managed_to_object;
  int (*view_of_object)(void *object, nf_dl_tensor *view); // may be null
  int (*current_stream)(int32_t device_type, int32_t device_index, void **stream);
} nf_dl_exchange;

#endif
