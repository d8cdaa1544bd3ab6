// Plan: an nf_plan, with where each slot comes from in a call and how each result is allocated.
#include "extension.h"

#include <stdlib.h>

#include "runtime/jit/jit.h"

// A shorter run is over before another thread could do much with the interpreter's lock.
enum { LONG_RUN_ELEMENTS = 1 << 15 };

// Microseconds of work that are worth one of a framework's threads, which the operation before has
// usually left awake.
enum { FRAMEWORK_GRAIN = 4 };

// A CPU's workspace of up to this size comes from malloc, which is quicker than a tensor.
enum { SMALL_WORKSPACE_BYTES = 1 << 16 };

// The slot of the result that is the workspace, which is not returned.
enum { WORKSPACE = -1 };

typedef struct {
  int slot, argument;
} binding;

typedef struct {
  int slot;
  PyObject *allocate; // belongs to `results` below; null if the result is an argument
  int argument;
} result;

typedef struct {
  PyObject_HEAD nf_py_kernel *kernel;
  nf_plan plan;
  nf_device device;
  int device_index;
  bool is_long;
  int binding_count, result_count, returned_count;
  binding bindings[NF_MAX_SLOTS];
  result allocations[NF_MAX_SLOTS + 1];
  PyObject *results;
  PyObject *use;                  // what a recording is told when it runs
  nf_arg constants[NF_MAX_SLOTS]; // what a slot holds unless it is bound
} plan_object;

// ---- Tuning on first call

// A spec is opened once for all hosts, and its callbacks learn here which one is planning.
static _Thread_local nf_py_host *planning_for;

static void on_hosts_threads(void *unused, int count, nf_task *task, void *data) {
  (void)unused;
  planning_for->pool.parallel_for(&planning_for->pool, count, task, data);
}

// A host that cannot say is taken to be capturing, which only puts tuning off.
static bool is_capturing(void *unused, int device_index) {
  (void)unused, (void)device_index;
  PyGILState_STATE lock = PyGILState_Ensure();
  bool capturing = true;
  if (!PyErr_Occurred()) {
    PyObject *answer = PyObject_CallNoArgs(planning_for->capturing);
    capturing = answer != Py_False;
    if (!answer && PyErr_ExceptionMatches(PyExc_Exception)) PyErr_Clear();
    Py_XDECREF(answer);
  }
  PyGILState_Release(lock);
  return capturing;
}

void nf_py_set_tuning(nf_jit_options *options) {
  options->parallel_for = on_hosts_threads;
  options->is_capturing = is_capturing;
}

// ---- Making

static bool read_uses(PyObject *list, nf_problem *problem, nf_tensor_use *uses,
                      nf_strides *strides) {
  Py_ssize_t count = PyTuple_Size(list);
  if (count > NF_MAX_SLOTS) return PyErr_SetString(PyExc_ValueError, "too many tensors"), false;
  for (Py_ssize_t i = 0; i < count; i++) {
    long long sample = 0, position = 0, channel = 0;
    PyObject *item = PyTuple_GetItem(list, i);
    uses[i] = (nf_tensor_use){0};
    if (!PyArg_ParseTuple(item, "sI|LLL", &uses[i].name, &uses[i].flags, &sample, &position,
                          &channel))
      return false;
    strides[i] = (nf_strides){sample, position, channel};
    if (PyTuple_Size(item) > 2) uses[i].strides = &strides[i];
  }
  problem->tensors = uses;
  problem->tensor_count = (size_t)count;
  return true;
}

bool nf_py_read_problem(const nf_py_state *state, PyObject *arguments, nf_py_problem *read) {
  nf_problem *problem = &read->problem;
  *problem = (nf_problem){0};
  int direction, device;
  long long samples, positions, channels;
  PyObject *host, *list;
  if (!PyArg_ParseTuple(arguments, "O!p(LLL)i(ii)O!", state->host_type, &host, &direction, &samples,
                        &positions, &channels, &problem->threads, &device, &problem->device_index,
                        &PyTuple_Type, &list))
    return false;
  read->host = (nf_py_host *)host;
  problem->grain = read->host->pool.entry ? FRAMEWORK_GRAIN : 0;
  problem->direction = (nf_direction)direction;
  problem->device = (nf_device)device;
  problem->samples = samples, problem->positions = positions, problem->channels = channels;
  return read_uses(list, problem, read->uses, read->strides);
}

PyObject *nf_py_tune(PyObject *kernel, PyObject *arguments) {
  nf_tune_options options = {0};
  nf_py_problem read;
  PyObject *problem;
  if (!PyArg_ParseTuple(arguments, "O!d", &PyTuple_Type, &problem, &options.seconds) ||
      !nf_py_read_problem(nf_py_state_of(kernel), problem, &read))
    return NULL;
  nf_tune_result found;
  nf_error error;
  nf_py_wait wait;
  nf_py_begin_wait(&wait);
  nf_py_host *outer = planning_for;
  planning_for = read.host;
  nf_status status =
      nf_tune(((nf_py_kernel *)kernel)->kernel, &read.problem, &options, &found, &error);
  planning_for = outer;
  nf_py_end_wait(&wait);
  return nf_py_succeeded(status, &error) ? PyBool_FromLong(found.recorded) : NULL;
}

PyObject *nf_py_make_plan(PyObject *kernel, PyObject *arguments) {
  nf_py_state *state = nf_py_state_of(kernel);
  nf_py_problem read;
  if (!nf_py_read_problem(state, arguments, &read)) return NULL;
  const nf_problem problem = read.problem;
  plan_object *self = nf_py_new(state->plan_type);
  if (!self) return NULL;
  self->kernel = (nf_py_kernel *)Py_NewRef(kernel);
  self->device = problem.device;
  self->device_index = problem.device_index;
  self->is_long = (double)problem.samples * (double)problem.positions * (double)problem.channels >=
                  LONG_RUN_ELEMENTS;
  nf_error error;
  nf_py_wait wait;
  nf_py_begin_wait(&wait);
  nf_py_host *outer = planning_for; // a signal handler may plan in the middle of another plan
  planning_for = read.host;
  nf_status status = nf_plan_init(&self->plan, self->kernel->kernel, &problem, &error);
  int64_t compiles = nf_spec_take_compiles(PyCapsule_GetPointer(self->kernel->spec, NULL));
  planning_for = outer;
  nf_py_end_wait(&wait);
  state->compiles += compiles;
  if (nf_py_succeeded(status, &error)) return (PyObject *)self;
  Py_DECREF((PyObject *)self);
  return NULL;
}

static PyObject *needs(PyObject *object, PyObject *unused) {
  (void)unused;
  const plan_object *self = (plan_object *)object;
  unsigned long long reads = 0;
  for (int slot = 0; slot < NF_MAX_SLOTS; slot++)
    reads |= (unsigned long long)nf_plan_reads(&self->plan, slot) << slot;
  return Py_BuildValue("Kn", reads, (Py_ssize_t)nf_plan_workspace_bytes(&self->plan));
}

static bool check_index(int index, int low, int count) {
  if (index < low || index >= count) PyErr_SetString(PyExc_IndexError, "no such slot or argument");
  return index >= low && index < count;
}

static bool read_result(PyObject *pair, int slots, result *each) {
  if (!PyArg_ParseTuple(pair, "iO", &each->slot, &each->allocate) ||
      !check_index(each->slot, WORKSPACE, slots))
    return false;
  if (!PyLong_Check(each->allocate)) return true;
  each->allocate = NULL;
  return PyArg_ParseTuple(pair, "ii", &each->slot, &each->argument) &&
         check_index(each->slot, 0, slots);
}

static bool read_constants(plan_object *self, PyObject *constants, int slots) {
  nf_kernel_defaults(self->kernel->kernel, self->constants);
  for (Py_ssize_t i = 0; i < PyTuple_Size(constants); i++) {
    int slot;
    unsigned long long value;
    if (!PyArg_ParseTuple(PyTuple_GetItem(constants, i), "iK", &slot, &value) ||
        !check_index(slot, 0, slots))
      return false;
    self->constants[slot].u64 = value;
  }
  return true;
}

static PyObject *bind(PyObject *object, PyObject *arguments) {
  plan_object *self = (plan_object *)object;
  PyObject *bindings, *results, *constants, *use;
  if (!PyArg_ParseTuple(arguments, "O!O!O!O", &PyTuple_Type, &bindings, &PyTuple_Type, &results,
                        &PyTuple_Type, &constants, &use))
    return NULL;
  int slots = nf_kernel_signature(self->kernel->kernel)->slot_count;
  if (self->results || PyTuple_Size(bindings) > slots || PyTuple_Size(results) > slots + 1)
    return PyErr_Format(PyExc_ValueError, "a plan is bound once, and each slot once");
  self->results = Py_NewRef(results);
  self->use = Py_NewRef(use);
  for (; self->binding_count < PyTuple_Size(bindings); self->binding_count++) {
    binding *each = &self->bindings[self->binding_count];
    if (!PyArg_ParseTuple(PyTuple_GetItem(bindings, self->binding_count), "ii", &each->slot,
                          &each->argument) ||
        !check_index(each->slot, 0, slots) || !check_index(each->argument, 0, NF_PY_MAX_ARGUMENTS))
      return NULL;
  }
  for (; self->result_count < PyTuple_Size(results); self->result_count++) {
    result *each = &self->allocations[self->result_count];
    if (!read_result(PyTuple_GetItem(results, self->result_count), slots, each)) return NULL;
    self->returned_count += each->slot != WORKSPACE;
  }
  return read_constants(self, constants, slots) ? Py_NewRef(Py_None) : NULL;
}

// ---- Running

typedef struct {
  nf_arg args[NF_MAX_SLOTS];
  nf_execution execution;
  PyObject *held[2 * NF_MAX_SLOTS + 2]; // until the run has ended
  int held_count;
} launch;

// A counter comes as 8 bytes, as a tensor that holds it, or as None for 0.
static bool bind_arguments(const plan_object *self, const nf_py_arguments *given, launch *l) {
  const nf_signature *signature = nf_kernel_signature(self->kernel->kernel);
  const nf_slot *slots = signature->slots;
  memcpy(l->args, self->constants, (size_t)signature->slot_count * sizeof *l->args);
  for (const binding *each = self->bindings; each < self->bindings + self->binding_count; each++) {
    if (!check_index(each->argument, 0, (int)given->count)) return false;
    PyObject *object = given->objects[each->argument];
    nf_arg *arg = &l->args[each->slot];
    if (slots[each->slot].role == NF_SCALAR && slots[each->slot].dtype == NF_F32) {
      arg->f32 = (float)PyFloat_AsDouble(object);
      if (arg->f32 == -1 && PyErr_Occurred()) return false;
    } else if (PyBytes_CheckExact(object) && PyBytes_Size(object) == sizeof arg->u64) {
      memcpy(&arg->u64, PyBytes_AsString(object), sizeof arg->u64);
    } else {
      arg->in = given->data[each->argument];
      if (arg->in && given->gpus[each->argument] != self->device_index) l->execution.flags = 0;
    }
  }
  return true;
}

static bool allocate_results(const plan_object *self, const nf_py_host *host,
                             const nf_py_arguments *given, PyObject *returned, launch *l) {
  int count = 0;
  for (const result *each = self->allocations; each < self->allocations + self->result_count;
       each++) {
    if (!each->allocate) {
      if (!check_index(each->argument, 0, (int)given->count)) return false;
      PyTuple_SetItem(returned, count++, Py_NewRef(given->objects[each->argument]));
      continue;
    }
    if (each->slot == WORKSPACE && l->execution.workspace) continue;
    PyObject *tensor = PyObject_CallNoArgs(each->allocate);
    if (!tensor) return false;
    if (each->slot == WORKSPACE)
      l->held[l->held_count++] = tensor;
    else
      PyTuple_SetItem(returned, count++, tensor);
    nf_dl_tensor view;
    if (!nf_py_view(host, tensor, &view, &l->held[l->held_count++])) return false;
    *(each->slot == WORKSPACE ? &l->execution.workspace : &l->args[each->slot].out) =
        nf_dl_data(&view);
    if (nf_py_gpu_of(&view) != self->device_index) l->execution.flags = 0;
  }
  return true;
}

static bool run(plan_object *self, launch *l) {
  nf_error error;
  PyThreadState *thread = self->is_long ? PyEval_SaveThread() : NULL;
  nf_status status = nf_run(&self->plan, l->args, &l->execution, &error);
  if (thread) PyEval_RestoreThread(thread);
  if (status) return nf_py_succeeded(status, &error);
  nf_py_state *state = nf_py_state_of(self);
  state->launches++;
  return !state->recordings || !self->use || nf_py_note_use(state, self->use);
}

PyObject *nf_py_run_plan(PyObject *plan, nf_py_host *host, const nf_py_arguments *arguments) {
  plan_object *self = (plan_object *)plan;
  launch l;
  l.held_count = 0;
  // The flag is withdrawn if any tensor says that it is elsewhere.
  l.execution = (nf_execution){.workspace_bytes = nf_plan_workspace_bytes(&self->plan),
                               .parallel_for = host->pool.parallel_for,
                               .pool = &host->pool,
                               .flags = NF_POINTERS_ON_DEVICE};
  size_t bytes = l.execution.workspace_bytes;
  void *room =
      self->device == NF_CPU && bytes && bytes <= SMALL_WORKSPACE_BYTES ? malloc(bytes) : NULL;
  l.execution.workspace = room;
  PyObject *returned = PyTuple_New(self->returned_count);
  bool done =
      returned && bind_arguments(self, arguments, &l) &&
      allocate_results(self, host, arguments, returned, &l) &&
      (self->device == NF_CPU || nf_py_stream(host, self->device_index, &l.execution.stream)) &&
      run(self, &l);
  while (l.held_count) Py_XDECREF(l.held[--l.held_count]);
  free(room);
  if (!done) Py_CLEAR(returned);
  return returned;
}

// ----

static void deallocate(PyObject *self) {
  Py_XDECREF((PyObject *)((plan_object *)self)->kernel);
  Py_XDECREF(((plan_object *)self)->results);
  Py_XDECREF(((plan_object *)self)->use);
  nf_py_free(self);
}

static PyMethodDef methods[] = {{"needs", needs, METH_NOARGS}, {"bind", bind, METH_VARARGS}, {0}};

static PyType_Slot slots[] = {{Py_tp_dealloc, deallocate}, {Py_tp_methods, methods}, {0}};

PyType_Spec nf_py_plan_spec = {"normforge._core.Plan", sizeof(plan_object), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
