// normforge.record(): the dicts that hear of each run, and a pack of the kernels that ran.
#include "extension.h"
#include "runtime/aot/export.h"
#include "runtime/jit/jit.h"

PyObject *nf_py_set_recordings(PyObject *module, PyObject *dicts) {
  Py_ssize_t count = PyTuple_Size(dicts);
  if (count < 0) return NULL;
  nf_py_state *state = PyModule_GetState(module);
  PyObject *before = state->recordings;
  state->recordings = count ? Py_NewRef(dicts) : NULL;
  Py_XDECREF(before);
  Py_RETURN_NONE;
}

bool nf_py_note_use(const nf_py_state *state, PyObject *use) {
  PyObject *dicts = Py_NewRef(state->recordings);
  bool added = true;
  for (Py_ssize_t i = 0; added && i < PyTuple_Size(dicts); i++)
    added = PyDict_SetItem(PyTuple_GetItem(dicts, i), use, Py_None) == 0;
  Py_DECREF(dicts);
  return added;
}

// ---- Exporting

// Zeroed, with room for a tuple's items.
static void *array_for(PyObject *tuple, size_t item_size) {
  void *array = PyMem_Calloc((size_t)PyTuple_Size(tuple) + 1, item_size);
  return array ? array : PyErr_NoMemory();
}

static bool read_targets(PyObject *names, nf_export_options *options) {
  const char **targets = array_for(names, sizeof *targets);
  options->targets = targets;
  for (; targets && options->target_count < PyTuple_Size(names); options->target_count++)
    if (!PyArg_Parse(PyTuple_GetItem(names, options->target_count), "y",
                     &targets[options->target_count]))
      return false;
  return targets != NULL;
}

static bool read_used(const nf_py_state *state, PyObject *item, nf_used_kernel *used) {
  PyObject *object, *problems;
  int only_gpus;
  if (!PyArg_ParseTuple(item, "O!ypO!", state->kernel_type, &object, &used->name, &only_gpus,
                        &PyTuple_Type, &problems))
    return false;
  const nf_kernel *kernel = ((nf_py_kernel *)object)->kernel;
  nf_variant *variants = array_for(problems, sizeof *variants);
  *used = (nf_used_kernel){nf_definition_of(kernel), used->name, variants, 0, only_gpus};
  for (; variants && used->variant_count < PyTuple_Size(problems); used->variant_count++) {
    nf_py_problem read;
    nf_request request;
    nf_error error;
    if (!nf_py_read_problem(state, PyTuple_GetItem(problems, used->variant_count), &read) ||
        !nf_py_succeeded(nf_request_for(kernel, &read.problem, &request, &error), &error))
      return false;
    variants[used->variant_count] = request.variant;
  }
  return variants != NULL;
}

static bool read_kernels(const nf_py_state *state, PyObject *items, nf_export_options *options) {
  nf_used_kernel *used = array_for(items, sizeof *used);
  options->used = used;
  while (used && options->used_count < PyTuple_Size(items)) {
    int index = options->used_count++;
    if (!read_used(state, PyTuple_GetItem(items, index), &used[index])) return false;
  }
  return used != NULL;
}

static bool write_pack(const char *path, const nf_export_options *options) {
  nf_error error;
  nf_py_wait wait;
  nf_py_begin_wait(&wait);
  nf_status status =
      (options->used_count ? nf_export_pack : nf_check_export)(path, options, &error);
  nf_py_end_wait(&wait);
  if (status != NF_ERROR_SYSTEM || PyErr_Occurred()) return nf_py_succeeded(status, &error);
  PyErr_Format(PyExc_OSError, "%s", error.message);
  return false;
}

PyObject *nf_py_export_pack(PyObject *module, PyObject *arguments) {
  const char *path;
  PyObject *targets, *kernels;
  if (!PyArg_ParseTuple(arguments, "yO!O!", &path, &PyTuple_Type, &targets, &PyTuple_Type,
                        &kernels))
    return NULL;
  nf_export_options options = {.jit.warn = nf_py_warn};
  bool written = read_targets(targets, &options) &&
                 read_kernels(PyModule_GetState(module), kernels, &options) &&
                 write_pack(path, &options);
  for (int i = 0; i < options.used_count; i++) PyMem_Free((void *)options.used[i].variants);
  PyMem_Free((void *)options.used);
  PyMem_Free((void *)options.targets);
  return written ? Py_NewRef(Py_None) : NULL;
}
