// See lock.h. The first thread of each process to come sets the mutex up afresh.
#include "lock.h"

#include <sched.h>
#include <stdatomic.h>
#include <unistd.h>

void nf_lock_take(nf_lock *lock) {
  pid_t self = getpid();
  for (pid_t seen; (seen = lock->process) != self;)
    if (seen != -self && atomic_compare_exchange_strong(&lock->process, &seen, -self)) {
      pthread_mutex_init(&lock->mutex, NULL);
      lock->process = self;
    } else {
      sched_yield();
    }
  pthread_mutex_lock(&lock->mutex);
}

void nf_lock_release(nf_lock *lock) { pthread_mutex_unlock(&lock->mutex); }
