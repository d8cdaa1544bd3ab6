#include "nest.h"

#include <ctype.h>

#include "generator/graph/dtype.h"
#include "pairs.h"

const char *nf_name_of(const nf_loop_builder *b, const nf_node *node) {
  return b->namer->names[node->id];
}

static const nf_term *earlier_twin(const nf_loop_builder *b, const nf_pass *pass,
                                   const nf_term *term) {
  const nf_node *const *own = term->factors;
  if (nf_is_cuda(b->program) || b->program->strategy != NF_PLANES) return NULL;
  for (const nf_term *other = pass->terms.items; other < term; other++) {
    const nf_node *const *its = other->factors;
    if (term->reduction->kind == NF_SUMS && other->reduction->kind == NF_SUMS &&
        term->reduction->along && other->reduction->along &&
        ((own[0] == its[0] && own[1] == its[1]) || (own[0] == its[1] && own[1] == its[0])))
      return other;
  }
  return NULL;
}

static void add_totals(nf_loop_builder *b, nf_nest *nest, const nf_term *term) {
  const nf_reduction *reduction = term->reduction;
  bool moments = reduction->kind == NF_MOMENTS;
  for (int i = 0; i < 2; i++) {
    if (!reduction->cells[i]) continue;
    const nf_node *second = i ? term->factors[0] : term->factors[1];
    nf_total total = {reduction,
                      moments ? NF_SUMS : reduction->kind,
                      reduction->totals[i],
                      reduction->cells[i],
                      reduction->lanes[i],
                      {EXPR("%s", nf_name_of(b, term->factors[0])),
                       second ? EXPR("%s", nf_name_of(b, second)) : NULL},
                      term->weight ? EXPR("%s", nf_name_of(b, term->weight)) : NULL};
    const nf_term *twin = earlier_twin(b, nest->pass, term);
    if (twin) total.name = twin->reduction->totals[0], total.is_shared = true;
    NF_APPEND(b->arena, nest->totals, total);
  }
}

static nf_nest *nest_of(nf_loop_builder *b, const nf_pass *pass, int number) {
  nf_nest *nest = NF_NEW(b->arena, nf_nest, 1);
  *nest = (nf_nest){pass, {pass->flat}, nf_bind_values(b->namer, pass), .number = number};
  NF_EACH(term, pass->terms) add_totals(b, nest, term);
  NF_EACH(retry, pass->retries) NF_APPEND(b->arena, nest->retries, nest_of(b, *retry, 0));
  return nest;
}

const nf_nest *nf_retry_of(const nf_nest *nest, const nf_reduction *moments) {
  nf_nest *const *retry = nest->retries.items;
  while ((*retry)->pass->terms.items->reduction != moments) retry++;
  return *retry;
}

nf_nests nf_nests_of(nf_loop_builder *b) {
  nf_nests nests = {0};
  NF_EACH(pass, b->launch->passes) NF_APPEND(b->arena, nests, nest_of(b, *pass, nests.count + 1));
  return nests;
}

static void add_inputs(const nf_loop_builder *b, const nf_pass *pass, bool tables,
                       nf_slot_list *slots) {
  NF_EACH(value, pass->values) {
    bool is_new = value->node->op == NF_LOAD && !value->buffer && value->node->axes == b->full &&
                  (tables || !nf_is_per_pair(&b->program->computation, value->node));
    NF_EACH(slot, *slots) is_new &= *slot != value->node->slot;
    if (is_new) NF_APPEND(b->arena, *slots, value->node->slot);
  }
}

void nf_add_inputs(const nf_loop_builder *b, const nf_pass *pass, nf_slot_list *slots) {
  add_inputs(b, pass, true, slots);
}

void nf_add_streams(const nf_loop_builder *b, const nf_pass *pass, nf_slot_list *slots) {
  add_inputs(b, pass, false, slots);
}

// ---- Values

// Only -0 adds nothing to every number.
const nf_expr *nf_or_neutral(const nf_loop_builder *b, int slot, const nf_expr *loaded) {
  const nf_slot *tensor = &b->slots[slot];
  double neutral = tensor->role == NF_INPUT && tensor->value == 0 ? -0.0 : tensor->value;
  return EXPR("$ ? $ : v_splat(%s)", nf_given(b, slot), loaded, nf_float_text(b->arena, neutral));
}

nf_draw nf_draw_of(const nf_loop_builder *b, const nf_node *node) {
  const nf_computation *computation = &b->program->computation;
  return (nf_draw){nf_scalar(b, node->args[0]->slot),
                   EXPR("$ + %d", nf_scalar(b, nf_slot_named(computation, "offset")), node->slot),
                   nf_scalar(b, nf_slot_named(computation, "seed"))};
}

const nf_expr *nf_uniform(const nf_loop_builder *b, const nf_binding *value, nf_at at) {
  if (value->expr) return value->expr;
  const nf_node *node = value->value.node;
  if (value->value.buffer)
    return nf_access(b->arena, NF_ONE, "f32", nf_item_to_read(b, value->value.buffer, at), NULL,
                     NULL);
  if (node->op == NF_INDEX) return EXPR("v_splat(<float>$)", nf_index(b, node->axes));
  if (node->op == NF_EXTENT)
    return EXPR("v_splat(<float>$)", nf_count(b, node->counted, NF_OF_PROBLEM));
  if (nf_is_per_pair(&b->program->computation, node)) return nf_pair_element(b, node->slot, at);
  int slot = value->slot;
  if (slot < 0) {
    nf_draw draw = nf_draw_of(b, node);
    return EXPR("v_splat($ > 0 ? nf_draw_one(<uint64_t>sample, $, $) : 0)", draw.p, draw.offset,
                draw.seed);
  }
  if (b->slots[slot].role == NF_SCALAR) return EXPR("v_splat($)", nf_scalar(b, slot));
  const nf_expr *element = EXPR("$[$]", nf_tensor(b, slot), nf_offset(b, slot, at));
  return nf_or_neutral(
      b, slot,
      nf_access(b->arena, NF_ONE, nf_dtype_name(b->slots[slot].dtype), element, NULL, NULL));
}

const nf_expr *nf_drawn_line(const nf_loop_builder *b) {
  if (b->channels_last) return EXPR("sample * positions + position");
  const nf_expr *members = nf_count(b, NF_MEMBERS, NF_OF_PROBLEM);
  return EXPR("sample * $ + $", nf_count(b, b->channel, NF_OF_PROBLEM),
              b->grouped ? EXPR("group * $ + member", members) : EXPR("channel"));
}

const nf_expr *nf_drawn_length(const nf_loop_builder *b) {
  return nf_count(b, b->channels_last ? b->channel : NF_POSITIONS, NF_OF_PROBLEM);
}

// ---- Stores

void nf_store_by_flags(nf_loop_builder *b, nf_store store, nf_statement adding,
                       nf_statement overwriting) {
  const nf_statement *outer = b->ir->open;
  const nf_expr *adds = nf_adds(b, store.slot), *given = nf_given(b, store.slot);
  if (adds) {
    nf_if(b->ir, adds);
    nf_add(b->ir, adding);
    nf_else(b->ir);
  }
  nf_if(b->ir, given);
  nf_add(b->ir, store.accumulate && !given ? adding : overwriting);
  nf_end_within(b->ir, outer);
}

const nf_expr *nf_as_total(const nf_loop_builder *b, int slot, const nf_expr *element) {
  const nf_expr *tensor = nf_tensor(b, b->program->computation.owners[slot]);
  return b->slots[slot].dtype == NF_F32 ? element
                                        : EXPR("(<float *>$)[&$ - $]", tensor, element, tensor);
}

const char *nf_stored_format(const nf_loop_builder *b, nf_store store, nf_form form) {
  nf_dtype dtype = b->slots[store.slot].dtype;
  const nf_node *value = store.value;
  if (dtype != NF_BF16 || form == NF_ONE || form == NF_PART) return nf_dtype_name(dtype);
  if ((value->op == NF_ROUND || value->op == NF_LOAD) && value->dtype == dtype)
    return "rounded_bf16";
  return nf_is_quiet(value) ? "quiet_bf16" : "bf16";
}

void nf_store_value(nf_loop_builder *b, nf_store store, nf_form form, const nf_expr *element,
                    const nf_expr *value, const nf_expr *operand) {
  const char *format = nf_stored_format(b, store, form);
  bool streamed = form == NF_STREAMED, converted = streamed && b->slots[store.slot].dtype != NF_F32;
  const nf_expr *total =
      nf_access(b->arena, streamed ? NF_VECTOR : form, "f32", nf_as_total(b, store.slot, element),
                streamed ? NULL : operand, NULL);
  const nf_expr *place =
      nf_access(b->arena, converted ? NF_STREAMED_BITS : form, format, element, operand, NULL);
  nf_store_by_flags(
      b, store, (nf_statement){NF_STORE, total, EXPR("v_add($, $)", total, value)},
      (nf_statement){NF_STORE, place, converted ? EXPR("v_to_%s($)", format, value) : value});
}

void nf_store_one(nf_loop_builder *b, nf_store store, nf_at at, const nf_expr *value) {
  const nf_expr *element = EXPR("$[$]", nf_tensor(b, store.slot), nf_offset(b, store.slot, at));
  nf_store_value(b, store, NF_ONE, element, value, NULL);
}

// ---- Reductions

const char *nf_describe_term(const nf_loop_builder *b, const nf_term *term) {
  return TEXT("%s%s%s of %s%s%s", term->weight ? nf_name_of(b, term->weight) : "",
              term->weight ? " * " : "", nf_reducers[term->reduction->kind].name,
              nf_name_of(b, term->factors[0]), term->factors[1] ? " * " : "",
              term->factors[1] ? nf_name_of(b, term->factors[1]) : "");
}

const nf_expr *nf_identity(const nf_loop_builder *b, nf_reduction_kind kind) {
  return EXPR("%s", nf_reducers[kind].identity);
}

void nf_add_small_term(nf_loop_builder *b, const nf_nest *nest, const nf_expr *total) {
  NF_EACH(value, nest->values)
    nf_let(b->ir, value->type, value->name, nf_uniform(b, value, nest->at));
  nf_accumulate(b->ir, nest->totals.items->kind, NF_IN_ONE, total,
                EXPR("v_lane0($)", nf_term_of(b, nest->totals.items)));
}

const nf_expr *nf_term_of(const nf_loop_builder *b, const nf_total *total) {
  return total->factors[1] ? EXPR("v_mul($, $)", total->factors[0], total->factors[1])
                           : total->factors[0];
}

const nf_expr *nf_with_term(const nf_loop_builder *b, const nf_total *total,
                            const nf_expr *running) {
  if (total->factors[1])
    return EXPR("v_fma($, $, $)", total->factors[0], total->factors[1], running);
  return EXPR("%s($, $)", nf_reducers[total->kind].combine[NF_IN_LANES], running,
              total->factors[0]);
}

void nf_add_term(nf_loop_builder *b, const nf_total *total, const nf_expr *running) {
  if (total->factors[1])
    nf_set(b->ir, running, "=", nf_with_term(b, total, running));
  else
    nf_accumulate(b->ir, total->kind, NF_IN_LANES, running, total->factors[0]);
}

const nf_expr *nf_divisor_of(const nf_loop_builder *b, const nf_reduction *reduction) {
  const nf_node *node = reduction->node;
  return EXPR("$ - %d", nf_count(b, node->divisor == NF_BY_ONE ? 0 : node->over, NF_OF_PROBLEM),
              node->divisor == NF_BY_COUNT_LESS_ONE);
}

const nf_expr *nf_eps_of(const nf_loop_builder *b, const nf_reduction *moments) {
  const nf_node *eps = moments->node->args[1];
  return eps->op == NF_LOAD ? nf_scalar(b, eps->slot)
                            : EXPR("%s", nf_float_text(b->arena, eps->constant));
}

const nf_expr *nf_statistics_of(const nf_loop_builder *b, const nf_reduction *moments,
                                const nf_expr *total) {
  return EXPR("nf_statistics_of($, $, $)", total, nf_divisor_of(b, moments), nf_eps_of(b, moments));
}

void nf_set_statistics(nf_loop_builder *b, const nf_reduction *moments, nf_at at) {
  NF_EACH(value, moments->values)
    nf_set(b->ir, nf_item_at(b, b->launch->home[(*value)->id], at), "=",
           EXPR("statistics.%s", nf_statistic_names[(*value)->statistic]));
}

void nf_set_results(nf_loop_builder *b, const nf_reduction *reduction, const nf_expr *total,
                    nf_at at) {
  if (reduction->kind == NF_MOMENTS) {
    nf_let(b->ir, "nf_statistics", "statistics", nf_statistics_of(b, reduction, total));
    nf_set_statistics(b, reduction, at);
    return;
  }
  if (reduction->node->divisor != NF_BY_ONE)
    total = EXPR("$ * nf_reciprocal($)", total, nf_divisor_of(b, reduction));
  NF_EACH(value, reduction->values)
    nf_set(b->ir, nf_item_at(b, b->launch->home[(*value)->id], at), "=", EXPR("<float>$", total));
}

const nf_expr *nf_reframe(const nf_loop_builder *b, const nf_reduction *moments,
                          const nf_expr *sums, nf_at at) {
  const nf_expr *centre =
      moments->frame[1] ? EXPR("&$", nf_item_at(b, moments->frame[1], at)) : EXPR("0");
  return EXPR("nf_reframe(&$, $, $, $, attempt)", nf_item_at(b, moments->frame[0], at), centre,
              sums, nf_eps_of(b, moments));
}

const nf_expr *nf_moments_of(const nf_loop_builder *b, const nf_reduction *moments,
                             const nf_expr *sums, nf_at at) {
  return EXPR("nf_moments_of($, $, $)", sums, nf_item_at(b, moments->frame[0], at),
              moments->frame[1] ? nf_item_at(b, moments->frame[1], at) : EXPR("0"));
}

void nf_open_attempts(nf_loop_builder *b, nf_loop_kind kind) {
  nf_loop(b->ir, kind, "int", "attempt", EXPR("0"), NULL, NULL)->comment =
      "Rarely, these are not accurate: then sum again, rescaled or about the mean";
  nf_variable(b->ir, "int", "again", EXPR("0"));
}

void nf_point_at_partial(nf_loop_builder *b, const nf_buffer *partial) {
  nf_axes axes = partial->shape.axes;
  nf_let(b->ir, TEXT("%s *", nf_item_type(partial)), TEXT("%s_here", partial->name),
         EXPR("%s + $ * %d * $", partial->name, nf_own_copy(b, axes), partial->shape.fan,
              nf_partial_size(b, axes)));
}

// ---- Levels

static nf_level level_of(nf_axes axes) {
  return axes & NF_POSITIONS ? NF_PER_TILE : axes & NF_SAMPLES ? NF_PER_SAMPLE : NF_PER_CHUNK;
}

static nf_level level_of_gather(const nf_loop_builder *b, const nf_reduction *reduction) {
  nf_axes axes = reduction->node->axes;
  return nf_is_cuda(b->program) || axes & ~b->partition->whole ? level_of(axes) : NF_PER_TASK;
}

static const char *description_of(const nf_loop_builder *b, const nf_pass *pass) {
  const char *text = "";
  NF_EACH(term, pass->terms) text = TEXT("%s, %s", text, nf_describe_term(b, term));
  NF_EACH(keep, pass->keeps)
    text =
        TEXT("%s, %s%s", text, keep == pass->keeps.items ? "keep " : "", nf_name_of(b, keep->node));
  NF_EACH(store, pass->stores)
    text = TEXT("%s, %s%s", text, store == pass->stores.items ? "write " : "",
                b->slots[store->slot].name);
  return TEXT("%c%s", toupper(text[2]), text + 3);
}

// A small tensor is written, and a small split reduction summed, by the first of the chunks and
// samples that know its values. A statistic is written only if the caller has given it room.
static const nf_expr *condition_of(const nf_loop_builder *b, const nf_pass *pass) {
  const nf_store *store = pass->stores.count ? pass->stores.items : NULL;
  nf_axes lacks = b->full & ~pass->domain;
  if (!lacks || !(store || (pass->terms.count && pass->terms.items->reduction->split))) return NULL;
  return EXPR("$ && $ && $",
              store && b->slots[store->slot].role == NF_STATISTIC ? nf_tensor(b, store->slot)
                                                                  : NULL,
              lacks & ~b->partition->whole ? EXPR("$ == 0", nf_own_copy(b, pass->domain)) : NULL,
              lacks & NF_SAMPLES && pass->domain & NF_POSITIONS ? EXPR("sample == 0") : NULL);
}

void nf_build_level(nf_loop_builder *b, nf_nests nests, nf_level level, nf_level_builders device) {
  NF_EACH(gather, b->launch->gathers) {
    if (level_of_gather(b, *gather) != level) continue;
    nf_open(b->ir,
            (nf_statement){NF_SCOPE, .comment = TEXT("Gather %s", (*gather)->partial->name)});
    device.gather(b, *gather);
    nf_end(b->ir);
  }
  NF_EACH(nest, nests) {
    const nf_pass *pass = (*nest)->pass;
    if (level_of(pass->domain) != level) continue;
    const nf_expr *condition = condition_of(b, pass);
    nf_open(b->ir, (nf_statement){condition ? NF_IF : NF_SCOPE, .condition = condition,
                                  .comment = description_of(b, pass)});
    device.pass(b, *nest);
    nf_end(b->ir);
  }
}
