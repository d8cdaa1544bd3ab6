// See interruption.h. A watch belongs to a thread, since threads that share a spec are interrupted
// one by one.
#include "interruption.h"

static _Thread_local nf_watch *innermost;

void nf_begin_watch(nf_watch *watch) {
  watch->outer = innermost;
  innermost = watch;
}

void nf_end_watch(const nf_watch *watch) { innermost = watch->outer; }

bool nf_interrupted(void) {
  nf_watch *watch = innermost;
  if (watch && !watch->stopped) watch->stopped = watch->wants_to_stop(watch->data);
  return watch && watch->stopped;
}
