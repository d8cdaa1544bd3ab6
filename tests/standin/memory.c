// Loads and stores: finds the bytes behind each lane's address, checks the access and counts it.
#include <inttypes.h>
#include <string.h>

#include "machine.h"
#include "numbers.h"

enum { SECTOR_SIZE = 32 };

#define ILLEGAL(where, ...) fault(where, NF_CU_ERROR_ILLEGAL_ADDRESS, __VA_ARGS__)

// One instruction of one warp. An aligned access lies within a single sector.
typedef struct {
  site where;
  bool store;
  uint32_t size, sector_count;
  uint64_t highest_sector, sectors[LANES];
  allocation *memory; // that the last lane used
  bool atomic;
} request;

static const char *verb(const request *r) { return r->store ? "store" : "load"; }

static bool is_new_sector(request *r, uint64_t sector) {
  if (sector > r->highest_sector)
    r->highest_sector = sector;
  else
    for (uint32_t i = r->sector_count; i-- > 0;)
      if (r->sectors[i] == sector) return false;
  r->sectors[r->sector_count++] = sector;
  return true;
}

static bool fits(uint64_t offset, uint32_t size, uint64_t total) {
  return offset < total && size <= total - offset;
}

static allocation *owner_of(const request *r, uint64_t address) {
  allocation *memory = nearest_allocation(address);
  if (!memory)
    ILLEGAL(r->where, "global %s at 0x%" PRIx64 " is in no live allocation", verb(r), address);
  if (memory->device != r->where.warp->machine->launch->device)
    ILLEGAL(r->where, "global %s from memory of another device, %d", verb(r), memory->device);
  if (!fits(address - memory->address, r->size, memory->size))
    ILLEGAL(r->where, "global %s out of bounds: %u bytes at offset %" PRId64 " of %zu", verb(r),
            r->size, (int64_t)(address - memory->address), memory->size);
  return memory;
}

static unsigned char *locate_global(request *r, uint64_t address) {
  if (!r->memory || !fits(address - r->memory->address, r->size, r->memory->size))
    r->memory = owner_of(r, address);
  allocation *memory = r->memory;
  check_global(r->where, memory, address - memory->address, r->size, r->store);
  nf_standin_accesses *counts = r->store ? &memory->traffic.stores : &memory->traffic.loads;
  counts->sectors += is_new_sector(r, address / SECTOR_SIZE);
  counts->bytes[__builtin_ctz(r->size)] += r->size;
  return memory->bytes + (address - memory->address);
}

static unsigned char *locate_shared(const request *r, uint64_t address) {
  const machine *m = r->where.warp->machine;
  for (const shared_region *region = m->regions; region < m->regions + m->region_count; region++) {
    uint64_t offset = address - region->extent.start;
    if (!fits(offset, r->size, region->extent.size)) continue;
    if (r->atomic)
      check_shared_atomic(r->where, region->history + offset, r->size);
    else
      check_shared(r->where, region->history + offset, r->size - r->where.op->idle_bytes, r->store);
    return region->bytes + offset;
  }
  ILLEGAL(r->where, "shared %s out of bounds: %u bytes at 0x%" PRIx64, verb(r), r->size, address);
}

static unsigned char *locate_parameter(const request *r, uint64_t address) {
  const launch *work = r->where.warp->machine->launch;
  if (r->store) ILLEGAL(r->where, "store to a parameter");
  if (!fits(address, r->size, work->kernel->parameter_size))
    ILLEGAL(r->where, "parameter load out of bounds: %u bytes at offset %" PRId64 " of %u", r->size,
            (int64_t)address, work->kernel->parameter_size);
  return work->parameters + address;
}

static unsigned char *locate(request *r, uint32_t lane) {
  const instruction *op = r->where.op;
  operand base = op->sources[0];
  uint64_t address =
      (r->where.warp->slots[base.slot][lane] + op->offset) & low_bits(base.type.bits);
  r->where.lane = lane;
  if (address & (r->size - 1))
    fault(r->where, NF_CU_ERROR_MISALIGNED_ADDRESS, "misaligned %s: %u bytes at 0x%" PRIx64,
          verb(r), r->size, address);
  if (op->space == SHARED) return locate_shared(r, address);
  if (op->space == PARAMETER) return locate_parameter(r, address);
  if (op->space == GENERIC && address - SHARED_WINDOW <= UINT32_MAX)
    return locate_shared(r, address - SHARED_WINDOW);
  if (op->space == GENERIC && address - PARAMETER_WINDOW <= UINT32_MAX)
    return locate_parameter(r, address - PARAMETER_WINDOW);
  return locate_global(r, address);
}

// Constant sizes make each copy a single move. The host is little-endian, as the device is.
static inline void copy_element(void *to, const void *from, size_t size) {
  switch (size) {
  case 1: memcpy(to, from, 1); break;
  case 2: memcpy(to, from, 2); break;
  case 4: memcpy(to, from, 4); break;
  default: memcpy(to, from, 8);
  }
}

void run_load(warp *w, const instruction *op, uint32_t lanes) {
  type element = op->types[0];
  size_t size = element.bits / 8;
  request r = {{w, op}, false, (uint32_t)size * op->vector};
  EACH_LANE(lane, lanes) {
    const unsigned char *bytes = locate(&r, lane);
    for (size_t i = 0; i < op->vector; i++) {
      uint64_t value = 0;
      copy_element(&value, bytes + i * size, size);
      w->slots[op->results[i].slot][lane] = extend(value, element);
    }
  }
}

void run_store(warp *w, const instruction *op, uint32_t lanes) {
  size_t size = op->types[0].bits / 8;
  request r = {{w, op}, true, (uint32_t)size * op->vector};
  EACH_LANE(lane, lanes) {
    unsigned char *bytes = locate(&r, lane);
    for (size_t i = 0; i < op->vector; i++)
      copy_element(bytes + i * size, &w->slots[op->sources[1 + i].slot][lane], size);
  }
}

// It moves and counts nothing, but must stay within an allocation as a load must.
void run_prefetch(warp *w, const instruction *op, uint32_t lanes) {
  request r = {{w, op}, false, 1};
  EACH_LANE(lane, lanes) {
    uint64_t address = w->slots[op->sources[0].slot][lane] + op->offset;
    r.where.lane = lane;
    if (!r.memory || !fits(address - r.memory->address, r.size, r.memory->size))
      r.memory = owner_of(&r, address);
  }
}

// On shared memory only.
static void run_atomic(warp *w, const instruction *op, uint32_t lanes, bool add) {
  size_t size = op->types[0].bits / 8;
  request r = {{w, op}, true, (uint32_t)size, .atomic = true};
  EACH_LANE(lane, lanes) {
    unsigned char *bytes = locate(&r, lane);
    uint64_t old = 0, given = w->slots[op->sources[1].slot][lane] & low_bits(op->types[0].bits);
    copy_element(&old, bytes, size);
    uint64_t result = add ? old + given : given < old ? given : old;
    copy_element(bytes, &result, size);
    w->slots[op->results[0].slot][lane] = old;
  }
}

void run_atomic_add(warp *w, const instruction *op, uint32_t lanes) {
  run_atomic(w, op, lanes, true);
}

void run_atomic_min(warp *w, const instruction *op, uint32_t lanes) {
  run_atomic(w, op, lanes, false);
}
