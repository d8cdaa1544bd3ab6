// See module.h.
#include "module.h"

#include <stdlib.h>
#include <string.h>

#include "attempt.h"
#include "builder.h"
#include "generator/graph/specialise.h"
#include "generator/print/emit.h"
#include "generator/print/recipe.h"
#include "targets.h"

nf_schedule nf_schedule_with(const nf_computation *computation, const char *changes) {
  nf_schedule schedule = nf_default_schedule(computation);
  nf_schedule_parse(computation->graph->arena, changes, &schedule);
  return schedule;
}

// ---- Drafts

typedef struct {
  const nf_source_kernel *kernel;
  const char *changes;
  nf_built *draft;
  int architecture; // 0: the CPU
} drafting;

static nf_status choose_target(drafting *d, nf_error *error) {
  const nf_source_kernel *kernel = d->kernel;
  const nf_variant *variant = &d->draft->variant;
  nf_status status = nf_check_device(kernel->target, kernel->any_device, variant->device,
                                     kernel->spec_name, error);
  if (status || variant->device == NF_CPU) return status;
  return nf_choose_architecture(&d->draft->on_gpu.gpu, variant->device_index,
                                kernel->target->architecture, &d->architecture, error);
}

// A CPU module carries its own tables, so a cache hit needs no lowering. A CUDA one does not.
static void write_recipe(nf_arena *arena, void *data) {
  const drafting *d = data;
  nf_built *draft = d->draft;
  const nf_target *target = d->architecture
                                ? nf_target_on_gpu(arena, d->architecture, &draft->on_gpu.gpu)
                                : d->kernel->target;
  draft->computation = nf_specialise(arena, d->kernel->definition, draft->variant);
  draft->computation->target = target;
  draft->schedule = nf_schedule_with(draft->computation, d->changes);
  draft->recipe = nf_recipe(draft->computation, &draft->schedule);
  draft->symbol = nf_module_symbol(draft->computation);
  if (!d->architecture) return;
  draft->program = nf_lower(draft->computation, &draft->schedule);
  draft->on_gpu.module = *nf_describe_module(draft->program);
}

nf_status nf_module_draft(nf_built **result, const nf_source_kernel *kernel, nf_variant variant,
                          const char *changes, nf_error *error) {
  nf_built *draft = *result = calloc(1, sizeof *draft);
  if (!draft) return NF_NO_MEMORY(error);
  draft->variant = variant;
  drafting d = {kernel, changes, draft};
  nf_status status = choose_target(&d, error);
  if (!status) draft->arena = nf_arena_new();
  if (!status) status = nf_attempt(draft->arena, write_recipe, &d, NF_ERROR_SPEC, error);
  if (status) {
    nf_module_release(draft);
    *result = NULL;
  }
  return status;
}

static void write_source(nf_arena *arena, void *data) {
  nf_built *draft = data;
  if (!draft->program) draft->program = nf_lower(draft->computation, &draft->schedule);
  draft->source = nf_expand_includes(arena, nf_emit_code(draft->program), &(nf_names){0});
}

static nf_status expand(void *data, const char **source, nf_error *error) {
  nf_built *draft = data;
  nf_status status =
      draft->source ? NF_OK : nf_attempt(draft->arena, write_source, draft, NF_ERROR_SPEC, error);
  *source = draft->source;
  return status;
}

// CUDA source leaves out the partition.
nf_status nf_module_fingerprint(nf_built *draft, nf_cache_key *fingerprint, nf_error *error) {
  const char *source = "";
  nf_status status = expand(draft, &source, error);
  if (status) return status;
  *fingerprint = (nf_cache_key){0};
  nf_cache_key_add(fingerprint, source, strlen(source));
  nf_cache_key_add(fingerprint, &draft->program->partition, sizeof draft->program->partition);
  return NF_OK;
}

static void compare_with_export(nf_arena *arena, void *data) {
  const nf_built *draft = data;
  const nf_target *used = draft->computation->target;
  const nf_target *named = nf_target_named(arena, used->name, used->features);
  if (named->shared_bytes == used->shared_bytes) return;
  nf_computation *exported = nf_specialise(arena, draft->computation->kernel, draft->variant);
  exported->target = named;
  const char *source = nf_emit_code(nf_lower(exported, &draft->schedule));
  if (strcmp(source, nf_emit_code(draft->program)) != 0) nf_fail(arena, "the code differs");
}

nf_status nf_module_check_exportable(nf_built *draft, nf_error *error) {
  return nf_attempt(draft->arena, compare_with_export, draft, NF_ERROR_UNSUPPORTED, error);
}

// ---- Building

nf_status nf_module_build(nf_built *draft, nf_builder *builder, nf_error *error) {
  const nf_target *target = draft->computation->target;
  nf_build_job job = {draft->symbol, draft->recipe,         strlen(draft->recipe),
                      target->flags, target->features,      expand,
                      draft,         &draft->spilled_bytes, draft->symbol};
  if (target->device == NF_CUDA) {
    nf_status status = nf_build_cuda(builder, &job, target->architecture, &draft->on_gpu, error);
    if (!status) draft->module = &draft->on_gpu.module;
    return status;
  }
  nf_status status = nf_build(builder, &job, &draft->image, error);
  if (!status) draft->module = nf_image_symbol(&draft->image, draft->symbol);
  nf_arena_free(draft->arena);
  draft->arena = NULL;
  return status;
}

void nf_module_release(nf_built *built) {
  if (!built) return;
  nf_image_close(&built->image);
  nf_arena_free(built->arena);
  free(built);
}
