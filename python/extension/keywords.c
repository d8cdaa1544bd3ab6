// Keywords: puts a call's keyword arguments in a launcher's order, and offers it the call.
//
// It converts nothing and reports nothing. What is not already in the launcher's form is left to
// Python, which has the conversions and the messages.
#include "extension.h"

// The launcher's arguments. The other tensors follow x, and then come the scalars.
enum { CHANNEL_DIM, LAYOUT, RANDOM, X };

// The place of the keyword that is no argument of the launcher.
enum { TRAINING = -1 };

typedef struct {
  PyObject_HEAD PyObject *launcher, *places, *zero;
  PyObject *held; // a tuple of the defaults
  PyObject *defaults[NF_PY_MAX_ARGUMENTS];
  int count, probability_count;
  int probabilities[NF_PY_MAX_ARGUMENTS];
} keywords;

static bool place_all(const keywords *self, PyObject *given, PyObject **objects,
                      PyObject **training) {
  PyObject *name, *value;
  for (Py_ssize_t next = 0; PyDict_Next(given, &next, &name, &value);) {
    PyObject *found = PyUnicode_CheckExact(name) ? PyDict_GetItem(self->places, name) : NULL;
    if (!found) return false;
    long place = PyLong_AsLong(found);
    if (place == TRAINING) {
      if (value != Py_None) *training = value;
    } else if (self->defaults[place] == Py_None || self->defaults[place] == Py_Ellipsis ||
               Py_TYPE(value) == Py_TYPE(self->defaults[place])) {
      objects[place] = value;
    } else {
      return false;
    }
  }
  return PyBool_Check(*training);
}

// Takes the positional arguments, the keywords, which must not change meanwhile, and the mode.
static PyObject *offer(PyObject *object, PyObject *const *given, Py_ssize_t count) {
  const keywords *self = (keywords *)object;
  if (count != 3 || !PyTuple_CheckExact(given[0]) || !PyDict_CheckExact(given[1]))
    return PyErr_Format(PyExc_TypeError, "offer takes a tuple, a dict and a mode");
  PyObject *objects[NF_PY_MAX_ARGUMENTS], *training = given[2];
  for (int i = 0; i < self->count; i++) objects[i] = self->defaults[i];
  if (PyTuple_Size(given[0]) != 1 || !place_all(self, given[1], objects, &training)) Py_RETURN_NONE;
  objects[X] = PyTuple_GetItem(given[0], 0);
  for (int i = 0; i < self->probability_count; i++) {
    PyObject **probability = &objects[self->probabilities[i]];
    if (training == Py_False) *probability = self->zero;
    if (PyFloat_AsDouble(*probability) != 0) objects[RANDOM] = Py_True;
  }
  PyObject *results = nf_py_offer(self->launcher, objects, self->count);
  if (!results || !PyTuple_CheckExact(results) || PyTuple_Size(results) != 1) return results;
  PyObject *only = Py_NewRef(PyTuple_GetItem(results, 0));
  Py_DECREF(results);
  return only;
}

// ----

static bool is_place(PyObject *place, long low, long count) {
  return PyLong_CheckExact(place) && PyLong_AsLong(place) >= low && PyLong_AsLong(place) < count;
}

static bool fill(keywords *self, PyObject *probabilities) {
  Py_ssize_t count = PyTuple_Size(self->held);
  if (count <= X || count > NF_PY_MAX_ARGUMENTS || PyTuple_Size(probabilities) > count)
    return false;
  for (; self->count < count; self->count++)
    self->defaults[self->count] = PyTuple_GetItem(self->held, self->count);
  PyObject *place;
  for (Py_ssize_t next = 0; PyDict_Next(self->places, &next, NULL, &place);)
    if (!is_place(place, TRAINING, count) || PyErr_Occurred()) return false;
  for (; self->probability_count < PyTuple_Size(probabilities); self->probability_count++) {
    place = PyTuple_GetItem(probabilities, self->probability_count);
    if (!is_place(place, 0, count)) return false;
    self->probabilities[self->probability_count] = (int)PyLong_AsLong(place);
    if (!PyFloat_CheckExact(self->defaults[PyLong_AsLong(place)])) return false;
  }
  return true;
}

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *unused) {
  (void)unused;
  const nf_py_state *state = PyType_GetModuleState(type);
  PyObject *launcher, *places, *defaults, *probabilities;
  if (!PyArg_ParseTuple(arguments, "O!O!O!O!", state->launcher_type, &launcher, &PyDict_Type,
                        &places, &PyTuple_Type, &defaults, &PyTuple_Type, &probabilities))
    return NULL;
  keywords *self = nf_py_new((PyObject *)type);
  if (!self) return NULL;
  self->launcher = Py_NewRef(launcher);
  self->held = Py_NewRef(defaults);
  if ((self->places = PyDict_Copy(places)) && (self->zero = PyFloat_FromDouble(0))) {
    if (fill(self, probabilities)) return (PyObject *)self;
    PyErr_SetString(PyExc_ValueError, "the places do not fit the defaults");
  }
  Py_DECREF((PyObject *)self);
  return NULL;
}

static void deallocate(PyObject *object) {
  const keywords *self = (keywords *)object;
  Py_XDECREF(self->launcher);
  Py_XDECREF(self->places);
  Py_XDECREF(self->zero);
  Py_XDECREF(self->held);
  nf_py_free(object);
}

static PyMethodDef methods[] = {{"offer", (PyCFunction)(void (*)(void))offer, METH_FASTCALL}, {0}};

static PyType_Slot slots[] = {
    {Py_tp_new, create}, {Py_tp_dealloc, deallocate}, {Py_tp_methods, methods}, {0}};

PyType_Spec nf_py_keywords_spec = {"normforge._core.Keywords", sizeof(keywords), 0,
                                   Py_TPFLAGS_DEFAULT, slots};
