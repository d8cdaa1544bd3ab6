// Where a run's tasks go. A second pool beside a framework's own would fight it for the cores.
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>

#include "extension.h"

typedef struct {
  nf_task *task;
  void *data;
  int count;
  atomic_int next;
} work;

// ---- PyTorch 2.10 and later

typedef int32_t torch_parallel_for(int64_t begin, int64_t end, int64_t grain,
                                   void (*run)(int64_t begin, int64_t end, void *data), void *data);

static void run_range(int64_t begin, int64_t end, void *data) {
  const work *all = data;
  for (int64_t index = begin; index < end; index++) all->task(all->data, (int)index);
}

static void on_torch_threads(void *pool, int count, nf_task *task, void *data) {
  work all = {task, data, count};
  ((torch_parallel_for *)((nf_py_pool *)pool)->entry)(0, count, 1, run_range, &all);
}

// ---- Any other library that is built on OpenMP

typedef void gomp_parallel(void (*run)(void *data), void *data, unsigned threads, unsigned flags);

static void take_tasks(void *data) {
  work *all = data;
  for (int index; (index = atomic_fetch_add(&all->next, 1)) < all->count;)
    all->task(all->data, index);
}

static void on_openmp_threads(void *pool, int count, nf_task *task, void *data) {
  work all = {task, data, count};
  ((gomp_parallel *)((nf_py_pool *)pool)->entry)(take_tasks, &all, 0, 0);
}

// ---- A library with no threads. These leave nothing behind, so a fork is safe.

enum { MAX_NEW_THREADS = 255 };

static void *start(void *data) {
  take_tasks(data);
  return NULL;
}

static void on_new_threads(void *pool, int count, nf_task *task, void *data) {
  (void)pool;
  work all = {task, data, count};
  pthread_t threads[MAX_NEW_THREADS];
  int started = 0;
  while (started < count - 1 && started < MAX_NEW_THREADS &&
         pthread_create(&threads[started], NULL, start, &all) == 0)
    started++;
  take_tasks(&all);
  while (started) pthread_join(threads[--started], NULL);
}

// ----

// Python loads extensions with RTLD_LOCAL, so their symbols are reached only through a handle.
void nf_py_pool_init(nf_py_pool *pool, const char *library) {
  void *handle = library ? dlopen(library, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  void *torch = handle ? dlsym(handle, "torch_parallel_for") : NULL;
  void *openmp = handle ? dlsym(handle, "GOMP_parallel") : NULL;
  pool->parallel_for = torch ? on_torch_threads : openmp ? on_openmp_threads : on_new_threads;
  pool->entry = (void (*)(void))(torch ? torch : openmp);
}
