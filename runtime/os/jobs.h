// Running compiles side by side, for the tuner, packs and libraries.
#ifndef NF_OS_JOBS_H
#define NF_OS_JOBS_H

#include <normforge/normforge.h>

enum { NF_MAX_WORKERS = 64 };

// Calls with one `worker` never overlap, and worker 0 is the calling thread.
typedef nf_status nf_job(void *data, int index, int worker, nf_error *error);

// Starts the jobs in order, on all the processors that are available, and none after one has
// failed. Gives the failure of the lowest index, which does not depend on timing. An interruption
// of the calling thread reaches the jobs on the others.
nf_status nf_run_jobs(nf_job *job, void *data, int count, nf_error *error);

#endif
