#include "scales.h"

const nf_expr *nf_place_scale(nf_loop_builder *b, int slot, const nf_expr *first) {
  const nf_slot *scales = &b->slots[slot];
  const nf_expr *tensor = nf_tensor(b, slot);
  const nf_expr *before =
      b->run != b->channel ? EXPR("group * $", nf_count(b, NF_MEMBERS, NF_OF_PROBLEM)) : NULL;
  nf_let(b->ir, "int64_t", "row_at", nf_offset(b, slot, (nf_at){.skip = NF_CHANNELS}));
  nf_let(b->ir, "int64_t", "block_at", EXPR("<uint64_t>($ + $) / %d", before, first, scales->span));
  if (!(scales->packing & NF_SWIZZLED))
    return EXPR("$[row_at + block_at * geometry->stride[%d][NF_MEMBER]]", tensor, slot);
  nf_let(b->ir, "int64_t", "row_blocks",
         EXPR("$ / %d", nf_count(b, b->channel, NF_OF_PROBLEM), scales->span));
  nf_do(b->ir, EXPR("nf_pad_swizzled($, %d, row_at, samples * positions, block_at, row_blocks)",
                    tensor, nf_dtype_bytes(scales->dtype)));
  return EXPR("$[nf_swizzled(row_at, block_at, row_blocks)]", tensor);
}
