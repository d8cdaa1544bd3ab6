// nf_parallel_for on OpenMP.
#include <normforge/openmp.h>

#include <omp.h>
#include <pthread.h>

// A child inherits libgomp's record of its threads but not the threads, and waits for them forever.
// Any code in the parent may have started them, so every child counts. The flag is written only
// while the child has one thread.
static bool is_forked_child;

static void note_fork(void) { is_forked_child = true; }

__attribute__((constructor)) static void watch_forks(void) {
  pthread_atfork(NULL, NULL, note_fork);
}

static void run_share(int first, int step, int count, nf_task *task, void *data) {
  for (int64_t index = first; index < count; index += step) task(data, (int)index);
}

void nf_openmp_parallel_for(void *pool, int count, nf_task *task, void *data) {
  (void)pool;
  if (count <= 1 || is_forked_child || omp_in_parallel()) {
    run_share(0, 1, count, task, data);
    return;
  }
  // Not num_threads(count): libgomp ends the threads that a smaller team leaves out and starts new
  // ones for the next larger team, which costs far more than waking a thread that has no task.
#pragma omp parallel
  run_share(omp_get_thread_num(), omp_get_num_threads(), count, task, data);
}
