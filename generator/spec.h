// The first stage: runs a spec, and keeps the slots and the graph of each kernel that it defines.
#ifndef NF_GENERATOR_SPEC_H
#define NF_GENERATOR_SPEC_H

#include "graph.h"
#include "import_c.h"

// docs/spec.md states these.
enum { NF_MAX_SPEC_BYTES = 1 << 20, NF_MAX_KERNELS = 1000, NF_MAX_VALUES = 500, NF_MAX_RANK = 8 };

typedef struct {
  int slot;
  nf_node *value;
  bool accumulate; // add to what the tensor holds
} nf_store;

typedef struct {
  int rank;
  int64_t extent[NF_MAX_RANK];
} nf_shape;

typedef struct nf_definition {
  nf_signature signature;
  int line;          // of the spec
  const char *steps; // their names, for people
  bool invariant;
  nf_shape *shapes;
  int shape_count;
  const nf_path *c_files; // all that its spec read, includes too; some may be there twice

  nf_graph *graph;
  nf_node *norm; // or null
  nf_store stores[NF_MAX_SLOTS];
  int store_count;

  struct nf_definition *next;
} nf_definition;

// The first of a list of at least one. `path` names the spec in messages, and c_function looks for
// files beside it.
nf_definition *nf_read_spec(nf_arena *arena, const char *text, size_t size, const char *path);
nf_definition *nf_read_spec_file(nf_arena *arena, const char *path);

#endif
