// Finds NVRTC on first use, and compiles with it. The declarations of its interface are our own, so
// that a build needs no CUDA; a test holds them against NVIDIA's header.
#ifndef NF_CUDA_NVRTC_H
#define NF_CUDA_NVRTC_H

#include <limits.h>
#include <normforge/abi.h>
#include <normforge/normforge.h>

enum { NF_NVRTC_SUCCESS = 0, NF_NVRTC_OUT_OF_MEMORY = 1, NF_MAX_ARCHITECTURES = 64 };

typedef struct _nvrtcProgram *nf_nvrtc_program;

// X(NVIDIA's name without nvrtc, parameters). Each returns a result.
#define NF_NVRTC_FUNCTIONS(X)                                                                      \
  X(Version, int *major, int *minor)                                                               \
  X(GetNumSupportedArchs, int *count)                                                              \
  X(GetSupportedArchs, int *architectures)                                                         \
  X(CreateProgram, nf_nvrtc_program *program, const char *source, const char *name,                \
    int header_count, const char *const *headers, const char *const *header_names)                 \
  X(DestroyProgram, nf_nvrtc_program *program)                                                     \
  X(CompileProgram, nf_nvrtc_program program, int option_count, const char *const *options)        \
  X(GetProgramLogSize, nf_nvrtc_program program, size_t *size)                                     \
  X(GetProgramLog, nf_nvrtc_program program, char *log)                                            \
  X(GetPTXSize, nf_nvrtc_program program, size_t *size)                                            \
  X(GetPTX, nf_nvrtc_program program, char *ptx)                                                   \
  X(GetCUBINSize, nf_nvrtc_program program, size_t *size)                                          \
  X(GetCUBIN, nf_nvrtc_program program, char *cubin)

typedef struct {
#define NF_NVRTC_MEMBER(name, ...) int (*(name))(__VA_ARGS__);
  NF_NVRTC_FUNCTIONS(NF_NVRTC_MEMBER)
#undef NF_NVRTC_MEMBER
  const char *(*GetErrorString)(unsigned result);
  int major, minor;
  int architectures[NF_MAX_ARCHITECTURES], architecture_count; // ascending
  char path[PATH_MAX];
  char identity[PATH_MAX + 96]; // changes when the library does
} nf_nvrtc;

// Opens the file that $NORMFORGE_NVRTC names, or else searches. `driver_version` is that of the
// driver which is to load the code, or 0; a release that it can serve is preferred. The first
// success lasts for the life of the process; a failure is NF_ERROR_COMPILE and is tried again.
nf_status nf_nvrtc_open(const nf_nvrtc **nvrtc, int driver_version, nf_error *error);

// The newest architecture that it knows, up to `limit`; 0 if there is none.
int nf_nvrtc_newest(const nf_nvrtc *nvrtc, int limit);

// ---- From CUDA source to a CUBIN and its PTX, which needs no driver

// What ptxas reports of one kernel. Sizes are in bytes, for each thread.
typedef struct {
  char name[192];
  int registers;
  int spill_stores, spill_loads;
  int local_bytes; // its stack frame
} nf_kernel_usage;

typedef struct {
  // The PTX, zeros up to a multiple of 16, then the CUBIN: what the cache holds. Free it.
  char *bytes;
  size_t size;
  const char *ptx;
  const void *cubin;
  size_t cubin_size;
  int kernel_count;                           // 0 after nf_cuda_code_view
  nf_kernel_usage kernels[2 * NF_MAX_PHASES]; // in both forms
} nf_cuda_code;

typedef struct {
  char architecture[40];
  const char *items[8]; // ends with null
  int count;
} nf_cuda_options;

// What a compile is given. `items` points into `options`.
void nf_cuda_options_init(nf_cuda_options *options, const nf_nvrtc *nvrtc, int architecture);

// `architecture` is 90 for sm_90. On failure there is nothing to free.
nf_status nf_cuda_compile(const char *source, int architecture, nf_cuda_code *code,
                          nf_error *error);

// Finds the parts of earlier `bytes`, without copying them. False if they are not there.
bool nf_cuda_code_view(nf_cuda_code *code, const void *bytes, size_t size);

#endif
