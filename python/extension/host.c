// Host: an array library's way of showing its tensors, its threads and its stream. _core.pyi
// describes the arguments.
#include "extension.h"

const nf_dl_exchange *nf_py_exchange_of(PyObject *capsule) {
  static const char name[] = "dlpack_exchange_api";
  if (!PyCapsule_IsValid(capsule, name)) return NULL;
  const nf_dl_exchange *exchange = PyCapsule_GetPointer(capsule, name);
  return exchange->major == NF_DL_MAJOR ? exchange : NULL;
}

static nf_py_question question_of(PyObject *callable) {
  if (!PyCFunction_Check(callable) || PyCFunction_GetFlags(callable) != METH_NOARGS)
    return (nf_py_question){callable};
  return (nf_py_question){callable, PyCFunction_GetSelf(callable),
                          PyCFunction_GetFunction(callable)};
}

// The same for a method of both plain types. Binding one needs an instance, so its code is found
// in the table of the class that defines it.
static nf_py_question method_of(const nf_py_host *host, PyObject *callable) {
  nf_py_question found = {callable};
  if (Py_TYPE(callable) != &PyMethodDescr_Type || !host->base_type) return found;
  PyTypeObject *owner = (PyTypeObject *)PyObject_GetAttrString(callable, "__objclass__");
  PyObject *name = owner ? PyObject_GetAttrString(callable, "__name__") : NULL;
  if (name && PyType_IsSubtype(host->base_type, owner) && PyType_IsSubtype(host->other_type, owner))
    for (const PyMethodDef *each = PyType_GetSlot(owner, Py_tp_methods); each && each->ml_name;
         each++)
      if (each->ml_flags == METH_NOARGS && !PyUnicode_CompareWithASCIIString(name, each->ml_name))
        found.function = each->ml_meth;
  Py_XDECREF((PyObject *)owner);
  Py_XDECREF(name);
  PyErr_Clear();
  return found;
}

static void prepare_questions(nf_py_host *self) {
  self->is_lazy = method_of(self, self->lazy);
  self->is_tracking = question_of(self->tracking);
  self->is_casting = question_of(self->casting);
  for (Py_ssize_t i = 0; i + 1 < PyTuple_Size(self->conditions); i += 2) {
    self->asked[self->condition_count] = question_of(PyTuple_GetItem(self->conditions, i));
    self->answers[self->condition_count++] = PyTuple_GetItem(self->conditions, i + 1);
  }
}

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
  static char *names[] = {"export",      "states",     "stream", "exchange", "library",
                          "plain_types", "conditions", "lazy",   "tracks",   "tracking",
                          "capturing",   "casting",    NULL};
  nf_py_host given;
  PyObject *exchange;
  const char *library;
  if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "OO!OOyO!O!OOOOO", names, &given.export,
                                   &PyTuple_Type, &given.states, &given.stream, &exchange, &library,
                                   &PyTuple_Type, &given.plain_types, &PyTuple_Type,
                                   &given.conditions, &given.lazy, &given.tracks, &given.tracking,
                                   &given.capturing, &given.casting))
    return NULL;
  if (PyTuple_Size(given.conditions) / 2 > NF_PY_MAX_CONDITIONS)
    return PyErr_Format(PyExc_ValueError, "too many conditions");
  nf_py_host *self = nf_py_new((PyObject *)type);
  if (!self) return NULL;
  self->exchange = nf_py_exchange_of(exchange);
  if (self->exchange && !self->exchange->view_of_object) self->exchange = NULL;
  self->export = Py_NewRef(given.export);
  self->states = Py_NewRef(given.states);
  self->stream = Py_NewRef(given.stream);
  self->capturing = Py_NewRef(given.capturing);
  self->plain_types = Py_NewRef(given.plain_types);
  self->conditions = Py_NewRef(given.conditions);
  self->lazy = Py_NewRef(given.lazy);
  self->tracks = Py_NewRef(given.tracks);
  self->tracking = Py_NewRef(given.tracking);
  self->casting = Py_NewRef(given.casting);
  Py_ssize_t types = PyTuple_Size(self->plain_types);
  self->base_type = types ? (PyTypeObject *)PyTuple_GetItem(self->plain_types, 0) : NULL;
  self->other_type = types ? (PyTypeObject *)PyTuple_GetItem(self->plain_types, types - 1) : NULL;
  self->floats_type = (PyTypeObject *)nf_py_state_of(self)->floats_type;
  prepare_questions(self);
  nf_py_pool_init(&self->pool, *library ? library : NULL);
  return (PyObject *)self;
}

static void deallocate(PyObject *object) {
  const nf_py_host *self = (nf_py_host *)object;
  PyObject *const held[] = {self->export,     self->states, self->stream, self->plain_types,
                            self->conditions, self->lazy,   self->tracks, self->tracking,
                            self->capturing,  self->casting};
  for (size_t i = 0; i < sizeof held / sizeof(PyObject *); i++) Py_XDECREF(held[i]);
  nf_py_free(object);
}

// ---- Tensors and streams

// The capsule is never renamed as used, so it frees what it holds when it is dropped.
static bool open_capsule(PyObject *capsule, nf_dl_tensor *view) {
  if (PyCapsule_IsValid(capsule, "dltensor")) {
    *view = *(nf_dl_tensor *)PyCapsule_GetPointer(capsule, "dltensor");
    return true;
  }
  const nf_dl_versioned *versioned = PyCapsule_GetPointer(capsule, "dltensor_versioned");
  if (versioned && versioned->major == NF_DL_MAJOR) {
    *view = versioned->tensor;
    return true;
  }
  PyErr_SetString(PyExc_TypeError, "__dlpack__ did not return a capsule of DLPack 1 or earlier");
  return false;
}

bool nf_py_view(const nf_py_host *host, PyObject *tensor, nf_dl_tensor *view, PyObject **owner) {
  *owner = NULL;
  if (Py_TYPE(tensor) == host->floats_type) return nf_py_view_floats(tensor, view), true;
  // The exchange API takes the object's type on trust.
  if (host->exchange && host->base_type && PyObject_TypeCheck(tensor, host->base_type))
    return host->exchange->view_of_object(tensor, view) == 0;
  *owner = PyObject_CallFunctionObjArgs(host->export, tensor, NULL);
  return *owner && open_capsule(*owner, view);
}

bool nf_py_is_read_only(PyObject *owner) {
  if (!owner || !PyCapsule_IsValid(owner, "dltensor_versioned")) return false;
  const nf_dl_versioned *versioned = PyCapsule_GetPointer(owner, "dltensor_versioned");
  return versioned->flags & NF_DL_READ_ONLY;
}

bool nf_py_stream(const nf_py_host *host, int device_index, void **stream) {
  if (host->exchange) return host->exchange->current_stream(NF_DL_CUDA, device_index, stream) == 0;
  PyObject *handle = PyObject_CallFunction(host->stream, "i", device_index);
  *stream = handle ? PyLong_AsVoidPtr(handle) : NULL;
  Py_XDECREF(handle);
  return !PyErr_Occurred();
}

// ---- Plain calls

// Takes the reference.
static int is(PyObject *answer, const PyObject *wanted) {
  if (!answer) return -1;
  int same = answer == wanted;
  Py_DECREF(answer);
  return same;
}

static PyObject *ask(const nf_py_question *question) {
  return question->function ? question->function(question->object, NULL)
                            : PyObject_CallNoArgs(question->callable);
}

int nf_py_is_plain_call(const nf_py_host *host) {
  int plain = 1;
  for (int i = 0; plain == 1 && i < host->condition_count; i++)
    plain = is(ask(&host->asked[i]), host->answers[i]);
  return plain;
}

int nf_py_is_plain_tensor(const nf_py_host *host, PyObject *tensor) {
  if (Py_TYPE(tensor) != host->base_type && Py_TYPE(tensor) != host->other_type)
    return Py_TYPE(tensor) == host->floats_type;
  PyCFunction function = host->is_lazy.function;
  return is(function ? function(tensor, NULL)
                     : PyObject_CallFunctionObjArgs(host->lazy, tensor, NULL),
            Py_False);
}

int nf_py_is_casting(const nf_py_host *host) { return is(ask(&host->is_casting), Py_True); }
int nf_py_is_tracking(const nf_py_host *host) { return is(ask(&host->is_tracking), Py_True); }

int nf_py_is_tracked(const nf_py_host *host, PyObject *tensor) {
  return is(PyObject_GetAttr(tensor, host->tracks), Py_True);
}

static PyType_Slot slots[] = {{Py_tp_new, create}, {Py_tp_dealloc, deallocate}, {0}};

PyType_Spec nf_py_host_spec = {"normforge._core.Host", sizeof(nf_py_host), 0, Py_TPFLAGS_DEFAULT,
                               slots};
