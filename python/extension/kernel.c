// Kernel: one kernel of a spec, described to Python as tuples.
#include "extension.h"
#include "generator/dtype.h"
#include "generator/ops.h"
#include "runtime/jit/attempt.h"
#include "runtime/jit/jit.h"

static void close_spec(PyObject *capsule) { nf_spec_close(PyCapsule_GetPointer(capsule, NULL)); }

static PyObject *list_kernels(const nf_py_state *state, nf_spec *spec, PyObject *capsule) {
  PyObject *kernels = PyList_New(0);
  for (int index = 0; kernels && nf_spec_kernel_at(spec, index); index++) {
    nf_py_kernel *kernel = nf_py_new(state->kernel_type);
    if (kernel) {
      kernel->spec = Py_NewRef(capsule);
      kernel->kernel = nf_spec_kernel_at(spec, index);
    }
    if (!kernel || PyList_Append(kernels, (PyObject *)kernel) != 0) Py_CLEAR(kernels);
    Py_XDECREF((PyObject *)kernel);
  }
  return kernels;
}

PyObject *nf_py_read_spec(PyObject *module, PyObject *arguments) {
  const char *text, *path;
  nf_jit_options options = {.warn = nf_py_warn};
  if (!PyArg_ParseTuple(arguments, "yyy", &text, &path, &options.packs)) return NULL;
  nf_py_set_tuning(&options);
  nf_spec *spec = NULL;
  nf_error error;
  nf_py_wait wait;
  nf_py_begin_wait(&wait);
  nf_status status = nf_spec_parse(&spec, text, path, &options, &error);
  nf_py_end_wait(&wait);
  PyObject *capsule =
      nf_py_succeeded(status, &error) ? PyCapsule_New(spec, NULL, close_spec) : NULL;
  if (!capsule) {
    nf_spec_close(spec);
    return NULL;
  }
  PyObject *kernels = list_kernels(PyModule_GetState(module), spec, capsule);
  Py_DECREF(capsule);
  return kernels;
}

// ---- Describing

static PyObject *slot_at(const nf_definition *kernel, int index) {
  const nf_slot *slot = &kernel->signature.slots[index];
  return Py_BuildValue("isisiNf", index, slot->name, slot->role, nf_dtype_name(slot->dtype),
                       slot->axes, PyBool_FromLong(slot->optional), slot->value);
}

static PyObject *node_at(const nf_definition *kernel, int index) {
  const nf_node *node = kernel->graph->nodes[index];
  int ids[3] = {0};
  for (int i = 0; i < nf_ops[node->op].arity; i++) ids[i] = node->args[i]->id;
  static const char *const lists[] = {"()", "(i)", "(ii)", "(iii)"};
  return Py_BuildValue("sNidisiiNN", nf_ops[node->op].name,
                       Py_BuildValue(lists[nf_ops[node->op].arity], ids[0], ids[1], ids[2]),
                       node->axes, node->constant, node->slot, nf_dtype_name(node->dtype),
                       node->over, node->divisor, PyBool_FromLong(node->about_mean),
                       PyBool_FromLong(node->centred));
}

static PyObject *store_at(const nf_definition *kernel, int index) {
  return Py_BuildValue("ii", kernel->stores[index].slot, kernel->stores[index].value->id);
}

static PyObject *list_of(const nf_definition *kernel, int count,
                         PyObject *(*item_at)(const nf_definition *kernel, int index)) {
  PyObject *list = PyList_New(count);
  for (int index = 0; list && index < count; index++) {
    PyObject *item = item_at(kernel, index);
    if (!item || PyList_SetItem(list, index, item) != 0) Py_CLEAR(list);
  }
  return list;
}

static PyObject *describe(PyObject *self, PyObject *unused) {
  (void)unused;
  const nf_definition *kernel = nf_definition_of(((nf_py_kernel *)self)->kernel);
  const nf_signature *signature = &kernel->signature;
  return Py_BuildValue("ssLLNNN", signature->name, kernel->steps, (long long)signature->channels,
                       (long long)signature->groups,
                       list_of(kernel, signature->slot_count, slot_at),
                       list_of(kernel, kernel->graph->count, node_at),
                       list_of(kernel, kernel->store_count, store_at));
}

// ---- What backward reads and writes, without compiling it

typedef struct {
  const nf_definition *kernel;
  uint64_t absent, reads;
  int store_count;
  int slots[NF_MAX_SLOTS], nodes[NF_MAX_SLOTS]; // of each store
} survey;

static void survey_backward(nf_arena *arena, void *data) {
  survey *s = data;
  const nf_computation *computation =
      nf_specialise(arena, s->kernel, (nf_variant){NF_BACKWARD, .absent = s->absent});
  const nf_graph *graph = computation->graph;
  const bool *live = nf_live_nodes(computation);
  s->store_count = computation->store_count;
  for (int i = 0; i < computation->store_count; i++) {
    s->slots[i] = computation->stores[i].slot;
    s->nodes[i] = computation->stores[i].value->id;
  }
  for (int id = 0; id < graph->count; id++)
    if (live[id] && graph->nodes[id]->op == NF_LOAD)
      s->reads |= UINT64_C(1) << graph->nodes[id]->slot;
}

static PyObject *describe_survey(const survey *s) {
  PyObject *stores = PyList_New(s->store_count);
  for (int i = 0; stores && i < s->store_count; i++) {
    PyObject *store = Py_BuildValue("ii", s->slots[i], s->nodes[i]);
    if (!store || PyList_SetItem(stores, i, store) != 0) Py_CLEAR(stores);
  }
  return stores ? Py_BuildValue("KN", (unsigned long long)s->reads, stores) : NULL;
}

static PyObject *describe_backward(PyObject *self, PyObject *absent) {
  survey s = {nf_definition_of(((nf_py_kernel *)self)->kernel), PyLong_AsUnsignedLongLong(absent)};
  if (PyErr_Occurred()) return NULL;
  nf_arena *arena = nf_arena_new();
  if (!arena) return PyErr_NoMemory();
  nf_error error;
  nf_status status = nf_attempt(arena, survey_backward, &s, NF_ERROR_SPEC, &error);
  nf_arena_free(arena);
  return nf_py_succeeded(status, &error) ? describe_survey(&s) : NULL;
}

// ----

static void deallocate(PyObject *self) {
  Py_XDECREF(((nf_py_kernel *)self)->spec);
  nf_py_free(self);
}

static PyMethodDef methods[] = {
    {"describe", describe, METH_NOARGS},
    {"describe_backward", describe_backward, METH_O},
    {"plan", nf_py_make_plan, METH_VARARGS},
    {0},
};

static PyType_Slot slots[] = {{Py_tp_dealloc, deallocate}, {Py_tp_methods, methods}, {0}};

PyType_Spec nf_py_kernel_spec = {"normforge._core.Kernel", sizeof(nf_py_kernel), 0,
                                 Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
