// Building a tuner's candidates, several at a time.
#ifndef NF_JIT_WORKSHOP_H
#define NF_JIT_WORKSHOP_H

#include <stdatomic.h>

#include "module.h"

typedef struct {
  const nf_builder *builder; // each build works with a copy
  double deadline;           // no build starts that would end after it
  double build_seconds;      // what one is expected to take; kept up to date
  void *data;
  double (*now)(void *data);   // called on any thread
  bool (*goes_on)(void *data); // called on the caller's
  atomic_bool compiler_failed;
  nf_error failure; // the first such
} nf_workshop;

// Builds the drafts on all the processors that are available. One that fails, or for which there
// is no time, is left without a module. False if memory ran out.
bool nf_build_all(nf_workshop *workshop, nf_built *const *drafts, int count);

#endif
