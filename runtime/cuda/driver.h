// Opens the CUDA driver on first use, and declares the part of its interface that we call.
//
// The declarations are our own, so that a build needs no CUDA. Every symbol exists in drivers for
// CUDA 12.0 and later, and a test holds each declaration against cuda.h.
#ifndef NF_CUDA_DRIVER_H
#define NF_CUDA_DRIVER_H

#include <normforge/normforge.h>
#include <stddef.h>

enum { NF_OLDEST_DRIVER = 12000 }; // as cuDriverGetVersion counts: 1000 * major + 10 * minor

// X(cuda.h's name without CUDA_, value): what the functions return.
#define NF_CU_RESULTS(X)                                                                           \
  X(SUCCESS, 0)                                                                                    \
  X(ERROR_OUT_OF_MEMORY, 2)                                                                        \
  X(ERROR_STUB_LIBRARY, 34)                                                                        \
  X(ERROR_NO_DEVICE, 100)                                                                          \
  X(ERROR_INVALID_DEVICE, 101)                                                                     \
  X(ERROR_INVALID_IMAGE, 200)                                                                      \
  X(ERROR_NO_BINARY_FOR_GPU, 209)                                                                  \
  X(ERROR_UNSUPPORTED_PTX_VERSION, 222)                                                            \
  X(ERROR_INVALID_SOURCE, 300)                                                                     \
  X(ERROR_INVALID_HANDLE, 400)                                                                     \
  X(ERROR_STREAM_CAPTURE_UNSUPPORTED, 900)

// X(cuda.h's name without CU_, value)
#define NF_CU_CONSTANTS(X)                                                                         \
  X(DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                                                     \
  X(DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 38)                                                            \
  X(DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                                                 \
  X(DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                                                 \
  X(DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97)                                        \
  X(FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, 1)                                                           \
  X(FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)                                               \
  X(POINTER_ATTRIBUTE_MEMORY_TYPE, 2)                                                              \
  X(POINTER_ATTRIBUTE_IS_MANAGED, 8)                                                               \
  X(POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                                                           \
  X(MEMORYTYPE_DEVICE, 2)                                                                          \
  X(STREAM_NON_BLOCKING, 1)                                                                        \
  X(STREAM_CAPTURE_MODE_THREAD_LOCAL, 1)                                                           \
  X(STREAM_CAPTURE_MODE_RELAXED, 2)                                                                \
  X(STREAM_CAPTURE_STATUS_NONE, 0)                                                                 \
  X(EVENT_DEFAULT, 0)

#define NF_CU_ENUMERATOR(name, value) NF_CU_##name = (value),
enum { NF_CU_RESULTS(NF_CU_ENUMERATOR) NF_CU_CONSTANTS(NF_CU_ENUMERATOR) };
#undef NF_CU_ENUMERATOR

// The tags are cuda.h's, so handles pass to and from code that includes it without a cast.
typedef struct CUctx_st *nf_cu_context;
typedef struct CUmod_st *nf_cu_module;
typedef struct CUfunc_st *nf_cu_function;
typedef struct CUstream_st *nf_cu_stream;
typedef struct CUevent_st *nf_cu_event;
typedef struct CUgraph_st *nf_cu_graph;
typedef struct CUgraphExec_st *nf_cu_graph_exec;
typedef unsigned long long nf_cu_pointer;
typedef unsigned nf_cu_enum; // any of cuda.h's enumerations

// X(cuda.h's name without cu, the symbol's version suffix, parameters). Each returns a result.
// cuda.h has asked for cuEventElapsedTime_v2 since 12.8; older drivers have only the first version.
#define NF_CU_FUNCTIONS(X)                                                                         \
  X(Init, , unsigned flags)                                                                        \
  X(DriverGetVersion, , int *version)                                                              \
  X(GetErrorName, , nf_cu_enum result, const char **name)                                          \
  X(GetErrorString, , nf_cu_enum result, const char **text)                                        \
  X(DeviceGetCount, , int *count)                                                                  \
  X(DeviceGet, , int *device, int ordinal)                                                         \
  X(DeviceGetName, , char *name, int size, int device)                                             \
  X(DeviceGetAttribute, , int *value, nf_cu_enum attribute, int device)                            \
  X(DevicePrimaryCtxRetain, , nf_cu_context *context, int device)                                  \
  X(DevicePrimaryCtxRelease, _v2, int device)                                                      \
  X(CtxGetCurrent, , nf_cu_context *context)                                                       \
  X(CtxGetId, , nf_cu_context context, unsigned long long *id)                                     \
  X(CtxPushCurrent, _v2, nf_cu_context context)                                                    \
  X(CtxPopCurrent, _v2, nf_cu_context *context)                                                    \
  X(ModuleLoadData, , nf_cu_module *module, const void *image)                                     \
  X(ModuleUnload, , nf_cu_module module)                                                           \
  X(ModuleGetFunction, , nf_cu_function *function, nf_cu_module module, const char *name)          \
  X(FuncGetAttribute, , int *value, nf_cu_enum attribute, nf_cu_function function)                 \
  X(FuncSetAttribute, , nf_cu_function function, nf_cu_enum attribute, int value)                  \
  X(LaunchKernel, , nf_cu_function function, unsigned grid_x, unsigned grid_y, unsigned grid_z,    \
    unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,                   \
    nf_cu_stream stream, void **parameters, void **extra)                                          \
  X(PointerGetAttributes, , unsigned count, nf_cu_enum *attributes, void **values,                 \
    nf_cu_pointer pointer)                                                                         \
  X(ThreadExchangeStreamCaptureMode, , nf_cu_enum *mode)                                           \
  X(StreamIsCapturing, , nf_cu_stream stream, nf_cu_enum *status)                                  \
  X(MemAlloc, _v2, nf_cu_pointer *pointer, size_t size)                                            \
  X(MemFree, _v2, nf_cu_pointer pointer)                                                           \
  X(MemcpyHtoD, _v2, nf_cu_pointer to, const void *from, size_t size)                              \
  X(MemcpyDtoH, _v2, void *to, nf_cu_pointer from, size_t size)                                    \
  X(MemcpyDtoDAsync, _v2, nf_cu_pointer to, nf_cu_pointer from, size_t size, nf_cu_stream stream)  \
  X(MemsetD8, _v2, nf_cu_pointer to, unsigned char value, size_t size)                             \
  X(StreamCreate, , nf_cu_stream *stream, unsigned flags)                                          \
  X(StreamDestroy, _v2, nf_cu_stream stream)                                                       \
  X(StreamSynchronize, , nf_cu_stream stream)                                                      \
  X(EventCreate, , nf_cu_event *event, unsigned flags)                                             \
  X(EventDestroy, _v2, nf_cu_event event)                                                          \
  X(EventRecord, , nf_cu_event event, nf_cu_stream stream)                                         \
  X(EventSynchronize, , nf_cu_event event)                                                         \
  X(EventElapsedTime, , float *milliseconds, nf_cu_event start, nf_cu_event end)                   \
  X(StreamBeginCapture, _v2, nf_cu_stream stream, nf_cu_enum mode)                                 \
  X(StreamEndCapture, , nf_cu_stream stream, nf_cu_graph *graph)                                   \
  X(GraphInstantiateWithFlags, , nf_cu_graph_exec *executable, nf_cu_graph graph,                  \
    unsigned long long flags)                                                                      \
  X(GraphLaunch, , nf_cu_graph_exec executable, nf_cu_stream stream)                               \
  X(GraphExecDestroy, , nf_cu_graph_exec executable)                                               \
  X(GraphDestroy, , nf_cu_graph graph)

// The members leave out "cu", which keeps them clear of cuda.h's macros: driver->MemAlloc(...).
typedef struct {
#define NF_CU_MEMBER(name, version, ...) int (*(name))(__VA_ARGS__);
  NF_CU_FUNCTIONS(NF_CU_MEMBER)
#undef NF_CU_MEMBER
  void *library; // from dlopen
  int version;
  int device_count;
} nf_driver;

// Opens and initialises libcuda.so.1, or only the file that $NORMFORGE_LIBCUDA names. The first
// success lasts for the life of the process; a failure is NF_ERROR_UNSUPPORTED and is tried again.
nf_status nf_driver_open(const nf_driver **driver, nf_error *error);

// Reports a result other than NF_CU_SUCCESS. `doing` completes "CUDA failed while ...".
nf_status nf_driver_failure(const nf_driver *driver, int result, const char *doing,
                            nf_error *error);

#endif
