// Selectors: generating, building and keeping the selection kernels. These have no graph: only a
// dtype and a target shape the templates of templates/select.
#include "selector.h"

#include <stdlib.h>
#include <string.h>

#include "generator/embedded.h"
#include "generator/graph/dtype.h"
#include "generator/print/emit.h"
#include "generator/print/template.h"
#include "runtime/compile/attempt.h"
#include "runtime/compile/builder.h"
#include "runtime/compile/targets.h"
#include "runtime/os/interruption.h"
#include "runtime/os/lock.h"

typedef struct entry {
  struct entry *next;
  nf_select_code code;
  nf_image image;
  nf_phase phases[NF_SELECT_KERNELS];
  nf_arena *arena; // holds what follows, and the names of the phases
  int architecture;
  const nf_target *target;
  const char *symbol, *recipe, *source;
} entry;

struct nf_selector {
  nf_lock lock; // over the builder and the entries
  nf_builder builder;
  nf_arena *arena;
  const nf_target *target;
  bool any_device;
  entry *entries;
};

typedef struct {
  nf_selector *selector;
  const char *target;
} opening;

static void find_target(nf_arena *arena, void *data) {
  const opening *o = data;
  o->selector->target = nf_target_asked(arena, o->target, &o->selector->any_device);
}

nf_status nf_selector_open(nf_selector **selector, const nf_jit_options *options, nf_error *error) {
  if (!selector) return NF_REFUSE(error, "a selector needs a place for its handle");
  *selector = NULL;
  nf_selector *opened = calloc(1, sizeof *opened);
  if (!opened) return NF_NO_MEMORY(error);
  opening o = {opened, options ? options->target : NULL};
  nf_status status = nf_builder_init(&opened->builder, options, error);
  if (!status) opened->arena = nf_arena_new();
  if (!status) status = nf_attempt(opened->arena, find_target, &o, NF_ERROR_ARGUMENT, error);
  if (status)
    nf_selector_close(opened);
  else
    *selector = opened;
  return status;
}

static void release(entry *e) {
  nf_image_close(&e->image);
  nf_arena_free(e->arena);
  free(e);
}

void nf_selector_close(nf_selector *selector) {
  if (!selector) return;
  for (entry *e = selector->entries, *next; e; e = next) {
    next = e->next;
    release(e);
  }
  nf_arena_free(selector->arena);
  free(selector);
}

int64_t nf_selector_take_compiles(nf_selector *selector) {
  return nf_take_compiles(&selector->builder, &selector->lock);
}

// ---- Building

static void write_recipe(nf_arena *arena, void *data) {
  static const char *const kernels[NF_SELECT_KERNELS] = {"short",  "whole",  "count",
                                                         "choose", "locate", "finish"};
  _Static_assert((int)NF_SELECT_KERNELS <= (int)NF_MAX_PHASES, "each is a phase of one module");
  entry *e = data;
  if (e->architecture)
    e->target = nf_target_named(arena, nf_format(arena, "sm_%d", e->architecture), 0);
  e->symbol = nf_format(arena, "select_%s_%s", nf_dtype_name(e->code.dtype), e->target->name);
  e->recipe = nf_format(arena, "%s %s", nf_generator_fingerprint, e->symbol);
  for (int i = 0; i < NF_SELECT_KERNELS; i++)
    e->phases[i].kernel = nf_format(arena, "%s_%s", e->symbol, kernels[i]);
  e->code.on_gpu.module = (nf_module){.phase_count = NF_SELECT_KERNELS, .phases = e->phases};
}

static void push_model(lua_State *L, const void *subject) {
  static const char *const infinities[] = {
      [NF_F32] = "0x7f800000", [NF_F16] = "0x7c00", [NF_BF16] = "0x7f80"};
  const entry *e = subject;
  lua_newtable(L);
  nf_set_text(L, "symbol", e->symbol);
  nf_set_text(L, "target", e->target->name);
  nf_set_text(L, "dtype", nf_dtype_name(e->code.dtype));
  nf_set_text(L, "infinity", infinities[e->code.dtype]);
  nf_set_integer(L, "bits", INT64_C(8) * nf_dtype_bytes(e->code.dtype));
}

static void write_source(nf_arena *arena, void *data) {
  entry *e = data;
  const char *name = e->code.device == NF_CUDA ? "select.cu.in" : "select.c.in";
  e->source = nf_expand_includes(arena, nf_render(arena, name, push_model, e), &(nf_names){0});
}

static nf_status expand(void *data, const char **source, nf_error *error) {
  entry *e = data;
  nf_status status = nf_attempt(e->arena, write_source, e, NF_ERROR_COMPILE, error);
  *source = e->source;
  return status;
}

static nf_status build(entry *e, nf_builder *builder, int device_index, nf_error *error) {
  nf_status status = NF_OK;
  if (e->code.device == NF_CUDA)
    status = nf_choose_architecture(&e->code.on_gpu.gpu, device_index, e->target->architecture,
                                    &e->architecture, error);
  if (status) return status;
  e->arena = nf_arena_new();
  if ((status = nf_attempt(e->arena, write_recipe, e, NF_ERROR_ARGUMENT, error))) return status;
  nf_build_job job = {
      e->symbol, e->recipe, strlen(e->recipe),  e->target->flags, e->target->features,
      expand,    e,         .symbol = e->symbol};
  if (e->architecture) return nf_build_cuda(builder, &job, e->architecture, &e->code.on_gpu, error);
  if ((status = nf_build(builder, &job, &e->image, error))) return status;
  memcpy(&e->code.run, nf_image_symbol(&e->image, e->symbol), sizeof e->code.run);
  return NF_OK;
}

static nf_status find_or_build(nf_selector *selector, const nf_select_problem *problem,
                               const nf_select_code **code, nf_error *error) {
  for (const entry *e = selector->entries; e; e = e->next) {
    *code = &e->code;
    if (e->code.dtype == problem->dtype && e->code.device == problem->device &&
        (problem->device == NF_CPU || e->code.on_gpu.gpu.index == problem->device_index))
      return NF_OK;
  }
  entry *e = calloc(1, sizeof *e);
  if (!e) return NF_NO_MEMORY(error);
  *e = (entry){.code = {problem->dtype, problem->device}, .target = selector->target};
  nf_status status = build(e, &selector->builder, problem->device_index, error);
  if (status) {
    release(e);
    return status;
  }
  e->next = selector->entries;
  selector->entries = e;
  *code = &e->code;
  return NF_OK;
}

nf_status nf_selector_code(nf_selector *selector, const nf_select_problem *problem,
                           const nf_select_code **code, nf_error *error) {
  nf_status status = nf_check_device(selector->target, selector->any_device, problem->device,
                                     "the selector", error);
  if (status) return status;
  if (!nf_lock_take_unless(&selector->lock, nf_interrupted)) return NF_INTERRUPTED(error);
  status = find_or_build(selector, problem, code, error);
  nf_lock_release(&selector->lock);
  return status;
}
