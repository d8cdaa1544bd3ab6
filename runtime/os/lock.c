// See lock.h. The first thread of each process to come sets the mutex up afresh.
#include "lock.h"

#include <sched.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

static pthread_mutex_t *mutex_of(nf_lock *lock) {
  pid_t self = getpid();
  for (pid_t seen; (seen = lock->process) != self;)
    if (seen != -self && atomic_compare_exchange_strong(&lock->process, &seen, -self)) {
      pthread_mutexattr_t kind;
      pthread_mutexattr_init(&kind);
      pthread_mutexattr_settype(&kind, PTHREAD_MUTEX_RECURSIVE);
      pthread_mutex_init(&lock->mutex, &kind);
      pthread_mutexattr_destroy(&kind);
      lock->process = self;
    } else {
      sched_yield();
    }
  return &lock->mutex;
}

void nf_lock_take(nf_lock *lock) { pthread_mutex_lock(mutex_of(lock)); }

bool nf_lock_take_unless(nf_lock *lock, bool (*gives_up)(void)) {
  enum { SECOND = 1000000000, INTERVAL = SECOND / 50 };
  if (pthread_mutex_trylock(mutex_of(lock)) == 0) return true;
  while (!gives_up()) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += (until.tv_nsec + INTERVAL) / SECOND;
    until.tv_nsec = (until.tv_nsec + INTERVAL) % SECOND;
    if (pthread_mutex_timedlock(mutex_of(lock), &until) == 0) return true;
  }
  return false;
}

void nf_lock_release(nf_lock *lock) { pthread_mutex_unlock(&lock->mutex); }
