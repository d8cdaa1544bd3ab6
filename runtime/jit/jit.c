// Kernels from a spec: each variant that a plan asks for is generated, built and kept loaded.
#include "jit.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "cuda_builder.h"
#include "generator/emit.h"
#include "generator/recipe.h"
#include "runtime/core/error.h"
#include "runtime/core/host.h"
#include "runtime/core/kernel.h"

typedef struct loaded {
  struct loaded *next;
  nf_variant variant;
  const nf_module *module; // within `image` or `on_gpu`
  nf_image image;
  nf_gpu_module on_gpu;
  nf_arena *arena; // holds the tables of `on_gpu`
} loaded;

typedef struct {
  nf_kernel base;
  nf_spec *spec;
  const nf_definition *definition;
  _Atomic(loaded *) modules; // only ever grows, so reading it takes no lock
} jit_kernel;

struct nf_spec {
  nf_arena *arena;
  const char *name, *schedule;
  const nf_target *target;
  bool any_device; // the target was "native"
  jit_kernel *kernels;
  int kernel_count;
  pthread_mutex_t building; // so that many threads wanting one module build it once
  nf_builder builder;
};

const nf_definition *nf_definition_of(const nf_kernel *kernel) {
  return ((const jit_kernel *)kernel)->definition;
}
const nf_target *nf_spec_target(const nf_spec *spec) { return spec->target; }
const nf_builder *nf_spec_builder(const nf_spec *spec) { return &spec->builder; }

static nf_status failure_of(const nf_arena *arena, nf_status otherwise, nf_error *error) {
  if (!arena || nf_out_of_memory(arena)) return NF_REPORT(error, NF_ERROR_MEMORY, "out of memory");
  return NF_REPORT(error, otherwise, "%s", nf_failure(arena));
}

// ---- Building a module

static nf_schedule schedule_for(const nf_spec *spec, const nf_computation *computation) {
  nf_schedule schedule = nf_default_schedule(computation);
  nf_schedule_parse(computation->graph->arena, spec->schedule, &schedule);
  return schedule;
}

// Code for an older architecture also runs on a GPU that has less shared memory than that had.
static const nf_target *cuda_target(nf_arena *arena, int architecture, const nf_gpu *gpu) {
  nf_target *target = NF_NEW(arena, nf_target, 1);
  *target = *nf_target_named(arena, nf_format(arena, "sm_%d", architecture), 0);
  if (target->shared_bytes > gpu->shared_limit) target->shared_bytes = gpu->shared_limit;
  return target;
}

static nf_program *lower(const nf_spec *spec, const nf_computation *computation) {
  nf_schedule schedule = schedule_for(spec, computation);
  return nf_lower(computation, &schedule);
}

nf_program *nf_spec_lower(const nf_spec *spec, nf_computation *computation) {
  computation->target = spec->target;
  if (spec->target->device == NF_CUDA && !spec->target->architecture) {
    nf_arena *arena = computation->graph->arena;
    nf_error error;
    nf_gpu gpu = {0};
    int architecture;
    if (nf_choose_architecture(&gpu, 0, 0, &architecture, &error))
      nf_fail(arena, "%s. A target such as sm_90 needs no GPU", error.message);
    computation->target = cuda_target(arena, architecture, &gpu);
  }
  return lower(spec, computation);
}

typedef struct {
  const jit_kernel *kernel;
  loaded *entry;
  int architecture; // 0: the CPU
  nf_computation *computation;
  const nf_program *program;
  const char *recipe, *symbol, *source;
} generation;

// A CPU module carries its own tables, so a cache hit needs no lowering. A CUDA one does not.
static void write_recipe(nf_arena *arena, void *data) {
  generation *g = data;
  const nf_spec *spec = g->kernel->spec;
  const nf_target *target =
      g->architecture ? cuda_target(arena, g->architecture, &g->entry->on_gpu.gpu) : spec->target;
  g->computation = nf_specialise(arena, g->kernel->definition, g->entry->variant);
  g->computation->target = target;
  nf_schedule schedule = schedule_for(spec, g->computation);
  g->recipe = nf_recipe(g->computation, &schedule, target);
  g->symbol = nf_module_symbol(g->computation, target);
  if (!g->architecture) return;
  g->program = lower(spec, g->computation);
  g->entry->on_gpu.module = *nf_describe_module(g->program);
}

static void write_source(nf_arena *arena, void *data) {
  generation *g = data;
  if (!g->program) g->program = lower(g->kernel->spec, g->computation);
  g->source =
      nf_expand_includes(arena, nf_emit(g->program, g->computation->target), &(nf_names){0});
}

static nf_status expand(void *data, const char **source, nf_error *error) {
  generation *g = data;
  nf_arena *arena = g->entry->arena;
  if (!nf_protect(arena, write_source, g)) return failure_of(arena, NF_ERROR_SPEC, error);
  *source = g->source;
  return NF_OK;
}

static nf_status choose_target(const nf_spec *spec, generation *g, nf_error *error) {
  const nf_variant *variant = &g->entry->variant;
  if (!spec->any_device && variant->device != spec->target->device)
    return NF_REPORT(error, NF_ERROR_ARGUMENT,
                     "the problem's device is %s, but %s was opened for the target \"%s\": change "
                     "the device, or use the target \"native\", which serves both",
                     variant->device == NF_CUDA ? "NF_CUDA" : "NF_CPU", spec->name,
                     spec->target->name);
  if (variant->device == NF_CPU) return NF_OK;
  return nf_choose_architecture(&g->entry->on_gpu.gpu, variant->device_index,
                                spec->target->architecture, &g->architecture, error);
}

static nf_status build(const jit_kernel *kernel, loaded *entry, nf_error *error) {
  nf_spec *spec = kernel->spec;
  generation g = {kernel, entry};
  nf_status status = choose_target(spec, &g, error);
  if (status) return status;
  entry->arena = nf_arena_new();
  if (!entry->arena || !nf_protect(entry->arena, write_recipe, &g))
    return failure_of(entry->arena, NF_ERROR_SPEC, error);
  const nf_target *target = g.computation->target;
  nf_build_job job = {g.symbol, g.recipe, strlen(g.recipe), target->flags, target->features,
                      expand,   &g};
  if (g.architecture) {
    entry->module = &entry->on_gpu.module;
    return nf_build_cuda(&spec->builder, &job, g.architecture, &entry->on_gpu, error);
  }
  status = nf_build(&spec->builder, &job, &entry->image, error);
  if (!status && !(entry->module = nf_image_symbol(&entry->image, g.symbol)))
    status = NF_REPORT(error, NF_ERROR_COMPILE, "the compiler's output lacks %s", g.symbol);
  nf_arena_free(entry->arena);
  entry->arena = NULL;
  return status;
}

static void release(loaded *entry) {
  nf_image_close(&entry->image);
  nf_arena_free(entry->arena);
  free(entry);
}

static const nf_module *look_up(jit_kernel *kernel, nf_variant wanted) {
  for (const loaded *entry = kernel->modules; entry; entry = entry->next) {
    const nf_variant *has = &entry->variant;
    if (has->direction == wanted.direction && has->channels == wanted.channels &&
        has->absent == wanted.absent && has->accumulate == wanted.accumulate &&
        has->device == wanted.device && has->device_index == wanted.device_index)
      return entry->module;
  }
  return NULL;
}

static nf_status add_module(jit_kernel *kernel, nf_variant variant, nf_error *error) {
  loaded *entry = calloc(1, sizeof *entry);
  if (!entry) return failure_of(NULL, NF_OK, error);
  entry->variant = variant;
  nf_status status = build(kernel, entry, error);
  if (status) {
    release(entry);
    return status;
  }
  entry->next = kernel->modules;
  kernel->modules = entry;
  return NF_OK;
}

static nf_status find(nf_kernel *base, const nf_request *request, const nf_module **module,
                      nf_error *error) {
  const nf_variant variant = request->variant;
  jit_kernel *kernel = (jit_kernel *)base;
  nf_status status = NF_OK;
  if ((*module = look_up(kernel, variant))) return status;
  pthread_mutex_lock(&kernel->spec->building);
  if (!look_up(kernel, variant)) status = add_module(kernel, variant, error);
  pthread_mutex_unlock(&kernel->spec->building);
  *module = look_up(kernel, variant);
  return status;
}

// ---- Specs

typedef struct {
  nf_spec *spec;
  const char *text, *name; // a null text: read the file of that name
  nf_jit_options options;
  nf_status blame; // for a failure at this point
} opening;

static void read_spec(nf_arena *arena, void *data) {
  opening *o = data;
  nf_spec *spec = o->spec;
  spec->name = nf_format(arena, "%s", o->name);
  static const nf_target any_gpu = {"cuda", .device = NF_CUDA};
  const char *target = o->options.target ? o->options.target : "native";
  spec->any_device = strcasecmp(target, "native") == 0;
  spec->target = strcasecmp(target, any_gpu.name) == 0
                     ? &any_gpu
                     : nf_target_named(arena, target, nf_host_features());
  spec->schedule = nf_format(arena, "%s", o->options.schedule ? o->options.schedule : "");
  nf_schedule_check_text(arena, spec->schedule);

  o->blame = o->text || access(o->name, F_OK) == 0 ? NF_ERROR_SPEC : NF_ERROR_NOT_FOUND;
  const nf_definition *first = o->text ? nf_read_spec(arena, o->text, strlen(o->text), spec->name)
                                       : nf_read_spec_file(arena, spec->name);
  int count = 0;
  for (const nf_definition *each = first; each; each = each->next) count++;
  spec->kernels = NF_NEW(arena, jit_kernel, count);
  for (const nf_definition *each = first; each; each = each->next)
    spec->kernels[spec->kernel_count++] = (jit_kernel){{&each->signature, find}, spec, each, NULL};
}

static nf_status open_spec(nf_spec **result, const char *text, const char *name,
                           const nf_jit_options *options, nf_error *error) {
  if (!result || !name)
    return NF_REPORT(error, NF_ERROR_ARGUMENT, "a spec needs a name and a place for its handle");
  *result = NULL;
  nf_spec *spec = calloc(1, sizeof *spec);
  if (!spec) return failure_of(NULL, NF_OK, error);
  nf_status status = nf_builder_init(&spec->builder, options, error);
  if (status) {
    free(spec);
    return status;
  }
  pthread_mutex_init(&spec->building, NULL);
  opening o = {spec, text, name, options ? *options : (nf_jit_options){0}, NF_ERROR_ARGUMENT};
  spec->arena = nf_arena_new();
  if (spec->arena && nf_protect(spec->arena, read_spec, &o)) {
    *result = spec;
    return NF_OK;
  }
  status = failure_of(spec->arena, o.blame, error);
  nf_spec_close(spec);
  return status;
}

nf_status nf_spec_open(nf_spec **spec, const char *path, const nf_jit_options *options,
                       nf_error *error) {
  return open_spec(spec, NULL, path, options, error);
}

nf_status nf_spec_parse(nf_spec **spec, const char *text, const char *name,
                        const nf_jit_options *options, nf_error *error) {
  return open_spec(spec, text ? text : "", name ? name : "spec", options, error);
}

void nf_spec_close(nf_spec *spec) {
  if (!spec) return;
  for (int i = 0; i < spec->kernel_count; i++)
    for (loaded *entry = spec->kernels[i].modules, *next; entry; entry = next) {
      next = entry->next;
      release(entry);
    }
  nf_builder_destroy(&spec->builder);
  pthread_mutex_destroy(&spec->building);
  nf_arena_free(spec->arena);
  free(spec);
}

nf_kernel *nf_spec_kernel_at(nf_spec *spec, int index) {
  return spec && index >= 0 && index < spec->kernel_count ? &spec->kernels[index].base : NULL;
}

nf_status nf_spec_kernel(nf_spec *spec, const char *name, nf_kernel **kernel, nf_error *error) {
  if (!spec || !kernel)
    return NF_REPORT(error, NF_ERROR_ARGUMENT,
                     "the spec and the place for the kernel may not be null");
  char known[sizeof error->message] = "";
  for (int i = 0; (*kernel = nf_spec_kernel_at(spec, i)); i++) {
    const char *has = (*kernel)->signature->name;
    if (name ? strcmp(name, has) == 0 : spec->kernel_count == 1) return NF_OK;
    snprintf(known + strlen(known), sizeof known - strlen(known), "%s%s", i ? ", " : "", has);
  }
  if (!name)
    return NF_REPORT(error, NF_ERROR_ARGUMENT, "%s has several kernels; name one of %s", spec->name,
                     known);
  return NF_REPORT(error, NF_ERROR_NOT_FOUND, "%s has no kernel '%s'; it has %s", spec->name, name,
                   known);
}
