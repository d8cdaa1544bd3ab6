// Launcher: remembers what a planner made of each combination of arguments, and runs it.
//
// The key holds the thread count, each tensor's dtype, device, shape and strides, and each None,
// integer and tuple of integers. Of a float or bytes it holds only the kind.
#include "extension.h"

enum { KEY_WORDS = 1024, MAX_REMEMBERED = 512 };

typedef enum { NOTHING, VALUE, INTEGER, INTEGERS, TENSOR } kind;

typedef struct {
  PyObject_HEAD nf_py_host *host;
  PyObject *planner;
  PyObject *remembered;              // a dict by key
  PyObject *last_key, *last_outcome; // which saves hashing
} launcher;

typedef struct {
  nf_py_arguments arguments;
  PyObject *owners[NF_PY_MAX_ARGUMENTS];
  int owner_count;
  int starts[NF_PY_MAX_ARGUMENTS]; // of each argument in the key
  int64_t key[KEY_WORDS];
  int size;
} call;

// ---- The key

static bool has_room(const call *c, Py_ssize_t words) {
  if (c->size + words <= KEY_WORDS) return true;
  PyErr_SetString(PyExc_ValueError, "the tensors have too many dimensions");
  return false;
}

static bool add_integer(call *c, PyObject *integer) {
  int64_t value = c->key[c->size++] = PyLong_AsLongLong(integer);
  return value != -1 || !PyErr_Occurred();
}

static bool add_integers(call *c, PyObject *tuple) {
  Py_ssize_t count = PyTuple_Size(tuple);
  bool added = has_room(c, count + 1);
  if (added) c->key[c->size++] = count;
  for (Py_ssize_t i = 0; added && i < count; i++) added = add_integer(c, PyTuple_GetItem(tuple, i));
  return added;
}

static bool add_tensor(call *c, const nf_py_host *host, Py_ssize_t index) {
  nf_dl_tensor view;
  if (!nf_py_view(host, c->arguments.objects[index], &view, &c->owners[c->owner_count++]) ||
      !has_room(c, 4 + 2 * (Py_ssize_t)(uint32_t)view.rank))
    return false;
  c->arguments.data[index] = nf_py_data_of(&view);
  int64_t *words = c->key + c->size, *shape = words + 4, *strides = shape + view.rank;
  words[0] = view.lanes << 16 | view.code << 8 | view.bits;
  words[1] = view.device_type;
  words[2] = view.device_index;
  words[3] = view.rank;
  uint64_t dense = 1;
  for (int dim = view.rank - 1; dim >= 0; dim--) {
    shape[dim] = view.shape[dim];
    strides[dim] = view.strides ? view.strides[dim] : (int64_t)dense;
    dense *= (uint64_t)view.shape[dim];
  }
  c->size += 4 + 2 * view.rank;
  return true;
}

static kind kind_of(PyObject *object) {
  if (object == Py_None) return NOTHING;
  if (PyFloat_CheckExact(object) || PyBytes_CheckExact(object)) return VALUE;
  unsigned long flags = PyType_GetFlags(Py_TYPE(object));
  return flags & Py_TPFLAGS_LONG_SUBCLASS    ? INTEGER
         : flags & Py_TPFLAGS_TUPLE_SUBCLASS ? INTEGERS
                                             : TENSOR;
}

// 1, 0 if a tensor is not plain and had to be, or -1.
static int make_key(call *c, const nf_py_host *host, bool only_plain) {
  PyObject *threads = PyObject_CallNoArgs(host->threads);
  bool added = threads && add_integer(c, threads);
  Py_XDECREF(threads);
  for (Py_ssize_t index = 0; added && index < c->arguments.count; index++) {
    PyObject *object = c->arguments.objects[index];
    kind what = kind_of(object);
    int plain = only_plain && what == TENSOR ? nf_py_is_plain_tensor(host, object) : 1;
    if (plain != 1) return plain;
    if (!has_room(c, 2)) return -1;
    c->arguments.data[index] = NULL;
    c->starts[index] = c->size;
    c->key[c->size++] = what;
    added = what == TENSOR     ? add_tensor(c, host, index)
            : what == INTEGERS ? add_integers(c, object)
                               : what != INTEGER || add_integer(c, object);
  }
  return added ? 1 : -1;
}

// ---- Planning

static PyObject *tuple_of(const int64_t *words, int64_t count) {
  PyObject *tuple = PyTuple_New(count);
  for (int64_t i = 0; tuple && i < count; i++) {
    PyObject *integer = PyLong_FromLongLong(words[i]);
    if (!integer || PyTuple_SetItem(tuple, i, integer) != 0) Py_CLEAR(tuple);
  }
  return tuple;
}

static PyObject *describe(const int64_t *words) {
  if (*words++ != TENSOR) Py_RETURN_NONE;
  int dtype = (int)words[0];
  return Py_BuildValue("(iii)(ii)NN", dtype >> 8 & 0xff, dtype & 0xff, dtype >> 16, (int)words[1],
                       (int)words[2], tuple_of(words + 4, words[3]),
                       tuple_of(words + 4 + words[3], words[3]));
}

static PyObject *ask_planner(const launcher *self, const call *c) {
  PyObject *objects = PyTuple_New(c->arguments.count);
  PyObject *views = objects ? PyTuple_New(c->arguments.count) : NULL;
  for (Py_ssize_t i = 0; views && i < c->arguments.count; i++) {
    PyTuple_SetItem(objects, i, Py_NewRef(c->arguments.objects[i]));
    PyObject *view = describe(c->key + c->starts[i]);
    if (!view || PyTuple_SetItem(views, i, view) != 0) Py_CLEAR(views);
  }
  PyObject *outcome =
      views ? PyObject_CallFunction(self->planner, "OOi", objects, views, (int)c->key[0]) : NULL;
  Py_XDECREF(objects);
  Py_XDECREF(views);
  return outcome;
}

static void replace(PyObject **place, PyObject *value) {
  PyObject *before = *place;
  *place = Py_NewRef(value);
  Py_XDECREF(before);
}

// Other threads may use the launcher while the planner runs.
static PyObject *outcome_for(launcher *self, const call *c) {
  Py_ssize_t bytes = c->size * (Py_ssize_t)sizeof *c->key;
  if (self->last_key && PyBytes_Size(self->last_key) == bytes &&
      memcmp(PyBytes_AsString(self->last_key), c->key, (size_t)bytes) == 0)
    return Py_NewRef(self->last_outcome);
  PyObject *key = PyBytes_FromStringAndSize((const char *)c->key, bytes);
  if (!key) return NULL;
  PyObject *outcome = Py_XNewRef(PyDict_GetItem(self->remembered, key));
  if (!outcome && (outcome = ask_planner(self, c))) {
    if (PyDict_Size(self->remembered) >= MAX_REMEMBERED) PyDict_Clear(self->remembered);
    if (PyDict_SetItem(self->remembered, key, outcome) != 0) Py_CLEAR(outcome);
  }
  if (outcome) {
    replace(&self->last_key, key);
    replace(&self->last_outcome, outcome);
  }
  Py_DECREF(key);
  return outcome;
}

// ---- Calling

static PyObject *carry_out(launcher *self, const call *c) {
  PyObject *outcome = outcome_for(self, c), *results = NULL;
  if (!outcome || outcome == Py_None) return outcome;
  if ((PyObject *)Py_TYPE(outcome) == nf_py_state_of(self)->plan_type) {
    results = nf_py_run_plan(outcome, self->host, &c->arguments);
  } else {
    PyObject *objects = PyTuple_New(c->arguments.count);
    for (Py_ssize_t i = 0; objects && i < c->arguments.count; i++)
      PyTuple_SetItem(objects, i, Py_NewRef(c->arguments.objects[i]));
    results = objects ? PyObject_CallObject(outcome, objects) : NULL;
    Py_XDECREF(objects);
  }
  Py_DECREF(outcome);
  return results;
}

static PyObject *launch(launcher *self, PyObject *const *objects, Py_ssize_t count,
                        bool only_plain) {
  if (count > NF_PY_MAX_ARGUMENTS) return PyErr_Format(PyExc_TypeError, "too many arguments");
  call c;
  c.arguments.objects = objects;
  c.arguments.count = count;
  c.owner_count = c.size = 0;
  int keyed = only_plain ? nf_py_is_plain_call(self->host) : 1;
  if (keyed == 1) keyed = make_key(&c, self->host, only_plain);
  // What DLPack cannot show, such as a meta tensor, is not plain either.
  if (keyed < 0 && only_plain && PyErr_ExceptionMatches(PyExc_Exception)) {
    PyErr_Clear();
    keyed = 0;
  }
  PyObject *results = keyed == 1 ? carry_out(self, &c) : keyed == 0 ? Py_NewRef(Py_None) : NULL;
  while (c.owner_count) Py_XDECREF(c.owners[--c.owner_count]);
  return results;
}

static PyObject *run(PyObject *self, PyObject *const *objects, Py_ssize_t count) {
  return launch((launcher *)self, objects, count, false);
}

static PyObject *attempt(PyObject *self, PyObject *const *objects, Py_ssize_t count) {
  return launch((launcher *)self, objects, count, true);
}

// ----

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
  (void)keywords;
  const nf_py_state *state = PyType_GetModuleState(type);
  PyObject *host, *planner;
  if (!PyArg_ParseTuple(arguments, "O!O", state->host_type, &host, &planner)) return NULL;
  launcher *self = nf_py_new((PyObject *)type);
  if (!self) return NULL;
  self->host = (nf_py_host *)Py_NewRef(host);
  self->planner = Py_NewRef(planner);
  if ((self->remembered = PyDict_New())) return (PyObject *)self;
  Py_DECREF((PyObject *)self);
  return NULL;
}

static void deallocate(PyObject *object) {
  const launcher *self = (launcher *)object;
  Py_XDECREF((PyObject *)self->host);
  Py_XDECREF(self->planner);
  Py_XDECREF(self->remembered);
  Py_XDECREF(self->last_key);
  Py_XDECREF(self->last_outcome);
  nf_py_free(object);
}

static PyMethodDef methods[] = {
    {"run", (PyCFunction)(void (*)(void))run, METH_FASTCALL},
    {"attempt", (PyCFunction)(void (*)(void))attempt, METH_FASTCALL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, create}, {Py_tp_dealloc, deallocate}, {Py_tp_methods, methods}, {0}};

PyType_Spec nf_py_launcher_spec = {"normforge._core.Launcher", sizeof(launcher), 0,
                                   Py_TPFLAGS_DEFAULT, slots};
