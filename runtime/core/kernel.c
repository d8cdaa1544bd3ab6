// What a program may ask of any kernel.
#include "kernel.h"

#include <string.h>

const nf_signature *nf_kernel_signature(const nf_kernel *kernel) { return kernel->signature; }

int nf_kernel_slot(const nf_kernel *kernel, const char *name) {
  for (int slot = 0; name && slot < kernel->signature->slot_count; slot++)
    if (strcmp(kernel->signature->slots[slot].name, name) == 0) return slot;
  return -1;
}

void nf_kernel_defaults(const nf_kernel *kernel, nf_arg *args) {
  for (int index = 0; index < kernel->signature->slot_count; index++) {
    const nf_slot *slot = &kernel->signature->slots[index];
    args[index].u64 = 0;
    if (slot->role == NF_SCALAR && slot->dtype == NF_F32) args[index].f32 = slot->value;
  }
}
