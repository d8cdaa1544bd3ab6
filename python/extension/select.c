// Selection. Planning one is a few sums, so each call plans afresh.
#include "extension.h"
#include "runtime/select/selector.h"

static const char capsule_name[] = "normforge.selector";

static void close_selector(PyObject *capsule) {
  nf_selector_close(PyCapsule_GetPointer(capsule, capsule_name));
}

PyObject *nf_py_open_selector(PyObject *module, PyObject *unused) {
  (void)module, (void)unused;
  nf_selector *selector = NULL;
  nf_error error;
  nf_status status = nf_selector_open(&selector, &(nf_jit_options){.warn = nf_py_warn}, &error);
  PyObject *capsule = nf_py_succeeded(status, &error)
                          ? PyCapsule_New(selector, capsule_name, close_selector)
                          : NULL;
  if (!capsule) nf_selector_close(selector);
  return capsule;
}

enum { X, VALUES, INDICES, WORKSPACE, TENSORS };

typedef struct {
  nf_py_state *state;
  nf_py_host *host;
  nf_select_problem problem;
  nf_select_plan plan;
  PyObject *tensors[TENSORS], *owners[TENSORS];
  int64_t *ranks;
} selection;

static bool read_ranks(selection *s, PyObject *ranks) {
  Py_ssize_t count = PyTuple_Size(ranks);
  if (count > INT_MAX) return PyErr_SetString(PyExc_ValueError, "too many ranks"), false;
  s->problem.rank_count = (int)count;
  s->ranks = PyMem_Calloc((size_t)count, sizeof *s->ranks);
  if (!s->ranks) return PyErr_NoMemory(), false;
  for (Py_ssize_t k = 0; k < count && !PyErr_Occurred(); k++)
    s->ranks[k] = PyLong_AsLongLong(PyTuple_GetItem(ranks, k));
  return !PyErr_Occurred();
}

static bool plan(selection *s, PyObject *capsule) {
  nf_selector *selector = PyCapsule_GetPointer(capsule, capsule_name);
  if (!selector) return false;
  nf_error error;
  nf_py_wait wait;
  nf_py_begin_wait(&wait);
  nf_status status = nf_select_plan_init(&s->plan, selector, &s->problem, &error);
  int64_t compiles = nf_selector_take_compiles(selector);
  nf_py_end_wait(&wait);
  s->state->compiles += compiles;
  return nf_py_succeeded(status, &error);
}

static bool run(selection *s, PyObject *allocate) {
  size_t bytes = nf_select_plan_workspace_bytes(&s->plan);
  s->tensors[WORKSPACE] = PyObject_CallFunction(allocate, "n", (Py_ssize_t)bytes);
  if (!s->tensors[WORKSPACE]) return false;
  void *data[TENSORS] = {0};
  uint64_t flags = NF_POINTERS_ON_DEVICE;
  for (int i = 0; i < TENSORS; i++) {
    if (s->tensors[i] == Py_None) continue;
    nf_dl_tensor view;
    if (!nf_py_view(s->host, s->tensors[i], &view, &s->owners[i])) return false;
    data[i] = nf_dl_data(&view);
    if (nf_py_gpu_of(&view) != s->problem.device_index) flags = 0;
  }
  nf_execution execution = {data[WORKSPACE], bytes, s->host->pool.parallel_for, &s->host->pool,
                            .flags = flags};
  if (s->problem.device == NF_CUDA &&
      !nf_py_stream(s->host, s->problem.device_index, &execution.stream))
    return false;
  nf_error error;
  PyThreadState *thread = PyEval_SaveThread();
  nf_status status =
      nf_select(&s->plan, data[X], s->ranks, data[VALUES], data[INDICES], &execution, &error);
  PyEval_RestoreThread(thread);
  s->state->launches += !status;
  return nf_py_succeeded(status, &error);
}

PyObject *nf_py_select(PyObject *module, PyObject *arguments) {
  selection s = {PyModule_GetState(module)};
  PyObject *selector, *ranks, *allocate;
  int dtype, device;
  long long shape[3], steps[3];
  if (!PyArg_ParseTuple(arguments, "OO!i(LLL)(LLL)i(ii)O!(OOO)O", &selector, s.state->host_type,
                        &s.host, &dtype, &shape[0], &shape[1], &shape[2], &steps[0], &steps[1],
                        &steps[2], &s.problem.threads, &device, &s.problem.device_index,
                        &PyTuple_Type, &ranks, &s.tensors[X], &s.tensors[VALUES],
                        &s.tensors[INDICES], &allocate))
    return NULL;
  nf_select_strides strides = {steps[0], steps[1], steps[2]};
  s.problem.dtype = (nf_dtype)dtype, s.problem.device = (nf_device)device;
  s.problem.outer = shape[0], s.problem.length = shape[1], s.problem.inner = shape[2];
  s.problem.strides = &strides;
  bool done = read_ranks(&s, ranks) && plan(&s, selector) && run(&s, allocate);
  for (int i = 0; i < TENSORS; i++) Py_XDECREF(s.owners[i]);
  Py_XDECREF(s.tensors[WORKSPACE]);
  PyMem_Free(s.ranks);
  return done ? Py_NewRef(Py_None) : NULL;
}
