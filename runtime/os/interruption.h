// Cutting a long call short. A caller sets a watch on its thread, and whatever waits for a
// compiler, a lock or another thread asks that watch every few milliseconds. With no watch, nothing
// is interrupted.
//
// An interrupted call fails with NF_ERROR_SYSTEM, and may remember nothing that it did not finish.
#ifndef NF_OS_INTERRUPTION_H
#define NF_OS_INTERRUPTION_H

#include "error.h"

typedef struct nf_watch {
  bool (*wants_to_stop)(void *data); // called only on the thread that began the watch
  void *data;
  bool stopped;
  struct nf_watch *outer;
} nf_watch;

// They nest, and only the innermost watch is asked.
void nf_begin_watch(nf_watch *watch);
void nf_end_watch(const nf_watch *watch);

// Once it is true, it stays so until the watch ends.
bool nf_interrupted(void);

#define NF_INTERRUPTED(error) NF_REPORT(error, NF_ERROR_SYSTEM, "interrupted")

#endif
