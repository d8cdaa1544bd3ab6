// See jobs.h.
#include "jobs.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "host.h"
#include "interruption.h"

typedef struct {
  nf_job *job;
  void *data;
  int count;
  atomic_int next;
  atomic_bool interrupted;
  pthread_mutex_t lock; // guards the rest
  int failed;           // the job's index
  nf_status status;
  nf_error *error;
} job_queue;

typedef struct {
  job_queue *queue;
  int number;
  pthread_t thread;
} worker;

static void note_failure(job_queue *queue, int index, nf_status status, const nf_error *error) {
  queue->next = queue->count;
  pthread_mutex_lock(&queue->lock);
  if (!queue->status || index < queue->failed) {
    queue->failed = index;
    queue->status = status;
    if (queue->error) *queue->error = *error;
  }
  pthread_mutex_unlock(&queue->lock);
}

static void work(const worker *w) {
  job_queue *queue = w->queue;
  for (int index; (index = queue->next++) < queue->count;) {
    nf_error error = {""};
    nf_status status = queue->job(queue->data, index, w->number, &error);
    if (status) note_failure(queue, index, status, &error);
  }
}

static bool caller_was_interrupted(void *queue) { return ((job_queue *)queue)->interrupted; }

static void *help(void *data) {
  const worker *w = data;
  nf_watch watch = {caller_was_interrupted, w->queue};
  nf_begin_watch(&watch);
  work(w);
  nf_end_watch(&watch);
  return NULL;
}

static void await_helper(const worker *w) {
  while (pthread_tryjoin_np(w->thread, NULL) == EBUSY) {
    w->queue->interrupted = nf_interrupted();
    usleep(1000);
  }
}

// They block every signal, so that the host's handlers run on the host's threads. Gives the count
// of workers, with the caller.
static int start_helpers(worker *workers, int wanted, job_queue *queue) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int count = 1;
  for (; count < wanted && count < NF_MAX_WORKERS; count++) {
    workers[count] = (worker){queue, count};
    if (pthread_create(&workers[count].thread, NULL, help, &workers[count]) != 0) break;
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return count;
}

nf_status nf_run_jobs(nf_job *job, void *data, int count, nf_error *error) {
  job_queue queue = {job, data, count, .lock = PTHREAD_MUTEX_INITIALIZER, .error = error};
  worker workers[NF_MAX_WORKERS] = {{&queue}};
  int threads = nf_available_threads();
  int started = start_helpers(workers, threads < count ? threads : count, &queue);
  work(&workers[0]);
  while (--started) await_helper(&workers[started]);
  pthread_mutex_destroy(&queue.lock);
  return queue.status;
}
