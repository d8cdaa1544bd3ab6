// A kernel as a spec defines it: its slots, its graph, and the values that it stores.
#ifndef NF_GENERATOR_GRAPH_DEFINITION_H
#define NF_GENERATOR_GRAPH_DEFINITION_H

#include "graph.h"

// docs/spec.md states these.
enum { NF_MAX_VALUES = 500, NF_MAX_RANK = 8 };

typedef struct nf_path {
  const char *text;
  const struct nf_path *next;
} nf_path;

typedef struct {
  int slot;
  nf_node *value;
  bool accumulate; // add to what the tensor holds
} nf_store;

typedef struct {
  int rank;
  int64_t extent[NF_MAX_RANK];
} nf_shape;

enum { NF_X }; // the slot of x

// What may differ among kernels that come from one tracing.
typedef struct {
  nf_layout layout;
  int32_t backward;
  nf_dtype dtypes[NF_MAX_SLOTS]; // by traced slot
} nf_settings;

typedef struct nf_definition {
  // derive.c makes a kernel from these two. One that is only traced has neither, and no gradients.
  const struct nf_definition *traced;
  nf_settings settings;

  nf_signature signature;
  int line;          // of the spec
  const char *steps; // their names, for people
  const char *body;  // the steps and the settings that never differ, as a spec would have them
  bool states_dtype, states_layout;
  uint64_t norm_parameters; // the slots of the norms' own tensors, such as gamma and beta
  bool invariant;
  nf_shape *shapes;
  int shape_count;
  const nf_path *c_files; // all that its spec read, includes too; some may be there twice

  nf_graph *graph;
  nf_store stores[NF_MAX_SLOTS];
  int store_count;
  nf_axes plural; // as in nf_limits

  // Of one that is traced: the same steps with training = false, if that changes the graph.
  const struct nf_definition *evaluation;
  struct nf_definition *next;
} nf_definition;

// What its swaps, blocks and norms ask of a problem.
nf_limits nf_limits_of(const nf_definition *kernel);

// Fails unless the kernel may have that many channels.
void nf_check_width(nf_arena *arena, const nf_definition *kernel, int64_t channels);

// The kernel's channels, given the shape of x. Negative if x is doubled, and its own are odd.
int64_t nf_channels_of(const nf_signature *kernel, const nf_shape *x);

static inline int nf_channel_dimension(nf_layout layout, const nf_shape *x) {
  return layout == NF_CHANNELS_FIRST && x->rank > 1 ? 1 : x->rank - 1;
}

// Whether some node of its graph has that operation.
bool nf_uses(const nf_definition *kernel, nf_op op);

#endif
