// Makes chosen calls fail. The linker sends the libraries' allocations and file-system calls here
// (see tests.cmake), so the code under test is the code that ships. For one thread at a time.
#ifndef NF_TESTS_FAULTS_INJECT_H
#define NF_TESTS_FAULTS_INJECT_H

#include <stdbool.h>

#include "runtime/cuda/driver.h"

// Kinds of call.
enum {
  HEAP = 1 << 0, // allocations, except the next two kinds
  LUA = 1 << 1,
  SQLITE = 1 << 2,
  OPENS = 1 << 3,  // needs a descriptor
  WRITES = 1 << 4, // needs space
  REMOVES = 1 << 5,
  OTHER = 1 << 6,  // reading, closing and starting a process
  DEVICE = 1 << 7, // needs a GPU's memory
  LOADS = 1 << 8,  // dlopen, which can be paused but not failed
};

typedef struct {
  unsigned calls; // the kinds that count
  int reason;     // the errno to fail with; 0 kills the process, halfway through if it is a write
  bool lasts;     // every later call fails too
  void (*pause)(void); // if set, it is called in place of all that, and the call then goes ahead
} fault;

// Before SQLite's first use.
void inject_init(void);

// Lets `spared` calls pass, and strikes the next.
void inject(fault chosen, long spared);

// Whether it struck.
bool inject_stop(void);

// Sends the driver's allocations here too.
void inject_into_driver(const nf_driver *driver);

// From now on, when a file of this name appears, it is removed and the clock jumps by an hour.
void skip_ahead_at(const char *path);

// Blocks and mappings that were ever allocated, and those that are not yet freed.
long allocations_made(void);
long allocations_held(void);

long gpu_modules_loaded(void);

#endif
