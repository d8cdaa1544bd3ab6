// Keywords: puts a call's keyword arguments in a launcher's order, and offers it the call.
//
// It converts nothing and reports nothing. What is not already in the launcher's form is left to
// Python, which has the conversions and the messages.
#include "extension.h"

// The launcher's arguments. The other tensors follow x, and then come the scalars and, in
// a call with `out`, a destination or None for each output.
enum { CHANNEL_DIM, LAYOUT, RANDOM, X };

// The places of the keywords that are no arguments of a launcher.
enum { TRAINING = -1, OUT = -2 };

typedef struct {
  PyObject_HEAD PyObject *places, *zero;
  PyObject *held;            // the constructor's arguments, to which all below belongs
  PyObject *launchers[2][2]; // by whether the call has `out`, and whether it is training
  PyObject *outputs;
  PyObject *defaults[NF_PY_MAX_ARGUMENTS];
  int count, probability_count;
  int probabilities[NF_PY_MAX_ARGUMENTS];
} keywords;

static bool place_all(const keywords *self, PyObject *given, PyObject **objects,
                      PyObject **training, PyObject **out) {
  PyObject *name, *value;
  for (Py_ssize_t next = 0; PyDict_Next(given, &next, &name, &value);) {
    PyObject *found = PyUnicode_CheckExact(name) ? PyDict_GetItem(self->places, name) : NULL;
    if (!found) return false;
    long place = PyLong_AsLong(found);
    if (place == TRAINING) {
      if (value != Py_None) *training = value;
    } else if (place == OUT) {
      *out = value;
    } else if (self->defaults[place] == Py_None || self->defaults[place] == Py_Ellipsis ||
               Py_TYPE(value) == Py_TYPE(self->defaults[place])) {
      objects[place] = value;
    } else {
      return false;
    }
  }
  return PyBool_Check(*training);
}

static bool place_destinations(const keywords *self, PyObject *out, PyObject **objects) {
  Py_ssize_t count = PyTuple_Size(self->outputs), placed = 0;
  bool is_dict = PyDict_CheckExact(out);
  for (Py_ssize_t i = 0; i < count; i++) {
    PyObject *found = is_dict ? PyDict_GetItem(out, PyTuple_GetItem(self->outputs, i))
                      : i     ? NULL
                              : out;
    objects[i] = found ? found : Py_None;
    placed += found != NULL;
  }
  return !is_dict || placed == PyDict_Size(out);
}

// Takes the positional arguments, the keywords, which must not change meanwhile, and the mode.
static PyObject *offer(PyObject *object, PyObject *const *given, Py_ssize_t count) {
  const keywords *self = (keywords *)object;
  if (count != 3 || !PyTuple_CheckExact(given[0]) || !PyDict_CheckExact(given[1]))
    return PyErr_Format(PyExc_TypeError, "offer takes a tuple, a dict and a mode");
  PyObject *objects[NF_PY_MAX_ARGUMENTS], *training = given[2], *out = Py_None;
  for (int i = 0; i < self->count; i++) objects[i] = self->defaults[i];
  if (PyTuple_Size(given[0]) != 1 || !place_all(self, given[1], objects, &training, &out))
    Py_RETURN_NONE;
  bool has_out = out != Py_None;
  if (has_out && !place_destinations(self, out, objects + self->count)) Py_RETURN_NONE;
  objects[X] = PyTuple_GetItem(given[0], 0);
  for (int i = 0; i < self->probability_count; i++) {
    PyObject **probability = &objects[self->probabilities[i]];
    if (training == Py_False) *probability = self->zero;
    if (PyFloat_AsDouble(*probability) != 0) objects[RANDOM] = Py_True;
  }
  PyObject *results = nf_py_offer(self->launchers[has_out][training == Py_True], objects,
                                  self->count + (has_out ? PyTuple_Size(self->outputs) : 0));
  if (!results || !PyTuple_CheckExact(results) || PyTuple_Size(results) != 1) return results;
  PyObject *only = Py_NewRef(PyTuple_GetItem(results, 0));
  Py_DECREF(results);
  return only;
}

// ----

static bool is_place(PyObject *place, long low, long count) {
  return PyLong_CheckExact(place) && PyLong_AsLong(place) >= low && PyLong_AsLong(place) < count;
}

static bool fill(keywords *self, PyObject *defaults, PyObject *probabilities) {
  Py_ssize_t count = PyTuple_Size(defaults);
  if (count <= X || count + PyTuple_Size(self->outputs) > NF_PY_MAX_ARGUMENTS ||
      PyTuple_Size(probabilities) > count)
    return false;
  for (; self->count < count; self->count++)
    self->defaults[self->count] = PyTuple_GetItem(defaults, self->count);
  PyObject *place;
  for (Py_ssize_t next = 0; PyDict_Next(self->places, &next, NULL, &place);)
    if (!is_place(place, OUT, count) || PyErr_Occurred()) return false;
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
  PyObject *kind = ((const nf_py_state *)PyType_GetModuleState(type))->launcher_type;
  PyObject *launchers[2][2], *places, *defaults, *probabilities, *outputs;
  if (!PyArg_ParseTuple(arguments, "((O!O!)(O!O!))O!O!O!O!", kind, &launchers[0][0], kind,
                        &launchers[0][1], kind, &launchers[1][0], kind, &launchers[1][1],
                        &PyDict_Type, &places, &PyTuple_Type, &defaults, &PyTuple_Type,
                        &probabilities, &PyTuple_Type, &outputs))
    return NULL;
  keywords *self = nf_py_new((PyObject *)type);
  if (!self) return NULL;
  self->held = Py_NewRef(arguments);
  memcpy((void *)self->launchers, (void *)launchers, sizeof launchers);
  self->outputs = outputs;
  if ((self->places = PyDict_Copy(places)) && (self->zero = PyFloat_FromDouble(0))) {
    if (fill(self, defaults, probabilities)) return (PyObject *)self;
    PyErr_SetString(PyExc_ValueError, "the places do not fit the defaults");
  }
  Py_DECREF((PyObject *)self);
  return NULL;
}

static void deallocate(PyObject *object) {
  const keywords *self = (keywords *)object;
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
