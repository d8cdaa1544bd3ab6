#include "pairs.h"

#include "generator/graph/dtype.h"

const nf_expr *nf_member_at(const nf_loop_builder *b, nf_at at) {
  return at.flat && b->grouped ? EXPR("channel % $", nf_count(b, NF_MEMBERS, NF_OF_PROBLEM))
                               : nf_index(b, NF_MEMBERS);
}

const nf_expr *nf_paired_members(const nf_loop_builder *b, int span) {
  return span ? EXPR("%d", span) : nf_count(b, NF_MEMBERS, NF_OF_PROBLEM);
}

const nf_expr *nf_item_to_read(const nf_loop_builder *b, const nf_buffer *buffer, nf_at at) {
  if (!buffer->swap) return nf_item_at(b, buffer, at);
  return EXPR("%s[$ + nf_to_partner($, $, %d) * $]", buffer->name, nf_buffer_index(b, buffer, at),
              nf_member_at(b, at), nf_paired_members(b, buffer->swap->span),
              buffer->swap->interleaved, EXPR(b->channels_last ? "1" : "TILE"));
}

const nf_expr *nf_pair_row(const nf_loop_builder *b, int slot) {
  const nf_computation *computation = &b->program->computation;
  if (!(b->slots[slot].packing & NF_INDEXED))
    return EXPR("$ + $", nf_tensor(b, slot), nf_offset(b, slot, (nf_at){.skip = NF_MEMBERS}));
  int ids = nf_slot_named(computation, "position_ids");
  const nf_expr *id = EXPR("<int64_t>$[$]", nf_tensor(b, ids), nf_offset(b, ids, (nf_at){0}));
  return EXPR("nf_is_within($, $) ? $ + $ * $ : 0", id,
              nf_scalar(b, nf_slot_named(computation, "table_length")), nf_tensor(b, slot), id,
              nf_stride(b, slot, NF_POSITIONS));
}

const nf_expr *nf_pair_element(const nf_loop_builder *b, int slot, nf_at at) {
  const nf_slot *tensor = &b->slots[slot];
  const nf_expr *row = nf_pair_row(b, slot), *member = nf_member_at(b, at),
                *dim = nf_paired_members(b, tensor->span);
  const nf_expr *element =
      EXPR("$[nf_pair_of($, $, %d)]", row, member, dim, (tensor->packing & NF_INTERLEAVED) != 0);
  return EXPR("$ ? ($ ? $ : v_splat(0)) : v_splat(NF_NAN)",
              tensor->packing & NF_INDEXED ? row : NULL,
              tensor->span ? EXPR("$ < $", member, dim) : NULL,
              nf_access(b->arena, NF_ONE, nf_dtype_name(tensor->dtype), element, NULL, NULL));
}
