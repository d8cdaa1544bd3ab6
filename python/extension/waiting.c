// Long calls into the library, during which Python's other threads and its signal handlers run.
#include <sys/syscall.h>
#include <unistd.h>

#include "extension.h"
#include "runtime/os/process.h"

// Taking the interpreter's lock from a busy thread costs 5 ms, and the tuner asks at every sample.
#define SECONDS_BETWEEN_CHECKS 0.05

// Handlers run only on the main thread. Another must not ask for the interpreter's lock, since a
// daemon thread that does so while Python shuts down is ended on the spot.
static bool a_handler_raised(void *data) {
  nf_py_wait *wait = data;
  if (nf_monotonic_seconds() < wait->next_check || syscall(SYS_gettid) != getpid()) return false;
  PyGILState_STATE lock = PyGILState_Ensure();
  bool raised = PyErr_Occurred() || PyErr_CheckSignals() != 0;
  PyGILState_Release(lock);
  wait->next_check = nf_monotonic_seconds() + SECONDS_BETWEEN_CHECKS;
  return raised;
}

void nf_py_begin_wait(nf_py_wait *wait) {
  *wait = (nf_py_wait){{a_handler_raised, wait}, PyEval_SaveThread()};
  nf_begin_watch(&wait->watch);
}

void nf_py_end_wait(const nf_py_wait *wait) {
  nf_end_watch(&wait->watch);
  PyEval_RestoreThread(wait->thread);
}
