// A mutex that a forked child can take even if a thread of the parent held it, as one does for the
// whole of a compile. What it guards must be usable at every moment, since the child inherits it
// half done. For the same reason its holder may take it again, as a Python signal handler does if
// it calls a kernel in the middle of a compile.
#ifndef NF_OS_LOCK_H
#define NF_OS_LOCK_H

#include <pthread.h>
#include <stdbool.h>
#include <sys/types.h>

// All zeros is ready for use, and it needs no destroying.
typedef struct {
  _Atomic pid_t process; // that the mutex was set up in; negated while it is being set up
  pthread_mutex_t mutex;
} nf_lock;

void nf_lock_take(nf_lock *lock);
void nf_lock_release(nf_lock *lock);

// While it waits it asks `gives_up` now and then. False means that the lock was not taken.
bool nf_lock_take_unless(nf_lock *lock, bool (*gives_up)(void));

#endif
