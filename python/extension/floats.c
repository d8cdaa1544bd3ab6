// Floats: a few f32 in the host's memory, which a launcher takes as a tensor of one dimension. One
// is made and dropped in a tenth of the time of a framework's tensor.
#include "extension.h"

enum { DL_FLOAT = 2 };

typedef struct {
  PyObject_VAR_HEAD int64_t count;
  float values[];
} floats;

void nf_py_view_floats(PyObject *object, nf_dl_tensor *view) {
  floats *self = (floats *)object;
  *view = (nf_dl_tensor){self->values, NF_DL_CPU, 0, 1, DL_FLOAT, 32, 1, &self->count};
}

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *unused) {
  (void)unused;
  short count;
  if (!PyArg_ParseTuple(arguments, "h", &count)) return NULL;
  if (count < 0) return PyErr_Format(PyExc_ValueError, "the count may not be negative");
  floats *self = (floats *)PyType_GenericAlloc(type, count);
  if (self) self->count = count;
  return (PyObject *)self;
}

static PyObject *copy(PyObject *object, PyObject *unused) {
  (void)unused;
  const floats *self = (floats *)object;
  return PyByteArray_FromStringAndSize((const char *)self->values,
                                       self->count * (Py_ssize_t)sizeof(float));
}

static PyMethodDef methods[] = {{"copy", copy, METH_NOARGS}, {0}};

static PyType_Slot slots[] = {
    {Py_tp_new, create}, {Py_tp_dealloc, nf_py_free}, {Py_tp_methods, methods}, {0}};

PyType_Spec nf_py_floats_spec = {"normforge._core.Floats", sizeof(floats), sizeof(float),
                                 Py_TPFLAGS_DEFAULT, slots};
