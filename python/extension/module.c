// The module itself: its types, its counters and its errors.
#include "extension.h"

bool nf_py_succeeded(nf_status status, const nf_error *error) {
  if (PyErr_Occurred()) return false;
  if (!status) return true;
  PyObject *errors = PyImport_ImportModule("normforge._errors");
  if (!errors) return false;
  PyObject *exception = PyObject_CallMethod(errors, "from_status", "iy", status, error->message);
  if (exception) PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
  Py_XDECREF(exception);
  Py_DECREF(errors);
  return false;
}

void nf_py_warn(void *unused, const char *message) {
  (void)unused;
  PyGILState_STATE lock = PyGILState_Ensure();
  PyObject *errors = PyErr_Occurred() ? NULL : PyImport_ImportModule("normforge._errors");
  Py_XDECREF(errors ? PyObject_CallMethod(errors, "warn", "y", message) : NULL);
  Py_XDECREF(errors);
  PyGILState_Release(lock);
}

void *nf_py_new(PyObject *type) { return PyType_GenericAlloc((PyTypeObject *)type, 0); }

void nf_py_free(void *object) {
  PyObject *type = (PyObject *)Py_TYPE((PyObject *)object);
  ((freefunc)PyType_GetSlot((PyTypeObject *)type, Py_tp_free))(object);
  Py_DECREF(type);
}

static PyObject *counters(PyObject *module, PyObject *unused) {
  (void)unused;
  const nf_py_state *state = PyModule_GetState(module);
  return Py_BuildValue("LL", state->launches, state->compiles);
}

static PyObject *available_threads(PyObject *module, PyObject *unused) {
  (void)module, (void)unused;
  return PyLong_FromLong(nf_available_threads());
}

static bool add_type(PyObject *module, PyType_Spec *spec, PyObject **type) {
  *type = PyType_FromModuleAndSpec(module, spec, NULL);
  if (!*type) return false;
  int status = PyModule_AddType(module, (PyTypeObject *)*type);
  return status == 0;
}

static int fill(PyObject *module) {
  nf_py_state *state = PyModule_GetState(module);
  bool filled = add_type(module, &nf_py_kernel_spec, &state->kernel_type) &&
                add_type(module, &nf_py_plan_spec, &state->plan_type) &&
                add_type(module, &nf_py_host_spec, &state->host_type) &&
                add_type(module, &nf_py_launcher_spec, &state->launcher_type) &&
                add_type(module, &nf_py_keywords_spec, &state->keywords_type) &&
                add_type(module, &nf_py_guard_spec, &state->guard_type) &&
                add_type(module, &nf_py_floats_spec, &state->floats_type) &&
                add_type(module, &nf_py_node_spec, &state->node_type) &&
                (state->call = PyUnicode_InternFromString("call"));
  return filled ? PyModule_AddStringConstant(module, "VERSION", NF_VERSION) : -1;
}

static PyMethodDef functions[] = {
    {"read_spec", nf_py_read_spec, METH_VARARGS},
    {"declarations_length", nf_py_declarations_length, METH_VARARGS},
    {"set_recordings", nf_py_set_recordings, METH_O},
    {"export_pack", nf_py_export_pack, METH_VARARGS},
    {"open_selector", nf_py_open_selector, METH_NOARGS},
    {"select", nf_py_select, METH_VARARGS},
    {"current_stream", nf_py_current_stream, METH_VARARGS},
    {"wait_for_stream", nf_py_wait_for_stream, METH_VARARGS},
    {"is_stream_capturing", nf_py_is_stream_capturing, METH_VARARGS},
    {"seed_at", nf_py_seed_at, METH_VARARGS},
    {"assumptions_hold", (PyCFunction)(void (*)(void))nf_py_assumptions_hold, METH_FASTCALL},
    {"node_forward", (PyCFunction)(void (*)(void))nf_py_node_forward, METH_FASTCALL},
    {"node_backward", (PyCFunction)(void (*)(void))nf_py_node_backward, METH_FASTCALL},
    {"counters", counters, METH_NOARGS},
    {"available_threads", available_threads, METH_NOARGS},
    {0},
};

static PyModuleDef_Slot steps[] = {{Py_mod_exec, fill}, {0}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "normforge._core",
                                 .m_size = sizeof(nf_py_state), .m_methods = functions,
                                 .m_slots = steps};

PyMODINIT_FUNC PyInit__core(void) { return PyModuleDef_Init(&definition); }
