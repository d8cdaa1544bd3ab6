#include "blocks.h"

#include "generator/graph/dtype.h"
#include "generator/lower/loops/scales.h"

enum { MOST_BLOCKS = 16 }; // in a stretch

const nf_expr *nf_scale_of_turn(const nf_loop_builder *b, const nf_pass *pass,
                                const nf_binding *value) {
  return EXPR("v_splat(%s_blocks[<uint64_t>turn / %d])", value->name,
              pass->blocks->span / b->lanes);
}

static void for_each_block(nf_loop_builder *b, const nf_pass *pass, nf_loop_kind kind) {
  nf_loop(b->ir, kind, "int64_t", "each", EXPR("0"), EXPR("taken / %d", pass->blocks->span),
          kind == NF_VECTORS ? EXPR("LANES") : NULL);
}

static void find_magnitudes(nf_loop_builder *b, const nf_pass *pass) {
  const nf_node *value = pass->blocks->args[0];
  int vectors = pass->blocks->span / b->lanes;
  nf_array(b->ir, "float", "magnitudes", EXPR("%d", MOST_BLOCKS))->value = EXPR("{0}");
  for_each_block(b, pass, NF_SERIAL);
  nf_set(b->ir, EXPR("magnitudes[each]"), "=",
         value->axes & b->run ? EXPR("nf_absmax_of_all(%s_batch + each * %d, %d)",
                                     nf_name_of(b, value), vectors, vectors)
                              : EXPR("v_absmax_of(%s)", nf_name_of(b, value)));
  nf_end(b->ir);
}

static void store_lanes(nf_loop_builder *b, const char *format, const char *array,
                        const char *value) {
  nf_add(b->ir,
         (nf_statement){NF_STORE,
                        nf_access(b->arena, NF_VECTOR, format, EXPR("%s[each]", array), NULL, NULL),
                        EXPR("%s", value)});
}

static void compute_scales(nf_loop_builder *b, const nf_nest *nest, const nf_store *store) {
  NF_EACH(value, nest->values)
    nf_array(b->ir, "float", TEXT("%s_blocks", value->name), EXPR("%d", MOST_BLOCKS));
  for_each_block(b, nest->pass, NF_VECTORS);
  NF_EACH(value, nest->values) {
    if (value->value.loop != NF_SCALES) continue;
    nf_let(b->ir, value->type, value->name,
           value->expr
               ? value->expr
               : nf_access(b->arena, NF_VECTOR, "f32", EXPR("magnitudes[each]"), NULL, NULL));
    if (value->value.later_loops)
      store_lanes(b, "f32", TEXT("%s_blocks", value->name), value->name);
  }
  if (store)
    store_lanes(b, nf_dtype_name(b->slots[store->slot].dtype), "scales",
                nf_name_of(b, store->value));
  nf_end(b->ir);
}

void nf_build_cpu_scales(nf_loop_builder *b, const nf_nest *nest) {
  const nf_pass *pass = nest->pass;
  const nf_store *store = NULL;
  NF_EACH(each, pass->stores)
    if (nf_holds_scales(&b->slots[each->slot])) store = each;
  find_magnitudes(b, pass);
  if (store)
    nf_array(b->ir, nf_dtype_c_type(b->slots[store->slot].dtype), "scales",
             EXPR("%d", MOST_BLOCKS));
  compute_scales(b, nest, store);
  if (!store) return;
  nf_if(b->ir, nf_given(b, store->slot));
  for_each_block(b, pass, NF_SERIAL);
  nf_set(b->ir, nf_place_scale(b, store->slot, EXPR("next + each * %d", pass->blocks->span)), "=",
         EXPR("scales[each]"));
  nf_end(b->ir);
  nf_end(b->ir);
}
