#include "definition.h"

#include <inttypes.h>

static void ask_for_pairs(nf_limits *limits, int dim) {
  if (dim > limits->least) limits->least = dim;
  if (!dim && !limits->multiple) limits->multiple = 2;
}

nf_limits nf_limits_of(const nf_definition *kernel) {
  nf_limits limits = {.plural = kernel->plural};
  for (int id = 0; id < kernel->graph->count; id++) {
    const nf_node *node = kernel->graph->nodes[id];
    const nf_slot *slot = node->op == NF_LOAD ? &kernel->signature.slots[node->slot] : NULL;
    if (slot && nf_packing_of(slot) & NF_PER_PAIR) ask_for_pairs(&limits, slot->span);
    if (node->op == NF_SWAP) ask_for_pairs(&limits, node->span);
    if (node->op == NF_BLOCK_ABSMAX) limits.multiple = node->span;
  }
  return limits;
}

void nf_check_width(nf_arena *arena, const nf_definition *kernel, int64_t channels) {
  const nf_signature *signature = &kernel->signature;
  if (channels < 0)
    nf_fail(arena, "kernel '%s' takes the halves of x, which needs an even number of channels",
            signature->name);
  if (channels % signature->groups)
    nf_fail(arena, "the %" PRId64 " groups of kernel '%s' do not divide %" PRId64 " channels",
            signature->groups, signature->name, channels);
  nf_limits limits = nf_limits_of(kernel);
  int number;
  const char *fault = nf_width_fault(&limits, channels / signature->groups, &number);
  if (fault)
    nf_fail(arena, "kernel '%s' cannot have %" PRId64 " channels%s: %s %d", signature->name,
            channels / signature->groups, signature->groups > 1 ? " in a group" : "", fault,
            number);
}

int64_t nf_channels_of(const nf_signature *kernel, const nf_shape *x) {
  int64_t channels = x->extent[nf_channel_dimension(kernel->layout, x)];
  if (!(kernel->slots[NF_X].packing & NF_DOUBLED)) return channels;
  return channels % 2 ? -1 : channels / 2;
}

bool nf_uses(const nf_definition *kernel, nf_op op) {
  for (int id = 0; id < kernel->graph->count; id++)
    if (kernel->graph->nodes[id]->op == op) return true;
  return false;
}
