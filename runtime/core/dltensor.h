// DLPack's DLTensor, whose layout has been the same since release 0.2.
#ifndef NF_CORE_DLTENSOR_H
#define NF_CORE_DLTENSOR_H

#include <stddef.h>
#include <stdint.h>

enum { NF_DL_CPU = 1, NF_DL_CUDA = 2, NF_DL_CUDA_HOST = 3, NF_DL_CUDA_MANAGED = 13 };

typedef struct {
  void *data;
  int32_t device_type, device_index;
  int32_t rank;
  uint8_t code, bits;
  uint16_t lanes;
  const int64_t *shape, *strides; // null strides: row-major
  uint64_t byte_offset;
} nf_dl_tensor;

static inline void *nf_dl_data(const nf_dl_tensor *tensor) {
  return tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL;
}

#endif
