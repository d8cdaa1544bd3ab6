// A child has none of its parent's other threads, whatever those were in the middle of. The sweeps
// fork while another thread is at each call of a task in turn, and do the same task in the child.
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "generator/spec/import_c.h"
#include "inject.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/os/files.h"
#include "tasks.h"

TestSuite(forks, .init = tasks_enter, .fini = tasks_leave);

typedef struct {
  const task *task;
  nf_status status;
} worker;

static sem_t paused;

// It cannot wait for the fork, which may be waiting for it.
static void pause_a_moment(void) {
  sem_post(&paused);
  usleep(2000);
}

static void *work(void *data) {
  worker *w = data;
  w->status = w->task->attempt(NULL);
  sem_post(&paused);
  return NULL;
}

// `wait` returns when it is time to fork, and `resume` lets the other thread go on.
static void fork_beside(const task *chosen, void (*wait)(void), void (*resume)(void)) {
  worker other = {chosen, WRONG_VALUE};
  pthread_t thread;
  cr_assert(sem_init(&paused, 0, 0) == 0 && pthread_create(&thread, NULL, work, &other) == 0);
  wait();
  pid_t child = fork();
  if (child == 0) {
    alarm(60);
    inject_stop();
    _exit(chosen->attempt(NULL));
  }
  int in_child = -1;
  waitpid(child, &in_child, 0);
  if (resume) resume();
  pthread_join(thread, NULL);
  cr_assert(in_child == 0 && other.status == NF_OK, "%s: child %d, parent %d", chosen->name,
            in_child, other.status);
}

static void await_the_pause(void) { sem_wait(&paused); }

static void sweep(const task *chosen, unsigned calls, long step) {
  if (NF_SANITIZED) {
    tasks_leave();
    cr_skip_test("AddressSanitizer may hang in a child forked while another thread allocates");
  }
  if (nf_setting("NORMFORGE_TEST_FULL")) step = 1;
  if (chosen->set_up) chosen->set_up();
  long count = 0;
  for (;; count++) {
    if (chosen->reset) chosen->reset();
    inject((fault){calls, .pause = pause_a_moment}, count * step);
    fork_beside(chosen, await_the_pause, NULL);
    if (!inject_stop()) break;
  }
  cr_assert(count > 0, "no call was reached");
  printf("injected %ld: %s, a fork\n", count, chosen->name);
  fflush(stdout);
}

Test(forks, opening_a_pack) { sweep(&using_a_pack, HEAP | SQLITE | LOADS, 23); }
Test(forks, sharing_a_pack) { sweep(&sharing_a_pack, HEAP | SQLITE | LOADS, 1); }
Test(forks, sharing_a_spec) { sweep(&using_a_record, HEAP | LOADS, 1); }

// A search that fails is made again each time.
static nf_status look_for_cuda(nf_error *error) {
  const nf_driver *driver;
  const nf_nvrtc *nvrtc;
  bool absent = nf_driver_open(&driver, error) == NF_ERROR_UNSUPPORTED &&
                nf_nvrtc_open(&nvrtc, 0, error) == NF_ERROR_COMPILE;
  return absent ? NF_OK : WRONG_VALUE;
}

Test(forks, looking_for_cuda) {
  setenv("NORMFORGE_LIBCUDA", "./none", 1);
  setenv("NORMFORGE_NVRTC", "./none", 1);
  sweep(&(task){"looking for CUDA", .attempt = look_for_cuda}, LOADS, 1);
}

static atomic_bool loading;

static void load_slowly(void) {
  loading = true;
  sem_post(&paused);
  usleep(100000);
  loading = false;
}

static nf_status look_for_libclang(nf_error *error) {
  (void)error;
  return nf_libclang_describe((char[512]){0}, 512) ? WRONG_VALUE : NF_OK;
}

// The child sees memory as it was at the moment of the fork.
static void assert_a_fork_waits_for(nf_status (*load)(nf_error *error)) {
  worker other = {&(task){.attempt = load}, WRONG_VALUE};
  pthread_t thread;
  inject((fault){LOADS, .pause = load_slowly}, 0);
  cr_assert(sem_init(&paused, 0, 0) == 0 && pthread_create(&thread, NULL, work, &other) == 0);
  await_the_pause();
  pid_t child = fork();
  if (child == 0) _exit(loading);
  int in_child = -1;
  waitpid(child, &in_child, 0);
  pthread_join(thread, NULL);
  cr_assert(inject_stop() && other.status == NF_OK);
  cr_expect_eq(in_child, 0, "the fork came in the middle of the load");
}

Test(forks, wait_for_the_driver_and_libclang_to_load) {
  setenv("NORMFORGE_LIBCUDA", "./none", 1);
  setenv("NORMFORGE_NVRTC", "./none", 1);
  setenv("NORMFORGE_LIBCLANG", "./none", 1);
  assert_a_fork_waits_for(look_for_cuda);
  assert_a_fork_waits_for(look_for_libclang);
}

static void await_the_compiler(void) { fixture_read("started"); }
static void resume_the_compiler(void) { fixture_write("resume", "\n"); }

Test(forks, during_a_compile) {
  cr_assert(mkfifo("started", 0600) == 0 && mkfifo("resume", 0600) == 0);
  fixture_compiler("stalling-cc", "if mkdir first; then echo >started; read -r go <resume; fi\n"
                                  "exec cc \"$@\"");
  open_scaling();
  fork_beside(&compiling, await_the_compiler, resume_the_compiler);
}
