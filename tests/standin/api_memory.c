// The driver's functions for device memory.
#include <string.h>

#include "api.h"

int cuMemAlloc_v2(nf_cu_pointer *pointer, size_t size) {
  LOCKED;
  int device;
  TRY(current_device(&device));
  TRY(check_not_capturing("cuMemAlloc"));
  if (!size) return FAIL(INVALID_VALUE, "an allocation cannot be empty");
  const allocation *memory = new_allocation(size, device);
  if (!memory) return FAIL(OUT_OF_MEMORY, "there is no room for %zu bytes", size);
  *pointer = memory->address;
  return NF_CU_SUCCESS;
}

int cuMemFree_v2(nf_cu_pointer pointer) {
  LOCKED;
  int device;
  TRY(current_device(&device));
  TRY(check_not_capturing("cuMemFree"));
  if (!pointer) return NF_CU_SUCCESS;
  allocation *memory = find_allocation(pointer);
  if (!memory || memory->address != pointer)
    return FAIL(INVALID_VALUE, "0x%llx is not the start of a live allocation", pointer);
  free_allocation(memory);
  return NF_CU_SUCCESS;
}

// Copies may reach any device's memory, as they may under unified addressing.
static int find_bytes(nf_cu_pointer pointer, size_t size, unsigned char **bytes) {
  const allocation *memory = find_allocation(pointer);
  if (!memory || size > memory->size - (pointer - memory->address))
    return FAIL(INVALID_VALUE, "%zu bytes at 0x%llx are not within a live allocation", size,
                pointer);
  *bytes = memory->bytes + (pointer - memory->address);
  return NF_CU_SUCCESS;
}

int cuMemcpyHtoD_v2(nf_cu_pointer to, const void *from, size_t size) {
  LOCKED;
  unsigned char *bytes;
  TRY(check_synchronous("cuMemcpyHtoD"));
  if (!size) return NF_CU_SUCCESS;
  TRY(find_bytes(to, size, &bytes));
  memcpy(bytes, from, size);
  return NF_CU_SUCCESS;
}

int cuMemcpyDtoH_v2(void *to, nf_cu_pointer from, size_t size) {
  LOCKED;
  unsigned char *bytes;
  TRY(check_synchronous("cuMemcpyDtoH"));
  if (!size) return NF_CU_SUCCESS;
  TRY(find_bytes(from, size, &bytes));
  memcpy(to, bytes, size);
  return NF_CU_SUCCESS;
}

int cuMemsetD8_v2(nf_cu_pointer to, unsigned char value, size_t size) {
  LOCKED;
  unsigned char *bytes;
  TRY(check_synchronous("cuMemsetD8"));
  if (!size) return NF_CU_SUCCESS;
  TRY(find_bytes(to, size, &bytes));
  memset(bytes, value, size);
  return NF_CU_SUCCESS;
}

int run_copy(const task *work) {
  unsigned char *to, *from;
  if (!work->size) return NF_CU_SUCCESS;
  TRY(find_bytes(work->to, work->size, &to));
  TRY(find_bytes(work->from, work->size, &from));
  memmove(to, from, work->size);
  return NF_CU_SUCCESS;
}

int cuMemcpyDtoDAsync_v2(nf_cu_pointer to, nf_cu_pointer from, size_t size, nf_cu_stream stream) {
  LOCKED;
  return submit(&(task){.to = to, .from = from, .size = size}, stream);
}

// A pointer that the driver does not know is no error: it has null attributes, and no device.
// NVIDIA does not say what memory has that awaits its graph, so that is taken to be unknown too.
static int describe_pointer(nf_cu_pointer pointer, nf_cu_enum attribute, void *value) {
  static const allocation none = {.device = -2};
  const allocation *found = find_allocation(pointer);
  if (found && found->awaits_graph) found = NULL;
  const allocation *memory = found ? found : &none;
  switch (attribute) {
  case NF_CU_POINTER_ATTRIBUTE_CONTEXT:
    *(nf_cu_context *)value = found ? context_of(found->device) : NULL;
    break;
  case NF_CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
    *(unsigned *)value = found ? NF_CU_MEMORYTYPE_DEVICE : 0;
    break;
  case NF_CU_POINTER_ATTRIBUTE_DEVICE_POINTER: *(nf_cu_pointer *)value = found ? pointer : 0; break;
  case NF_CU_POINTER_ATTRIBUTE_IS_MANAGED: *(unsigned *)value = 0; break;
  case NF_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *(int *)value = memory->device; break;
  case NF_CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: *(nf_cu_pointer *)value = memory->address; break;
  case NF_CU_POINTER_ATTRIBUTE_RANGE_SIZE: *(size_t *)value = memory->size; break;
  default: return FAIL(INVALID_VALUE, "unknown pointer attribute %u", attribute);
  }
  return NF_CU_SUCCESS;
}

// Python's tests read it through ctypes.
EXPORTED uint64_t nf_standin_pointer_queries;

int cuPointerGetAttributes(unsigned count, nf_cu_enum *attributes, void **values,
                           nf_cu_pointer pointer) {
  LOCKED;
  nf_standin_pointer_queries++;
  for (unsigned i = 0; i < count; i++) TRY(describe_pointer(pointer, attributes[i], values[i]));
  return NF_CU_SUCCESS;
}
