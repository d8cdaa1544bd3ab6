// See workshop.h.
#include "workshop.h"

#include <math.h>
#include <signal.h>

enum { MAX_HELPERS = 15 };

typedef struct {
  const nf_workshop *workshop;
  nf_built *const *drafts;
  int count;
  atomic_int next;
} job_queue;

typedef struct {
  job_queue *queue;
  bool is_caller;
  double slowest;
  pthread_t thread;
} worker;

static void *work(void *data) {
  worker *w = data;
  job_queue *queue = w->queue;
  const nf_workshop *workshop = queue->workshop;
  nf_builder builder = *workshop->builder;
  builder.warn = NULL; // the host expects it once, and on its own thread
  for (int index; (index = queue->next++) < queue->count;) {
    double start = workshop->now(workshop->data);
    if (start + fmax(workshop->build_seconds, w->slowest) > workshop->deadline) break;
    nf_module_build(queue->drafts[index], &builder, NULL);
    w->slowest = fmax(w->slowest, workshop->now(workshop->data) - start);
    if (w->is_caller && !workshop->goes_on(workshop->data)) queue->next = queue->count;
  }
  return NULL;
}

// They block every signal, so that the host's handlers run on the host's threads.
static int start_helpers(worker *helpers, int wanted, job_queue *queue) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int started = 0;
  for (; started < wanted && started < MAX_HELPERS; started++) {
    helpers[started] = (worker){queue};
    if (pthread_create(&helpers[started].thread, NULL, work, &helpers[started]) != 0) break;
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return started;
}

void nf_build_all(nf_workshop *workshop, nf_built *const *drafts, int count) {
  job_queue queue = {workshop, drafts, count};
  worker caller = {&queue, true}, helpers[MAX_HELPERS];
  int threads = nf_available_threads();
  int started = start_helpers(helpers, (threads < count ? threads : count) - 1, &queue);
  work(&caller);
  double slowest = caller.slowest;
  for (int i = 0; i < started; i++) {
    pthread_join(helpers[i].thread, NULL);
    slowest = fmax(slowest, helpers[i].slowest);
  }
  // It falls slowly, since a batch of cache hits says nothing of the next compile.
  workshop->build_seconds = fmax(slowest, workshop->build_seconds) / 2 + slowest / 2;
}
