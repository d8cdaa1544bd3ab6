// Node: the forward and the usual backward of an autograd function, for a call that has run. Both
// only move objects about, and in Python that would take longer than a small kernel does.
#include "extension.h"

// Places in a list of objects. One that is negative stands for None.
typedef struct {
  int count, last;
  int places[NF_PY_MAX_ARGUMENTS];
} picks;

// As _core.pyi describes them.
enum { TRACKED, SAVED, NOTED, OUTPUTS, ARGUMENTS, SOURCES, PICKS };
enum { TO_SAVE, MATERIALIZE_GRADS, SAVED_TENSORS, NAMES };

typedef struct {
  PyObject_HEAD PyObject *held; // the constructor's arguments, to which the next five belong
  nf_py_host *host;
  PyObject *apply, *otherwise, *launcher, *settings;
  picks picks[PICKS];
  PyObject *names[NAMES];
} node;

enum { MOST_OBJECTS = 3 * NF_PY_MAX_ARGUMENTS };

typedef struct {
  Py_ssize_t count;
  PyObject *items[MOST_OBJECTS]; // borrowed
} objects;

static bool append(objects *list, PyObject *tuple) {
  Py_ssize_t count = PyTuple_Size(tuple);
  if (list->count + count > MOST_OBJECTS) PyErr_SetString(PyExc_ValueError, "too many objects");
  if (count < 0 || list->count + count > MOST_OBJECTS) return false;
  for (Py_ssize_t i = 0; i < count; i++) list->items[list->count++] = PyTuple_GetItem(tuple, i);
  return true;
}

static bool fits(const picks *wanted, Py_ssize_t count) {
  if (wanted->last >= count) PyErr_SetString(PyExc_IndexError, "a node has too few objects");
  return wanted->last < count;
}

// A tuple of `first`, unless that is null, and then the picks from a tuple.
static PyObject *pick(PyObject *first, const picks *wanted, PyObject *from) {
  Py_ssize_t count = PyTuple_Size(from), at = 0;
  PyObject *tuple = count >= 0 && fits(wanted, count) ? PyTuple_New(wanted->count + !!first) : NULL;
  if (tuple && first) PyTuple_SetItem(tuple, at++, Py_NewRef(first));
  for (const int *place = wanted->places; tuple && place < wanted->places + wanted->count; place++)
    PyTuple_SetItem(tuple, at++, Py_NewRef(*place < 0 ? Py_None : PyTuple_GetItem(from, *place)));
  return tuple;
}

// Takes the reference.
static bool set(PyObject *context, PyObject *name, PyObject *value) {
  bool done = value && PyObject_SetAttr(context, name, value) == 0;
  Py_XDECREF(value);
  return done;
}

// The node that a tuple starts with.
static const node *node_of(PyObject *module, PyObject *tuple) {
  PyObject *first = PyTuple_GetItem(tuple, 0);
  const nf_py_state *state = PyModule_GetState(module);
  if (first && (PyObject *)Py_TYPE(first) == state->node_type) return (const node *)first;
  PyErr_SetString(PyExc_TypeError, "the function was not applied by a node");
  return NULL;
}

// ---- Forward

static PyObject *record(PyObject *object, PyObject *call) {
  const node *self = (node *)object;
  PyObject *done = PyTuple_Pack(2, object, call);
  PyObject *arguments = done ? pick(done, &self->picks[TRACKED], call) : NULL;
  PyObject *outputs = arguments ? PyObject_CallObject(self->apply, arguments) : NULL;
  Py_XDECREF(done);
  Py_XDECREF(arguments);
  return outputs;
}

PyObject *nf_py_node_forward(PyObject *module, PyObject *const *given, Py_ssize_t count) {
  if (count < 2) return PyErr_Format(PyExc_TypeError, "too few arguments");
  const node *self = node_of(module, given[1]);
  PyObject *context = given[0], *call = self ? PyTuple_GetItem(given[1], 1) : NULL;
  bool done = call &&
              set(context, nf_py_state_of((void *)self)->call,
                  pick((PyObject *)self, &self->picks[NOTED], call)) &&
              set(context, self->names[TO_SAVE], pick(NULL, &self->picks[SAVED], call)) &&
              set(context, self->names[MATERIALIZE_GRADS], Py_NewRef(Py_False));
  return done ? pick(NULL, &self->picks[OUTPUTS], call) : NULL;
}

// ---- Backward

// None if the call is anything but plain. A failure is left for `otherwise` to meet again.
static PyObject *offer(const node *self, PyObject *noted, PyObject *saved, PyObject *const *grads,
                       Py_ssize_t grad_count) {
  if (self->launcher == Py_None || grad_count < 1 || grad_count > NF_PY_MAX_ARGUMENTS ||
      grads[0] == Py_None)
    Py_RETURN_NONE;
  int tracking = nf_py_is_tracking(self->host);
  if (tracking) return tracking < 0 ? NULL : Py_NewRef(Py_None);
  objects all, arguments;
  all.count = arguments.count = 0;
  while (all.count < grad_count) all.items[all.count] = grads[all.count], all.count++;
  const picks *wanted = &self->picks[ARGUMENTS];
  if (!append(&all, saved) || !append(&all, noted) || !fits(wanted, all.count) ||
      !append(&arguments, self->settings))
    return NULL;
  for (int i = 0; i < wanted->count; i++)
    arguments.items[arguments.count++] =
        wanted->places[i] < 0 ? Py_None : all.items[wanted->places[i]];
  PyObject *made = nf_py_offer(self->launcher, arguments.items, arguments.count);
  if (made || !PyErr_ExceptionMatches(PyExc_Exception)) return made;
  PyErr_Clear();
  Py_RETURN_NONE;
}

static PyObject *call_otherwise(const node *self, PyObject *noted, PyObject *saved,
                                PyObject *const *grads, Py_ssize_t grad_count) {
  PyObject *tuple = PyTuple_New(grad_count);
  for (Py_ssize_t i = 0; tuple && i < grad_count; i++)
    PyTuple_SetItem(tuple, i, Py_NewRef(grads[i]));
  return tuple ? PyObject_CallFunction(self->otherwise, "OON", noted, saved, tuple) : NULL;
}

// A checkpoint unpacks the saved tensors only once.
PyObject *nf_py_node_backward(PyObject *module, PyObject *const *given, Py_ssize_t count) {
  if (count < 1) return PyErr_Format(PyExc_TypeError, "too few arguments");
  PyObject *noted = PyObject_GetAttr(given[0], ((nf_py_state *)PyModule_GetState(module))->call);
  const node *self = noted ? node_of(module, noted) : NULL;
  PyObject *saved = self ? PyObject_GetAttr(given[0], self->names[SAVED_TENSORS]) : NULL;
  PyObject *made = saved ? offer(self, noted, saved, given + 1, count - 1) : NULL;
  PyObject *found = !made             ? NULL
                    : made == Py_None ? call_otherwise(self, noted, saved, given + 1, count - 1)
                                      : pick(Py_None, &self->picks[SOURCES], made);
  Py_XDECREF(noted);
  Py_XDECREF(saved);
  Py_XDECREF(made);
  return found;
}

// ----

static int read_picks(PyObject *tuple, void *into) {
  picks *read = into;
  Py_ssize_t count = PyTuple_Size(tuple);
  if (count > NF_PY_MAX_ARGUMENTS) PyErr_SetString(PyExc_ValueError, "too many places");
  for (*read = (picks){.last = -1}; !PyErr_Occurred() && read->count < count; read->count++) {
    int *place = &read->places[read->count];
    if (PyArg_Parse(PyTuple_GetItem(tuple, read->count), "i", place) && *place > read->last)
      read->last = *place;
  }
  return !PyErr_Occurred();
}

static bool fill(node *self, PyObject *arguments) {
  const nf_py_state *state = nf_py_state_of(self);
  picks *p = self->picks;
  if (!PyArg_ParseTuple(arguments, "O!O(O&O&O&O&)OOO!O&O&", state->host_type, &self->host,
                        &self->apply, read_picks, &p[TRACKED], read_picks, &p[SAVED], read_picks,
                        &p[NOTED], read_picks, &p[OUTPUTS], &self->otherwise, &self->launcher,
                        &PyTuple_Type, &self->settings, read_picks, &p[ARGUMENTS], read_picks,
                        &p[SOURCES]))
    return false;
  if (PyTuple_Size(self->settings) > NF_PY_MAX_ARGUMENTS ||
      (self->launcher != Py_None && (PyObject *)Py_TYPE(self->launcher) != state->launcher_type))
    return PyErr_SetString(PyExc_TypeError, "a node takes a launcher and its settings"), false;
  static const char *const names[] = {"to_save", "materialize_grads", "saved_tensors"};
  for (int i = 0; i < NAMES; i++)
    if (!(self->names[i] = PyUnicode_InternFromString(names[i]))) return false;
  return true;
}

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *unused) {
  (void)unused;
  node *self = nf_py_new((PyObject *)type);
  if (!self) return NULL;
  self->held = Py_NewRef(arguments);
  if (fill(self, arguments)) return (PyObject *)self;
  Py_DECREF((PyObject *)self);
  return NULL;
}

static void deallocate(PyObject *object) {
  const node *self = (node *)object;
  for (int i = 0; i < NAMES; i++) Py_XDECREF(self->names[i]);
  Py_XDECREF(self->held);
  nf_py_free(object);
}

static PyMethodDef methods[] = {{"record", record, METH_O}, {0}};

static PyType_Slot slots[] = {
    {Py_tp_new, create}, {Py_tp_dealloc, deallocate}, {Py_tp_methods, methods}, {0}};

PyType_Spec nf_py_node_spec = {"normforge._core.Node", sizeof(node), 0, Py_TPFLAGS_DEFAULT, slots};
