// The values of cuda.h that only the stand-in and the tests need, listed as driver.h lists its own.
#ifndef NF_STANDIN_CONSTANTS_H
#define NF_STANDIN_CONSTANTS_H

#include "runtime/cuda/driver.h"

#define NF_STANDIN_RESULTS(X)                                                                      \
  X(ERROR_INVALID_VALUE, 1)                                                                        \
  X(ERROR_NOT_INITIALIZED, 3)                                                                      \
  X(ERROR_DEINITIALIZED, 4)                                                                        \
  X(ERROR_INVALID_CONTEXT, 201)                                                                    \
  X(ERROR_INVALID_PTX, 218)                                                                        \
  X(ERROR_ILLEGAL_STATE, 401)                                                                      \
  X(ERROR_NOT_FOUND, 500)                                                                          \
  X(ERROR_ILLEGAL_ADDRESS, 700)                                                                    \
  X(ERROR_LAUNCH_OUT_OF_RESOURCES, 701)                                                            \
  X(ERROR_MISALIGNED_ADDRESS, 716)                                                                 \
  X(ERROR_LAUNCH_FAILED, 719)                                                                      \
  X(ERROR_STREAM_CAPTURE_INVALIDATED, 901)                                                         \
  X(ERROR_STREAM_CAPTURE_IMPLICIT, 906)                                                            \
  X(ERROR_CAPTURED_EVENT, 907)                                                                     \
  X(ERROR_STREAM_CAPTURE_WRONG_THREAD, 908)

#define NF_STANDIN_CONSTANTS(X)                                                                    \
  X(DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1)                                                     \
  X(DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 8)                                               \
  X(DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 39)                                           \
  X(DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 81)                                     \
  X(DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, 82)                                         \
  X(FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 0)                                                       \
  X(FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, 3)                                                            \
  X(FUNC_ATTRIBUTE_NUM_REGS, 4)                                                                    \
  X(POINTER_ATTRIBUTE_CONTEXT, 1)                                                                  \
  X(POINTER_ATTRIBUTE_DEVICE_POINTER, 3)                                                           \
  X(POINTER_ATTRIBUTE_RANGE_START_ADDR, 11)                                                        \
  X(POINTER_ATTRIBUTE_RANGE_SIZE, 12)                                                              \
  X(MEMORYTYPE_HOST, 1)                                                                            \
  X(STREAM_DEFAULT, 0)                                                                             \
  X(STREAM_CAPTURE_MODE_GLOBAL, 0)                                                                 \
  X(STREAM_CAPTURE_STATUS_ACTIVE, 1)                                                               \
  X(STREAM_CAPTURE_STATUS_INVALIDATED, 2)

#define NF_CU_ENUMERATOR(name, value) NF_CU_##name = (value),
enum { NF_STANDIN_RESULTS(NF_CU_ENUMERATOR) NF_STANDIN_CONSTANTS(NF_CU_ENUMERATOR) };
#undef NF_CU_ENUMERATOR

#endif
