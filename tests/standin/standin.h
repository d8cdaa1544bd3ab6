// What the stand-in for libcuda.so.1 offers beyond the driver's interface.
//
// The stand-in interprets PTX, and fails on much that hardware lets pass. It has two devices, of
// the architecture in $NF_STANDIN_ARCH (default 90). A launch has finished when it returns, and
// returns its own fault, which does not stick. The host cannot dereference a device pointer.
#ifndef NF_STANDIN_H
#define NF_STANDIN_H

#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>

#include "constants.h"

enum { NF_STANDIN_LOGGED = 16 };

typedef struct {
  uint64_t launches;          // that ran: a captured one counts each time it is replayed
  uint64_t warp_instructions; // of PTX
  uint64_t lane_instructions; // including those whose guard was false
  uint64_t f64_instructions;  // the warp instructions that compute in f64, or convert to or from it
  nf_cu_stream last_stream;
  int last_device;
  struct {
    uint64_t warp_instructions, f64_instructions;
  } first[NF_STANDIN_LOGGED]; // the first launches, each by itself
} nf_standin_counters;

enum { NF_STANDIN_WIDTHS = 6 };

typedef struct {
  uint64_t sectors;                  // of 32 bytes, each counted once per warp instruction
  uint64_t bytes[NF_STANDIN_WIDTHS]; // bytes[i] were moved by accesses 2^i bytes wide
} nf_standin_accesses;

typedef struct {
  nf_standin_accesses loads, stores;
} nf_standin_traffic;

typedef struct {
  // Why this thread's last failed call failed. cuGetErrorString gives the same for that result.
  const char *(*failure)(void);
  // Zeroes the counters and the traffic of every allocation.
  void (*reset)(void);
  nf_standin_counters (*counters)(void);
  // What kernels did to the allocation that holds `pointer`. False if none does.
  bool (*traffic)(nf_cu_pointer pointer, nf_standin_traffic *traffic);
} nf_standin;

// Null when the driver is a real one.
static inline const nf_standin *nf_standin_of(const nf_driver *driver) {
  return dlsym(driver->library, "nf_standin_exports");
}

#endif
