// See workshop.h.
#include "workshop.h"

#include <math.h>

#include "jobs.h"

typedef struct {
  nf_workshop *workshop;
  nf_built *const *drafts;
  double slowest[NF_MAX_WORKERS];
} batch;

// A draft that fails is only left out. Failing the job is how the batch is cut short.
static nf_status build_draft(void *data, int index, int worker, nf_error *error) {
  batch *b = data;
  nf_workshop *workshop = b->workshop;
  double start = workshop->now(workshop->data), *slowest = &b->slowest[worker];
  if (start + fmax(workshop->build_seconds, *slowest) > workshop->deadline) return NF_ERROR_SYSTEM;
  nf_builder builder = *workshop->builder;
  builder.warn = NULL; // the host expects it once, and on its own thread
  nf_status status = nf_module_build(b->drafts[index], &builder, error);
  if (status == NF_ERROR_MEMORY) return status;
  if (status == NF_ERROR_COMPILE && !atomic_exchange(&workshop->compiler_failed, true))
    workshop->failure = *error;
  *slowest = fmax(*slowest, workshop->now(workshop->data) - start);
  return worker || workshop->goes_on(workshop->data) ? NF_OK : NF_ERROR_SYSTEM;
}

bool nf_build_all(nf_workshop *workshop, nf_built *const *drafts, int count) {
  batch b = {workshop, drafts};
  nf_status status = nf_run_jobs(build_draft, &b, count, NULL);
  double slowest = 0;
  for (int worker = 0; worker < NF_MAX_WORKERS; worker++)
    slowest = fmax(slowest, b.slowest[worker]);
  // It falls slowly, since a batch of cache hits says nothing of the next compile.
  workshop->build_seconds = fmax(slowest, workshop->build_seconds) / 2 + slowest / 2;
  return status != NF_ERROR_MEMORY;
}
