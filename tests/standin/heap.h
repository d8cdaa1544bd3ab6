// Device memory. Its addresses are not the host's, lie far apart and are never used twice.
#ifndef NF_STANDIN_HEAP_H
#define NF_STANDIN_HEAP_H

#include "standin.h"

// Up to this size an allocation starts full of 0xff. A larger one is sparse, and starts as zeros.
enum { LARGEST_DENSE = 256 << 20 };

typedef struct allocation {
  uint64_t address;
  size_t size;
  int device;
  unsigned char *bytes;
  nf_standin_traffic traffic;
  bool awaits_graph; // a capture allocated it, and no graph has been launched since
  uint64_t *history; // of each byte during a launch; see races.c
  struct allocation *next_watched;
} allocation;

// Null when there is no room.
allocation *new_allocation(size_t size, int device);
void free_allocation(allocation *memory);
void free_allocations_of(int device);
void back_graph_allocations(void);
void reset_traffic(void);

// The live allocation that holds the address, or null.
allocation *find_allocation(uint64_t address);
// The same, but the address may also be out of its bounds by some gigabytes.
allocation *nearest_allocation(uint64_t address);

#endif
