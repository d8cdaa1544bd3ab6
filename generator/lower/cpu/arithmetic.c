#include "arithmetic.h"

#include "generator/graph/dtype.h"

// The counts are for a vector of one register, as nf_avx512.h has them. A rough cost of the graph
// serves where it is near enough.

static int to_widen(nf_dtype dtype) {
  return dtype == NF_F32 ? 0 : nf_dtype_bytes(dtype) == 2 ? 1 : 8;
}

static int to_store(nf_dtype dtype, const nf_node *value) {
  bool rounded = value->op == NF_ROUND && value->dtype == dtype;
  if (dtype == NF_BF16 && !rounded) return 3;
  return dtype == NF_I8 ? 5 : nf_dtype_bytes(dtype) == 1 ? 12 : to_widen(dtype);
}

static int to_compute(const nf_node *node) {
  switch (node->op) {
  case NF_LOAD: return to_widen(node->dtype);
  case NF_ROUND: return node->dtype == NF_F32 ? 0 : node->dtype == NF_F16 ? 2 : 4 - node->bounded;
  case NF_WHERE:
  case NF_DIV:
  case NF_SQRT: return 1;
  case NF_MIN:
  case NF_MAX: return node->args[0]->op == NF_CONSTANT || node->args[1]->op == NF_CONSTANT ? 1 : 3;
  case NF_SHORT_SIGMOID: return 11;
  default: return nf_cost_of(node);
  }
}

static int in_pass(const nf_program *program, const nf_pass *pass) {
  enum { TO_DRAW = 13, TO_READ_DRAW = 2 };
  int count = TO_DRAW * pass->draws.count;
  NF_EACH(value, pass->values) {
    if (!(value->node->axes & nf_vector_axis(program)) || value->loop == NF_SCALES) continue;
    if (!value->buffer)
      count += to_compute(value->node);
    else if (value->buffer->item == NF_ITEM_HALFWORD)
      count += TO_READ_DRAW;
  }
  NF_EACH(term, pass->terms)
    if (!term->weight) count += !!term->reduction->cells[0] + !!term->reduction->cells[1];
  NF_EACH(store, pass->stores) {
    const nf_slot *slot = &program->computation.slots[store->slot];
    if (!nf_holds_scales(slot)) count += to_store(slot->dtype, store->value);
  }
  return count;
}

double nf_instructions_of(const nf_program *program) {
  int count = 0;
  NF_EACH(launch, program->launches)
    NF_EACH(pass, (*launch)->passes)
      if ((*pass)->domain == program->computation.full) count += in_pass(program, *pass);
  return (double)count / program->computation.target->register_lanes;
}
