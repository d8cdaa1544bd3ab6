// The bookkeeping of a program: its passes' results, and its buffers.
#include "program.h"

#include <string.h>

// A private buffer up to this size goes on the stack, so that plain norms need no workspace.
enum { MAX_STACK_BYTES = 2048 };

// On CUDA they go in shared memory, of which they leave enough to stage a block's lanes.
enum { STAGING_BYTES = 16 * 1024, SHARED_ALIGNMENT = 16 };

nf_nodes nf_results_of(nf_arena *arena, const nf_pass *pass) {
  nf_nodes results = {0};
  NF_EACH(term, pass->terms) {
    for (int i = 0; i < 2 && term->factors[i]; i++) NF_APPEND(arena, results, term->factors[i]);
    if (term->weight) NF_APPEND(arena, results, term->weight);
  }
  for (int i = 0; i < pass->stores.count; i++)
    NF_APPEND(arena, results, pass->stores.items[i].value);
  for (int i = 0; i < pass->keeps.count; i++) NF_APPEND(arena, results, pass->keeps.items[i].node);
  if (pass->blocks) NF_APPEND(arena, results, pass->blocks->args[0]);
  return results;
}

void nf_move_store(nf_arena *arena, nf_pass *from, int index, nf_pass *to) {
  nf_store *store = &from->stores.items[index];
  NF_APPEND(arena, to->stores, *store);
  memmove(store, store + 1, (size_t)(--from->stores.count - index) * sizeof *store);
}

// The items in a private buffer; 0 if that depends on a width that is not known yet.
static double private_items(const nf_program *program, nf_axes axes) {
  int64_t groups = program->computation.kernel->signature.groups;
  int64_t members = program->computation.variant.channels / groups;
  return (axes & NF_POSITIONS ? program->partition.tile : 1) *
         (double)(axes & NF_GROUPS ? groups : 1) * (double)(axes & NF_MEMBERS ? members : 1);
}

nf_buffer *nf_new_relay(nf_program *program, const char *owner) {
  nf_buffer *buffer = nf_new_buffer(program, NULL, owner, "relay", NF_ITEM_FLOAT, NF_ALL_AXES, 1);
  buffer->shape.shared = false;
  buffer->kept = true;
  return buffer;
}

nf_buffer *nf_new_register(nf_program *program, const char *owner, const char *role) {
  nf_arena *arena = program->computation.graph->arena;
  nf_buffer *buffer = NF_NEW(arena, nf_buffer, 1);
  buffer->name = nf_unique_name(arena, &program->names, nf_format(arena, "%s_%s", owner, role));
  buffer->shape = (nf_buffer_shape){.item_bytes = 4, .fan = 1};
  return buffer;
}

nf_buffer *nf_new_buffer(nf_program *program, nf_launch *launch, const char *owner,
                         const char *role, nf_item item, nf_axes axes, int fan) {
  static const int item_bytes[] = {4, 8, 2, 32};
  nf_arena *arena = program->computation.graph->arena;
  if (launch) axes &= ~(NF_SAMPLES | program->partition.single); // a tile has one index of each
  nf_buffer *buffer = NF_NEW(arena, nf_buffer, 1);
  buffer->name = nf_unique_name(arena, &program->names, nf_format(arena, "%s_%s", owner, role));
  buffer->item = item;
  buffer->shape = (nf_buffer_shape){axes, item_bytes[item], !launch, fan};
  if (launch) NF_APPEND(arena, launch->buffers, buffer);

  // Drawing writes past the end of its buffer, which only the workspace allows for.
  double items = launch && item != NF_ITEM_HALFWORD ? private_items(program, axes) * fan : 0;
  int shared_room = program->computation.target->shared_bytes - STAGING_BYTES;
  if (launch && items > 0 &&
      items * item_bytes[item] <=
          (nf_is_cuda(program) ? shared_room - launch->shared_bytes : MAX_STACK_BYTES)) {
    buffer->space = nf_is_cuda(program) ? NF_SHARED_MEMORY : NF_PRIVATE;
    buffer->items = (int64_t)items;
    buffer->shared_offset = launch->shared_bytes;
    launch->shared_bytes +=
        ((int)items * item_bytes[item] + SHARED_ALIGNMENT - 1) & -SHARED_ALIGNMENT;
    return buffer;
  }
  if (program->workspace.count == NF_MAX_BUFFERS)
    nf_fail(arena, "the kernel is too large: it needs more than %d buffers", NF_MAX_BUFFERS);
  buffer->space = NF_WORKSPACE;
  buffer->index = NF_APPEND(arena, program->workspace, buffer);
  return buffer;
}
