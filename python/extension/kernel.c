// Kernel: one kernel of a spec, described to Python as tuples.
#include "extension.h"

#include <normforge/derive.h>

#include "generator/graph/dtype.h"
#include "generator/graph/specialise.h"
#include "generator/spec/derive.h"
#include "generator/spec/saved.h"
#include "generator/spec/syntax.h"
#include "runtime/compile/attempt.h"
#include "runtime/compile/identity.h"
#include "runtime/jit/jit.h"
#include "runtime/pack/format.h"

static void close_spec(PyObject *capsule) { nf_spec_close(PyCapsule_GetPointer(capsule, NULL)); }

static PyObject *wrap(const nf_py_state *state, nf_kernel *kernel, PyObject *capsule) {
  nf_py_kernel *self = nf_py_new(state->kernel_type);
  if (!self) return NULL;
  self->spec = Py_NewRef(capsule);
  self->kernel = kernel;
  return (PyObject *)self;
}

static PyObject *list_kernels(const nf_py_state *state, nf_spec *spec, PyObject *capsule) {
  PyObject *kernels = PyList_New(0);
  for (int index = 0; kernels && nf_spec_kernel_at(spec, index); index++) {
    PyObject *kernel = wrap(state, nf_spec_kernel_at(spec, index), capsule);
    if (!kernel || PyList_Append(kernels, kernel) != 0) Py_CLEAR(kernels);
    Py_XDECREF(kernel);
  }
  return kernels;
}

PyObject *nf_py_read_spec(PyObject *module, PyObject *arguments) {
  const char *text, *path, *kernel;
  int saved;
  nf_jit_options options = {.warn = nf_py_warn};
  if (!PyArg_ParseTuple(arguments, "yyyzp", &text, &path, &options.packs, &kernel, &saved))
    return NULL;
  nf_py_set_tuning(&options);
  nf_spec *spec = NULL;
  nf_error error;
  nf_py_wait wait;
  nf_py_begin_wait(&wait);
  nf_status status = kernel || saved
                         ? nf_spec_parse_kernel(&spec, text, path, kernel, &options, &error)
                         : nf_spec_parse(&spec, text, path, &options, &error);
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

typedef struct {
  const char *text;
  Py_ssize_t length; // -1 for a whole spec
} declarations;

static void measure_declarations(nf_arena *arena, void *data) {
  declarations *d = data;
  nf_text text = {d->text, strlen(d->text)};
  d->length = nf_calls_kernel(arena, text) ? -1 : (Py_ssize_t)nf_declarations_length(arena, text);
}

PyObject *nf_py_declarations_length(PyObject *module, PyObject *arguments) {
  (void)module;
  declarations d = {0};
  if (!PyArg_ParseTuple(arguments, "y", &d.text)) return NULL;
  nf_arena *arena = nf_arena_new();
  nf_error error;
  nf_status status = nf_attempt(arena, measure_declarations, &d, NF_ERROR_SPEC, &error);
  nf_arena_free(arena);
  if (!nf_py_succeeded(status, &error)) return NULL;
  return d.length < 0 ? Py_NewRef(Py_None) : PyLong_FromSsize_t(d.length);
}

static PyObject *derive(PyObject *object, PyObject *arguments) {
  const nf_py_kernel *self = (nf_py_kernel *)object;
  PyObject *list;
  int first, backward;
  if (!PyArg_ParseTuple(arguments, "O!pp", &PyTuple_Type, &list, &first, &backward)) return NULL;
  nf_tensor_dtype dtypes[NF_MAX_SLOTS];
  nf_layout layout = first ? NF_CHANNELS_FIRST : NF_CHANNELS_LAST;
  nf_kernel_changes changes = {dtypes, (size_t)PyTuple_Size(list), &layout, backward};
  if (changes.dtype_count > NF_MAX_SLOTS) return PyErr_Format(PyExc_ValueError, "too many tensors");
  for (size_t i = 0; i < changes.dtype_count; i++) {
    const char *word;
    if (!PyArg_ParseTuple(PyTuple_GetItem(list, (Py_ssize_t)i), "ss", &dtypes[i].tensor, &word))
      return NULL;
    if (!nf_dtype_named(word, &dtypes[i].dtype))
      return PyErr_Format(PyExc_ValueError, "no dtype is named %s", word);
  }
  nf_kernel *derived;
  nf_error error;
  nf_py_wait wait;
  nf_py_begin_wait(&wait);
  nf_status status = nf_kernel_derive(&derived, self->kernel, &changes, &error);
  nf_py_end_wait(&wait);
  return nf_py_succeeded(status, &error) ? wrap(nf_py_state_of(object), derived, self->spec) : NULL;
}

typedef const char *writer(nf_arena *arena, const nf_definition *kernel);

typedef struct {
  const nf_definition *kernel;
  writer *write;
  const char *text;
} writing;

static void write_text(nf_arena *arena, void *data) {
  writing *w = data;
  w->text = w->write(arena, w->kernel);
}

// Only the text of a step, which is for messages, can be other than ASCII.
static PyObject *text_of(const nf_definition *kernel, writer *write) {
  writing w = {kernel, write, ""};
  nf_arena *arena = nf_arena_new();
  nf_error error;
  nf_status status = nf_attempt(arena, write_text, &w, NF_ERROR_SPEC, &error);
  PyObject *text = nf_py_succeeded(status, &error)
                       ? PyUnicode_DecodeUTF8(w.text, (Py_ssize_t)strlen(w.text), "replace")
                       : NULL;
  nf_arena_free(arena);
  return text;
}

static PyObject *save(PyObject *self, PyObject *unused) {
  (void)unused;
  return text_of(nf_definition_of(((nf_py_kernel *)self)->kernel), nf_save);
}

static PyObject *save_evaluation(PyObject *self, PyObject *unused) {
  (void)unused;
  const nf_definition *traced = nf_definition_of(((nf_py_kernel *)self)->kernel)->traced;
  return traced->evaluation ? text_of(traced->evaluation, nf_save) : Py_NewRef(Py_None);
}

static PyObject *meaning(PyObject *self, PyObject *unused) {
  (void)unused;
  return text_of(nf_definition_of(((nf_py_kernel *)self)->kernel), nf_meaning_of);
}

static PyObject *body(PyObject *self, PyObject *unused) {
  (void)unused;
  const char *text = nf_definition_of(((nf_py_kernel *)self)->kernel)->body;
  return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

// ---- Describing

static PyObject *slot_at(const nf_definition *kernel, int index) {
  const nf_slot *slot = &kernel->signature.slots[index];
  bool stated = nf_is_given(slot) && nf_states_dtype(kernel->traced, index);
  return Py_BuildValue("isisiNfNNIi", index, slot->name, slot->role, nf_dtype_name(slot->dtype),
                       slot->axes, PyBool_FromLong(slot->optional), slot->value,
                       PyBool_FromLong(stated),
                       PyBool_FromLong((kernel->norm_parameters >> index & 1) != 0),
                       nf_packing_of(slot), nf_packing_of(slot) ? slot->span : 0);
}

static PyObject *node_at(const nf_definition *kernel, int index) {
  const nf_node *node = kernel->graph->nodes[index];
  int ids[3] = {0};
  for (int i = 0; i < nf_ops[node->op].arity; i++) ids[i] = node->args[i]->id;
  static const char *const lists[] = {"()", "(i)", "(ii)", "(iii)"};
  return Py_BuildValue("sNidisiiNNsiiN", nf_ops[node->op].name,
                       Py_BuildValue(lists[nf_ops[node->op].arity], ids[0], ids[1], ids[2]),
                       node->axes, node->constant, node->slot, nf_dtype_name(node->dtype),
                       node->over, node->divisor, PyBool_FromLong(node->about_mean),
                       PyBool_FromLong(node->centred), nf_statistic_names[node->statistic],
                       node->counted, node->span, PyBool_FromLong(node->interleaved));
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

static PyObject *stated_layout(PyObject *self, PyObject *unused) {
  (void)unused;
  const nf_definition *traced = nf_definition_of(((nf_py_kernel *)self)->kernel)->traced;
  return Py_BuildValue("z",
                       traced->states_layout ? nf_layout_words[traced->signature.layout] : NULL);
}

static PyObject *limits(PyObject *self, PyObject *unused) {
  (void)unused;
  nf_limits found = nf_limits_of(nf_definition_of(((nf_py_kernel *)self)->kernel));
  return Py_BuildValue("iiI", found.multiple, found.least, found.plural);
}

static PyObject *has_c_files(PyObject *self, PyObject *unused) {
  (void)unused;
  return PyBool_FromLong(nf_definition_of(((nf_py_kernel *)self)->kernel)->c_files != NULL);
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
  s->store_count = computation->store_count;
  for (int i = 0; i < computation->store_count; i++) {
    s->slots[i] = computation->stores[i].slot;
    s->nodes[i] = computation->stores[i].value->id;
  }
  s->reads = nf_slots_read(computation);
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
    {"derive", derive, METH_VARARGS},
    {"save", save, METH_NOARGS},
    {"describe", describe, METH_NOARGS},
    {"stated_layout", stated_layout, METH_NOARGS},
    {"has_c_files", has_c_files, METH_NOARGS},
    {"describe_backward", describe_backward, METH_O},
    {"plan", nf_py_make_plan, METH_VARARGS},
    {"save_evaluation", save_evaluation, METH_NOARGS},
    {"limits", limits, METH_NOARGS},
    {"meaning", meaning, METH_NOARGS},
    {"body", body, METH_NOARGS},
    {"tune", nf_py_tune, METH_VARARGS},
    {0},
};

static PyType_Slot slots[] = {{Py_tp_dealloc, deallocate}, {Py_tp_methods, methods}, {0}};

PyType_Spec nf_py_kernel_spec = {"normforge._core.Kernel", sizeof(nf_py_kernel), 0,
                                 Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
