#include "blocks.h"

#include "generator/lower/loops/scales.h"
#include "generator/lower/parts.h"

static const nf_expr *find_magnitude(nf_loop_builder *b, const nf_node *blocks) {
  const nf_node *value = blocks->args[0];
  nf_variable(b->ir, "vec", "magnitude", EXPR("0"));
  nf_unrolled(b, "lane", "WIDTH");
  nf_accumulate(b->ir, NF_ABSMAXES, NF_IN_LANES, EXPR("magnitude"),
                EXPR(value->axes & b->run ? "%s_batch[lane]" : "%s", nf_name_of(b, value)));
  nf_end(b->ir);
  return EXPR("nf_block_absmax(magnitude, %d / WIDTH)", blocks->span);
}

void nf_build_cuda_scales(nf_loop_builder *b, const nf_nest *nest) {
  const nf_pass *pass = nest->pass;
  const nf_expr *magnitude = find_magnitude(b, pass->blocks);
  NF_EACH(value, nest->values)
    if (value->value.loop == NF_SCALES)
      nf_let(b->ir, value->type, value->name, value->expr ? value->expr : magnitude);
  NF_EACH(store, pass->stores) {
    if (nf_part_of_store(b->program, pass, *store) != NF_SCALES) continue;
    nf_if(b->ir, EXPR("$ && first % %d == 0", nf_given(b, store->slot), pass->blocks->span));
    nf_store_value(b, *store, NF_ONE, nf_place_scale(b, store->slot, EXPR("first")),
                   EXPR("%s", nf_name_of(b, store->value)), NULL);
    nf_end(b->ir);
  }

  nf_unrolled(b, "lane", "WIDTH");
  NF_EACH(value, nest->values) {
    if (value->value.loop == NF_TAIL && value->value.later_loops >> NF_SCALED & 1)
      nf_let(b->ir, value->type, value->name, EXPR("%s_batch[lane]", value->name));
    if (value->value.loop == NF_SCALED) nf_let(b->ir, value->type, value->name, value->expr);
  }
  NF_EACH(store, pass->stores)
    if (nf_part_of_store(b->program, pass, *store) == NF_SCALED)
      nf_set(b->ir, EXPR("%s_staged[lane]", b->slots[store->slot].name), "=",
             EXPR("%s", nf_name_of(b, store->value)));
  nf_end(b->ir);
}
