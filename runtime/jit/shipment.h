// What a library or a pack holds of a kernel: the choice of modules, and the source of each.
//
// For each target and direction there are general modules, which between them serve any problem;
// one specialised on each known width, with the default flags; and one for each tuned schedule.
#ifndef NF_JIT_SHIPMENT_H
#define NF_JIT_SHIPMENT_H

#include "cache.h"
#include "generator/lower/program.h"
#include "runtime/core/offer.h"

typedef struct {
  const nf_target *target;
  nf_offer offer;
  const char *schedule;      // its text
  const char *symbol;        // of a CPU's nf_module. No two modules of a kernel have the same
  const char *source;        // includes embedded headers by name: see nf_expand_includes
  const nf_program *program; // for the tables of a CUDA module, whose source has only its kernels
} nf_shipped;

typedef NF_LIST(nf_shipped) nf_shipment;

typedef struct {
  const nf_definition *kernel;
  const nf_target *target; // for CUDA, with an architecture
  const nf_shape *shapes;  // their widths are specialised on, as those of the kernel's own are
  int shape_count;
  const nf_cache *cache; // where the tuning records are; null for none
} nf_order;

// The same order and records always give the same modules, in the same sequence.
nf_shipment nf_ship(nf_arena *arena, const nf_order *order);

#endif
