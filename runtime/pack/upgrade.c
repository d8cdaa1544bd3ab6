// Brings the compiled tables of a stored CPU module into this release's layout. Structs only grow
// at the end, so an old one is the start of a new one.
#include <normforge/fields.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "set.h"

typedef struct {
  size_t end, alignment;
} extent;

static void cover(extent *covered, size_t offset, size_t size) {
  if (offset + size > covered->end) covered->end = offset + size;
  if (size > covered->alignment) covered->alignment = size;
}

static void copy_start(void *row, const char *rows, int index, extent old) {
  size_t size = (old.end + old.alignment - 1) / old.alignment * old.alignment;
  memcpy(row, rows + (size_t)index * size, old.end);
}

#define UPGRADE(member, column, kind, low, high, since, fallback)                                  \
  if (version < (since))                                                                           \
    row->member = (fallback);                                                                      \
  else                                                                                             \
    cover(&old, (size_t)((char *)&row->member - (char *)row), sizeof row->member);

static void upgrade_buffer(nf_buffer_shape *row, const void *rows, int index, int version) {
  extent old = {0, 1};
  NF_BUFFER_FIELDS(UPGRADE)
  copy_start(row, rows, index, old);
}

static void upgrade_phase(nf_phase *row, const void *rows, int index, int version) {
  extent old = {0, 1};
  NF_PHASE_FIELDS(UPGRADE)
  copy_start(row, rows, index, old);
}

nf_module *nf_upgrade_module(const nf_module *stored) {
  size_t phase_count = (size_t)stored->phase_count, buffer_count = (size_t)stored->buffer_count;
  nf_module *row = calloc(1, sizeof *row + phase_count * sizeof(nf_phase) +
                                 buffer_count * sizeof(nf_buffer_shape));
  if (!row) return NULL;
  int version = stored->abi_version;
  extent old = {offsetof(nf_module, phases) + sizeof(void *), 1}; // the end of version 1
  NF_MODULE_FIELDS(UPGRADE)
  memcpy(row, stored, old.end);
  nf_phase *phases = (nf_phase *)(row + 1);
  nf_buffer_shape *buffers = (nf_buffer_shape *)(phases + phase_count);
  for (int i = 0; i < row->phase_count; i++) upgrade_phase(&phases[i], row->phases, i, version);
  for (int i = 0; i < row->buffer_count; i++) upgrade_buffer(&buffers[i], row->buffers, i, version);
  row->phases = phases;
  row->buffers = buffers;
  return row;
}
