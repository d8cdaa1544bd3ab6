// Says whether an object and its surroundings are still as a shortcut assumes them to be.
#include "extension.h"

// ---- Assumptions about one object, as normforge/torch/_reading/assumptions.py has them

// A new reference to what is at the end of the path, or null, perhaps with an exception set.
static PyObject *follow(PyObject *state, PyObject *path) {
  PyObject *value = Py_NewRef(state);
  for (Py_ssize_t i = 0, count = PyTuple_Size(path); value && i < count; i++) {
    PyObject *owner = value, *step = PyTuple_GetItem(path, i);
    value = PyDict_Check(owner) ? Py_XNewRef(PyDict_GetItemWithError(owner, step))
                                : PyObject_GetAttr(owner, step);
    Py_DECREF(owner);
  }
  return value;
}

// Comparing with an array gives an array or raises, and neither is a match.
static bool is_still(PyObject *state, PyObject *assumption) {
  PyObject *expected = PyTuple_GetItem(assumption, 1);
  if (!expected) return false;
  PyObject *found = follow(state, PyTuple_GetItem(assumption, 0));
  if (!found) return expected == Py_Ellipsis && !PyErr_Occurred();
  PyObject *equal =
      found == expected ? Py_NewRef(Py_True) : PyObject_RichCompare(found, expected, Py_EQ);
  bool same = equal == Py_True;
  Py_XDECREF(equal);
  Py_DECREF(found);
  return same;
}

PyObject *nf_py_assumptions_hold(PyObject *module, PyObject *const *objects, Py_ssize_t count) {
  (void)module;
  if (count != 2 || !PyTuple_CheckExact(objects[1]))
    return PyErr_Format(PyExc_TypeError, "it takes an object and a tuple of assumptions");
  PyObject *state = PyObject_GenericGetDict(objects[0], NULL);
  if (!state) return NULL;
  bool held = true;
  for (Py_ssize_t i = 0, size = PyTuple_Size(objects[1]); held && i < size; i++)
    held = is_still(state, PyTuple_GetItem(objects[1], i));
  Py_DECREF(state);
  if (held) Py_RETURN_TRUE;
  if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return NULL;
  PyErr_Clear();
  Py_RETURN_FALSE;
}

// ---- Guard: checks that are the same for every object of a type

enum { MAX_CHECKS = 16 };

typedef struct {
  PyObject *owner, *name, *value;
} attribute;

typedef struct {
  PyObject_HEAD PyObject *held; // the constructor's arguments, to which all the rest belongs
  PyObject *type;
  int unset_count, attribute_count;
  PyObject *unset[MAX_CHECKS];
  attribute attributes[MAX_CHECKS];
} guard;

static bool is_unset(PyObject *value) {
  return !value || value == Py_None || (PyDict_Check(value) && !PyDict_Size(value));
}

// 1, 0, or -1 with an exception set.
static int holds(const guard *self, PyObject *state) {
  bool held = true;
  for (int i = 0; held && i < self->unset_count; i++)
    held = is_unset(PyDict_GetItemWithError(state, self->unset[i]));
  if (PyErr_Occurred()) return -1;
  for (int i = 0; held && i < self->attribute_count; i++) {
    const attribute *each = &self->attributes[i];
    PyObject *value = PyObject_GetAttr(each->owner, each->name);
    if (!value) return -1;
    held = each->value == Py_None ? is_unset(value) : value == each->value;
    Py_DECREF(value);
  }
  return held;
}

static PyObject *state_of(PyObject *object, PyObject *subject) {
  const guard *self = (guard *)object;
  if ((PyObject *)Py_TYPE(subject) != self->type) Py_RETURN_NONE;
  PyObject *state = PyObject_GenericGetDict(subject, NULL);
  int held = state ? holds(self, state) : -1;
  if (held == 1) return state;
  Py_XDECREF(state);
  return held ? NULL : Py_NewRef(Py_None);
}

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *unused) {
  (void)unused;
  PyObject *wanted, *unset, *attributes;
  if (!PyArg_ParseTuple(arguments, "OO!O!", &wanted, &PyTuple_Type, &unset, &PyTuple_Type,
                        &attributes))
    return NULL;
  if (PyTuple_Size(unset) > MAX_CHECKS || PyTuple_Size(attributes) > MAX_CHECKS)
    return PyErr_Format(PyExc_ValueError, "too many checks");
  guard *self = nf_py_new((PyObject *)type);
  if (!self) return NULL;
  self->held = Py_NewRef(arguments);
  self->type = wanted;
  for (; self->unset_count < PyTuple_Size(unset); self->unset_count++)
    self->unset[self->unset_count] = PyTuple_GetItem(unset, self->unset_count);
  for (; self->attribute_count < PyTuple_Size(attributes); self->attribute_count++) {
    attribute *each = &self->attributes[self->attribute_count];
    if (!PyArg_ParseTuple(PyTuple_GetItem(attributes, self->attribute_count), "OUO", &each->owner,
                          &each->name, &each->value)) {
      Py_DECREF((PyObject *)self);
      return NULL;
    }
  }
  return (PyObject *)self;
}

static void deallocate(PyObject *self) {
  Py_XDECREF(((guard *)self)->held);
  nf_py_free(self);
}

static PyMethodDef methods[] = {{"state_of", state_of, METH_O}, {0}};

static PyType_Slot slots[] = {
    {Py_tp_new, create}, {Py_tp_dealloc, deallocate}, {Py_tp_methods, methods}, {0}};

PyType_Spec nf_py_guard_spec = {"normforge._core.Guard", sizeof(guard), 0, Py_TPFLAGS_DEFAULT,
                                slots};
