// Device memory. Each allocation has a stretch of the address space to itself, so the upper bits
// of an address are an index.
#include "heap.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "support.h"

enum { STRETCH_BITS = 38 };
#define FIRST_ADDRESS ((uint64_t)1 << 56)
#define LARGEST_SIZE ((uint64_t)1 << (STRETCH_BITS - 1))
// Aligned to the 256 bytes that the driver promises and no more, and about to carry into bit 32.
#define START_IN_STRETCH (((uint64_t)1 << 36) - 256)

static allocation *allocations; // freed ones have no bytes
static size_t allocation_count;

static unsigned char *obtain_bytes(size_t size) {
  if (size <= LARGEST_DENSE) return memset(allocate_zeroed(size), 0xff, size);
  void *bytes =
      mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return bytes == MAP_FAILED ? NULL : bytes;
}

allocation *new_allocation(size_t size, int device) {
  unsigned char *bytes = size <= LARGEST_SIZE ? obtain_bytes(size) : NULL;
  if (!bytes) return NULL;
  uint64_t address =
      FIRST_ADDRESS + ((uint64_t)allocation_count << STRETCH_BITS) + START_IN_STRETCH;
  APPEND(allocations, allocation_count, (allocation){address, size, device, bytes});
  return &allocations[allocation_count - 1];
}

void free_allocation(allocation *memory) {
  if (memory->size <= LARGEST_DENSE)
    free(memory->bytes);
  else
    munmap(memory->bytes, memory->size);
  memory->bytes = NULL;
}

void free_allocations_of(int device) {
  for (size_t i = 0; i < allocation_count; i++)
    if (allocations[i].bytes && allocations[i].device == device) free_allocation(&allocations[i]);
}

void back_graph_allocations(void) {
  for (size_t i = 0; i < allocation_count; i++) allocations[i].awaits_graph = false;
}

void reset_traffic(void) {
  for (size_t i = 0; i < allocation_count; i++) allocations[i].traffic = (nf_standin_traffic){0};
}

allocation *nearest_allocation(uint64_t address) {
  uint64_t index = (address - FIRST_ADDRESS) >> STRETCH_BITS;
  return index < allocation_count && allocations[index].bytes ? &allocations[index] : NULL;
}

allocation *find_allocation(uint64_t address) {
  allocation *memory = nearest_allocation(address);
  return memory && address - memory->address < memory->size ? memory : NULL;
}
