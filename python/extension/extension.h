// normforge._core, built against Python's stable ABI. It knows nothing of shapes or frameworks:
// Python plans each new combination of tensors once, and the launcher repeats that plan from C.
#ifndef NF_PYTHON_EXTENSION_H
#define NF_PYTHON_EXTENSION_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <normforge/jit.h>

#include "dlpack.h"
#include "runtime/os/interruption.h"

typedef struct {
  PyObject *kernel_type, *plan_type, *host_type, *launcher_type, *keywords_type, *guard_type;
  PyObject *floats_type, *node_type;
  PyObject *call;               // the name under which a context has what its node noted
  long long launches, compiles; // guarded by the interpreter's lock
  PyObject *recordings;         // a tuple of dicts, or null while nothing records
} nf_py_state;

extern PyType_Spec nf_py_kernel_spec, nf_py_plan_spec, nf_py_host_spec, nf_py_launcher_spec,
    nf_py_keywords_spec, nf_py_guard_spec, nf_py_node_spec, nf_py_floats_spec;

static inline nf_py_state *nf_py_state_of(void *object) {
  return PyType_GetModuleState(Py_TYPE((PyObject *)object));
}

// Follows each call into the library. False comes with the status's exception, or with one that a
// callback left set: Python's signal handlers run there, so it may be a KeyboardInterrupt.
bool nf_py_succeeded(nf_status status, const nf_error *error);

// For nf_jit_options. It may be called on any thread, with or without the interpreter's lock.
void nf_py_warn(void *unused, const char *message);

// A zeroed instance of one of this module's types, and the end of its deallocation.
void *nf_py_new(PyObject *type);
void nf_py_free(void *object);

// ---- Waiting (waiting.c)

typedef struct {
  nf_watch watch;
  PyThreadState *thread;
  double next_check;
} nf_py_wait;

// Around a call that may start a compiler or wait for one. The interpreter's lock is released in
// between, and an exception from a signal handler interrupts the call and is left set.
void nf_py_begin_wait(nf_py_wait *wait);
void nf_py_end_wait(const nf_py_wait *wait);

// ---- Kernels (kernel.c)

typedef struct {
  PyObject_HEAD PyObject *spec; // a capsule, which closes the nf_spec
  nf_kernel *kernel;
} nf_py_kernel;

PyObject *nf_py_read_spec(PyObject *module, PyObject *arguments);
PyObject *nf_py_declarations_length(PyObject *module, PyObject *arguments);

// ---- Floats (floats.c)

void nf_py_view_floats(PyObject *object, nf_dl_tensor *view);

// ---- Hosts (host.c, threads.c)

// The threads of a library that is already loaded, or else threads that last for one call.
typedef struct {
  nf_parallel_for *parallel_for;
  void (*entry)(void); // the library's function
} nf_py_pool;

void nf_py_pool_init(nf_py_pool *pool, const char *library);

// A callable that every call asks. If it is C code with no arguments but its object, `function` is
// that code, which is called without the interpreter.
typedef struct {
  PyObject *callable, *object;
  PyCFunction function;
} nf_py_question;

enum { NF_PY_MAX_CONDITIONS = 8 };

// An array library: how its tensors are read, and where its work runs.
typedef struct {
  PyObject_HEAD const nf_dl_exchange *exchange; // or null
  PyObject *export, *states, *stream, *capturing;
  PyObject *plain_types, *conditions, *lazy, *tracks, *tracking, *casting;
  PyTypeObject *base_type, *other_type; // the first and last of plain_types, or null
  PyTypeObject *floats_type;
  nf_py_question is_lazy, is_tracking, is_casting, asked[NF_PY_MAX_CONDITIONS];
  PyObject *answers[NF_PY_MAX_CONDITIONS]; // that the conditions must give
  int condition_count;
  nf_py_pool pool;
} nf_py_host;

// What a __dlpack_c_exchange_api__ holds, or null if the object is not one that we can use.
const nf_dl_exchange *nf_py_exchange_of(PyObject *capsule);

// The view lasts while the tensor is unchanged and *owner, which may be left null, is held.
bool nf_py_view(const nf_py_host *host, PyObject *tensor, nf_dl_tensor *view, PyObject **owner);
bool nf_py_is_read_only(PyObject *owner);
bool nf_py_stream(const nf_py_host *host, int device_index, void **stream);

// The GPU whose own memory holds a tensor, or -1. A launch need not ask the driver about a tensor
// that is on its GPU.
static inline int nf_py_gpu_of(const nf_dl_tensor *view) {
  return view->device_type == NF_DL_CUDA ? view->device_index : -1;
}

// Questions whose answer is 1, 0, or -1 with an exception set. What is plain may bypass the host's
// own machinery, and a tensor is tracked if it wants a gradient while the host is tracking.
int nf_py_is_plain_call(const nf_py_host *host);
int nf_py_is_plain_tensor(const nf_py_host *host, PyObject *tensor);
int nf_py_is_casting(const nf_py_host *host);
int nf_py_is_tracking(const nf_py_host *host);
int nf_py_is_tracked(const nf_py_host *host, PyObject *tensor);

// ---- Overlaps (overlap.c)

// What may forbid writing to a tensor: its owner; another that is the very same memory, dtype,
// shape and strides; or one that may overlap it in some other way.
enum { NF_PY_READ_ONLY = 1, NF_PY_SHARED = 2, NF_PY_ENTANGLED = 4 };

typedef struct {
  const void *data;
  int64_t dtype, element_bytes, rank;
  const int64_t *shape, *strides;
} nf_py_memory;

// NF_PY_SHARED, NF_PY_ENTANGLED or 0.
int nf_py_overlap(const nf_py_memory *a, const nf_py_memory *b);

// ---- Plans (plan.c)

// A kernel's slots, and the few settings that a planner takes beside them.
enum { NF_PY_MAX_ARGUMENTS = NF_MAX_SLOTS + 8 };

typedef struct {
  PyObject *const *objects;
  Py_ssize_t count;
  void *data[NF_PY_MAX_ARGUMENTS]; // of those that are tensors
  int gpus[NF_PY_MAX_ARGUMENTS];   // the same, by nf_py_gpu_of
} nf_py_arguments;

// The arguments of Kernel.plan. It points into itself and into them, so it may not be copied.
typedef struct {
  nf_py_host *host;
  nf_problem problem;
  nf_tensor_use uses[NF_MAX_SLOTS];
  nf_strides strides[NF_MAX_SLOTS];
} nf_py_problem;

bool nf_py_read_problem(const nf_py_state *state, PyObject *arguments, nf_py_problem *read);

PyObject *nf_py_tune(PyObject *kernel, PyObject *arguments);
PyObject *nf_py_make_plan(PyObject *kernel, PyObject *arguments);

// Has tuning on first call use the threads of the host that a plan is being made for.
void nf_py_set_tuning(nf_jit_options *options);

// Allocates the plan's results, runs it, and returns them as a tuple.
PyObject *nf_py_run_plan(PyObject *plan, nf_py_host *host, const nf_py_arguments *arguments);

// ---- Launchers (launcher.c)

PyObject *nf_py_offer(PyObject *self, PyObject *const *objects, Py_ssize_t count);

// ---- Autograd (node.c)

PyObject *nf_py_node_forward(PyObject *module, PyObject *const *given, Py_ssize_t count);
PyObject *nf_py_node_backward(PyObject *module, PyObject *const *given, Py_ssize_t count);

// ---- Recording (record.c)

// Adds `use` to each of the state's recordings.
bool nf_py_note_use(const nf_py_state *state, PyObject *use);

PyObject *nf_py_set_recordings(PyObject *module, PyObject *dicts);
PyObject *nf_py_export_pack(PyObject *module, PyObject *arguments);

// ---- Streams (streams.c)

PyObject *nf_py_current_stream(PyObject *module, PyObject *arguments);
PyObject *nf_py_wait_for_stream(PyObject *module, PyObject *arguments);
PyObject *nf_py_is_stream_capturing(PyObject *module, PyObject *arguments);

// ---- Seeds (seeds.c)

PyObject *nf_py_seed_at(PyObject *module, PyObject *arguments);

// ---- Guards (guard.c)

PyObject *nf_py_assumptions_hold(PyObject *module, PyObject *const *objects, Py_ssize_t count);

// ---- Selection (select.c)

PyObject *nf_py_open_selector(PyObject *module, PyObject *unused);
PyObject *nf_py_select(PyObject *module, PyObject *arguments);

// ----

#endif
