// Planning and running kernels. Names are used at set-up and slots at the call:
//
//   get a kernel (jit.h) -> nf_plan_init -> nf_kernel_slot -> nf_run, as often as needed
//
// No function prints, exits or aborts. One that can fail returns a status and, when `error` is not
// null, fills it with a message. Zero the fields of a struct that you do not set.
#ifndef NORMFORGE_H
#define NORMFORGE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "types.h"

#ifdef __cplusplus
extern "C" {
#endif

#define NF_VERSION "0.1.0"

// The NF_VERSION of the library that is linked, which may be later than this header's.
const char *nf_version(void);

typedef enum {
  NF_OK,
  NF_ERROR_ARGUMENT,    // the call is wrong
  NF_ERROR_SPEC,        // the spec is wrong
  NF_ERROR_NOT_FOUND,   // no such file or kernel, or a miss that may not be compiled
  NF_ERROR_COMPILE,     // no compiler, or it failed
  NF_ERROR_UNSUPPORTED, // this machine cannot run it
  NF_ERROR_MEMORY,
  NF_ERROR_SYSTEM,
} nf_status;

// Such as "NF_ERROR_SPEC". Never null. Later releases may add statuses.
const char *nf_status_name(nf_status status);

typedef struct {
  char message[1024];
} nf_error;

// ---- Kernels. One belongs to what it came from, and may be used from any thread.

typedef struct nf_kernel nf_kernel;

// Its name, layout and slots. Forward and backward share one list of slots.
const nf_signature *nf_kernel_signature(const nf_kernel *kernel);

// The index of a tensor or scalar among the arguments, or -1 if there is none of that name.
int nf_kernel_slot(const nf_kernel *kernel, const char *name);

// Gives each scalar the spec's value and each tensor a null pointer. `args` needs room for the
// kernel's slot_count; NF_MAX_SLOTS always suffices.
void nf_kernel_defaults(const nf_kernel *kernel, nf_arg *args);

// ---- Plans

// In elements. Those of axes that a tensor lacks are ignored. The layout's innermost axis (channel
// in channels_last, position in channels_first) must have stride 1.
typedef struct {
  int64_t sample, position, channel;
  int64_t group; // 0: each group follows the one before
} nf_strides;

enum {
  NF_ABSENT = 1,     // an optional input that is not given, or an output that is not wanted
  NF_ACCUMULATE = 2, // an input's gradient that is added into an f32 tensor
  NF_INDIRECT = 4,   // seed or offset: the argument points to the value, which a run reads then
};

// How one tensor departs from the default: present, dense and overwritten.
typedef struct {
  const char *name;
  unsigned flags;
  const nf_strides *strides; // null: dense
  void *reserved[1];         // zero
} nf_tensor_use;

typedef struct {
  nf_direction direction;
  int64_t samples, positions, channels; // [rows, C] is `rows` samples of one position
  int threads;                          // the most tasks that a run may use; 0 means 1
  const nf_tensor_use *tensors;
  size_t tensor_count;
  nf_device device;  // where the tensors and the workspace are
  int device_index;  // CUDA's ordinal
  int grain;         // roughly the fewest microseconds of work that are worth a task; 0 means 15
  void *reserved[4]; // zero
} nf_problem;

// Plain data: copy it, share it between threads, and drop it with no call. It is valid for as long
// as its kernel.
typedef struct {
  int64_t opaque[512];
} nf_plan;

// Compiles the kernel if this width and these flags are new to it. On failure `plan` is unchanged.
nf_status nf_plan_init(nf_plan *plan, nf_kernel *kernel, const nf_problem *problem,
                       nf_error *error);

// Bytes of workspace that a run needs, at any alignment and with any content. Often 0.
size_t nf_plan_workspace_bytes(const nf_plan *plan);

// Whether a run touches a slot. What a backward plan reads is what forward must keep for it.
bool nf_plan_reads(const nf_plan *plan, int slot);
bool nf_plan_writes(const nf_plan *plan, int slot);

// ---- Running: no allocation, locking or hashing

typedef void nf_task(void *data, int index);

// Calls task(data, i) once for each i below `count`, in any order and on any threads, and returns
// when all have returned. Tasks never wait for each other.
typedef void nf_parallel_for(void *pool, int count, nf_task *task, void *data);

enum {
  // The caller knows that the tensors and the workspace are on the plan's GPU, so the driver is not
  // asked about each. A pointer that is not then faults in the kernel.
  NF_POINTERS_ON_DEVICE = 1,
};

typedef struct {
  void *workspace;
  size_t workspace_bytes;
  nf_parallel_for *parallel_for; // null: run on the calling thread
  void *pool;                    // handed to parallel_for
  void *stream;                  // CUDA: a CUstream of the plan's device; null is the default one
  uint64_t flags;                // 0, or NF_POINTERS_ON_DEVICE
  void *reserved[2];             // zero
} nf_execution;

// `execution` may be null when the plan needs no workspace. A full-size output may be the very same
// memory as a full-size input of its dtype and strides; any other overlap is undefined. On a GPU it
// queues the work on the stream, which may be capturing, and leaves the current context as it was.
nf_status nf_run(const nf_plan *plan, const nf_arg *args, const nf_execution *execution,
                 nf_error *error);

// For engines that call an operator on each of their threads: thread `index` of `count` calls
// nf_run_phase for each phase in order, all with one workspace, with a barrier between phases.
// It refuses a plan for a GPU.
int nf_plan_phases(const nf_plan *plan);
nf_status nf_run_phase(const nf_plan *plan, const nf_arg *args, const nf_execution *execution,
                       int phase, int index, int count, nf_error *error);

// The processors that this process may use, within its affinity mask and its cgroup quota.
int nf_available_threads(void);

#ifdef __cplusplus
}
#endif

#endif
