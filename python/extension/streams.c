// CUDA streams, for libraries that reach the extension only through DLPack. Python holds a stream
// as the integer of its handle.
#include "extension.h"
#include "runtime/cuda/gpu.h"

PyObject *nf_py_current_stream(PyObject *module, PyObject *arguments) {
  (void)module;
  PyObject *capsule;
  int index;
  if (!PyArg_ParseTuple(arguments, "Oi", &capsule, &index)) return NULL;
  const nf_dl_exchange *exchange = nf_py_exchange_of(capsule);
  if (!exchange) Py_RETURN_NONE;
  void *stream;
  return exchange->current_stream(NF_DL_CUDA, index, &stream) ? NULL : PyLong_FromVoidPtr(stream);
}

typedef struct {
  nf_gpu gpu;
  nf_cu_stream stream;
  nf_cu_enum capture;
} stream_call;

// The default streams' handles mean a different stream in each context, so `action` runs in that
// of the GPU which `arguments` name. It gives a result of the driver.
static bool run_in_context(PyObject *arguments, stream_call *call, int (*action)(stream_call *),
                           const char *doing) {
  int index;
  PyObject *handle;
  if (!PyArg_ParseTuple(arguments, "iO", &index, &handle)) return false;
  call->stream = PyLong_AsVoidPtr(handle);
  if (PyErr_Occurred()) return false;
  nf_error error;
  bool pushed = false;
  PyThreadState *thread = PyEval_SaveThread();
  nf_status status = nf_gpu_describe(&call->gpu, index, &error);
  if (!status) status = nf_gpu_retain(&call->gpu, &error);
  if (!status) status = nf_gpu_enter(&call->gpu, &pushed, &error);
  if (!status) status = nf_gpu_status(&call->gpu, action(call), doing, &error);
  nf_gpu_leave(&call->gpu, pushed);
  if (call->gpu.context) call->gpu.driver->DevicePrimaryCtxRelease(call->gpu.handle);
  PyEval_RestoreThread(thread);
  return nf_py_succeeded(status, &error);
}

static int synchronize(stream_call *call) {
  return call->gpu.driver->StreamSynchronize(call->stream);
}

PyObject *nf_py_wait_for_stream(PyObject *module, PyObject *arguments) {
  (void)module;
  stream_call call;
  if (!run_in_context(arguments, &call, synchronize, "waiting for a kernel")) return NULL;
  Py_RETURN_NONE;
}

static int read_capture(stream_call *call) {
  return call->gpu.driver->StreamIsCapturing(call->stream, &call->capture);
}

PyObject *nf_py_is_stream_capturing(PyObject *module, PyObject *arguments) {
  (void)module;
  stream_call call;
  if (!run_in_context(arguments, &call, read_capture, "asking about a capture")) return NULL;
  return PyBool_FromLong(call.capture != NF_CU_STREAM_CAPTURE_STATUS_NONE);
}
