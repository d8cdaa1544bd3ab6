// See forks.h. The counts belong to the process, as the state that they protect does.
#include "forks.h"

#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

// A fork waits no longer than this, since the call may be waiting for the fork: a constructor that
// forks holds the loader's lock, and before glibc 2.36 dlclose needs the lock of the fork handlers.
enum { PATIENCE_MILLISECONDS = 2000 };

static atomic_int calls, forks;
static _Thread_local int own_calls; // a call that forks, as a driver may, must not wait for itself

static void sleep_a_millisecond(void) { nanosleep(&(struct timespec){0, 1000000}, NULL); }

void nf_delay_forks(void) {
  for (calls++; forks; calls++) {
    calls--;
    while (forks) sleep_a_millisecond();
  }
  own_calls = 1;
}

void nf_allow_forks(void) {
  own_calls = 0;
  calls--;
}

static void before_fork(void) {
  forks++;
  for (int waited = 0; calls > own_calls && waited < PATIENCE_MILLISECONDS; waited++)
    sleep_a_millisecond();
}

static void in_parent(void) { forks--; }
static void in_child(void) {
  calls = own_calls;
  forks = 0;
}

__attribute__((constructor)) static void watch_forks(void) {
  pthread_atfork(before_fork, in_parent, in_child);
}
