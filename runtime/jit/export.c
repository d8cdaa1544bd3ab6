// Makes a pack of specs: lists the modules, compiles them in parallel and writes the file.
#include "export.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "builder.h"
#include "cuda_builder.h"
#include "cuda_compiler.h"
#include "generator/emit.h"
#include "identity.h"
#include "module.h"
#include "pack_writer.h"
#include "runtime/core/host.h"
#include "runtime/core/pack_set.h"
#include "shipment.h"

typedef struct {
  nf_pack_item item;
  const nf_shipped *shipped;
  const char *source; // with its headers written in, while it is compiled
  char checksum[NF_CHECKSUM_SIZE], ptx_checksum[NF_CHECKSUM_SIZE];
} job;

typedef struct {
  const char *spec;
  const nf_definition *definition;
} choice;

typedef struct {
  const nf_export_options *options;
  nf_builder builder;
  NF_LIST(const nf_target *) targets;
  NF_LIST(choice) kernels;
  NF_LIST(job) jobs;
  int shipped; // kernels
  nf_pack_item *items;
  atomic_int next; // job
  _Atomic nf_status status;
  nf_error error; // written by whoever sets `status`
} exporter;

// ---- Listing the modules

static const nf_target *target_named(nf_arena *arena, const char *name) {
  if (strcasecmp(name, "cuda") != 0) return nf_target_named(arena, name, nf_host_features());
  nf_error error;
  int architecture;
  if (nf_choose_architecture(&(nf_gpu){0}, 0, 0, &architecture, &error))
    nf_fail(arena, "%s. A target such as sm_90 needs no GPU", error.message);
  return nf_target_named(arena, nf_format(arena, "sm_%d", architecture), 0);
}

static void choose_targets(nf_arena *arena, exporter *e) {
  for (int i = 0; i < e->options->target_count; i++) {
    const nf_target *target = target_named(arena, e->options->targets[i]);
    int seen = 0;
    while (seen < e->targets.count && strcmp(e->targets.items[seen]->name, target->name) != 0)
      seen++;
    if (seen == e->targets.count) NF_APPEND(arena, e->targets, target);
  }
}

static void choose_kernels(nf_arena *arena, void *data) {
  exporter *e = data;
  const nf_export_options *options = e->options;
  choose_targets(arena, e);
  bool *found = NF_NEW(arena, bool, options->kernel_count);
  nf_error known = {""};
  for (const char *const *spec = options->specs; spec < options->specs + options->spec_count;
       spec++)
    for (const nf_definition *each = nf_read_spec_file(arena, *spec); each; each = each->next) {
      bool wanted = !options->kernel_count;
      for (int i = 0; i < options->kernel_count; i++)
        if (strcmp(options->kernels[i], each->signature.name) == 0) wanted = found[i] = true;
      if (wanted) NF_APPEND(arena, e->kernels, ((choice){*spec, each}));
      nf_extend(&known, *known.message ? ", %s" : "%s", each->signature.name);
    }
  for (int i = 0; i < options->kernel_count; i++)
    if (!found[i])
      nf_fail(arena, "%s has no kernel '%s'; it has %s",
              options->spec_count == 1 ? options->specs[0] : "the list of specs",
              options->kernels[i], known.message);
}

static void ship_next_kernel(nf_arena *arena, void *data) {
  exporter *e = data;
  const choice *chosen = &e->kernels.items[e->shipped++];
  nf_packed_kernel *kernel = NF_NEW(arena, nf_packed_kernel, 1);
  *kernel =
      (nf_packed_kernel){chosen->definition->signature, nf_identity_of(arena, chosen->definition)};
  for (int t = 0; t < e->targets.count; t++) {
    nf_order order = {chosen->definition, e->targets.items[t], e->options->shapes,
                      e->options->shape_count, &e->builder.cache};
    nf_shipment shipment = nf_ship(arena, &order);
    for (const nf_shipped *each = shipment.items; each < shipment.items + shipment.count; each++) {
      nf_packed_module module = {
          NF_ABI_VERSION,        "",          each->target->name, each->schedule,
          each->symbol,          each->offer, .checksum = "",     .ptx_checksum = "",
          .tables = each->tables};
      if (!module.offer.tuning.model) module.offer.tuning.model = "";
      NF_APPEND(arena, e->jobs, ((job){{chosen->spec, kernel, module}, each}));
    }
  }
  if (e->shipped == e->kernels.count) e->items = NF_NEW(arena, nf_pack_item, e->jobs.count);
}

// ---- Compiling one

typedef struct {
  job *job;
  const nf_builder *builder;
} compilation;

static nf_status compile(void *data, const char *source, size_t source_size, void **object,
                         size_t *size, nf_error *error) {
  const compilation *c = data;
  const nf_target *target = c->job->shipped->target;
  if (target->device == NF_CPU)
    return nf_compile(&c->builder->compiler, source, source_size, target->flags, object, size,
                      error);
  nf_cuda_code code;
  nf_status status = nf_cuda_compile(source, target->architecture, &code, error);
  *object = code.bytes;
  *size = code.size;
  return status;
}

// Stands where the JIT would load the code, which may be for another machine.
static nf_status keep(void *data, const void *object, size_t size, bool fresh, nf_error *error) {
  (void)fresh;
  job *j = ((compilation *)data)->job;
  nf_packed_module *module = &j->item.module;
  nf_cuda_code parts = {.cubin = object, .cubin_size = size};
  module->processor = !module->tables                           ? nf_processor_of(object, size)
                      : nf_cuda_code_view(&parts, object, size) ? "cuda"
                                                                : NULL;
  if (!module->processor)
    return NF_REPORT(error, NF_ERROR_COMPILE,
                     "the compiler's output for %s is no CUBIN, and no shared object for x86_64 or "
                     "aarch64. Check NORMFORGE_CC and NORMFORGE_NVRTC",
                     module->symbol);
  nf_packed_code *code = &j->item.code;
  nf_packed_code_free(code);
  *code = (nf_packed_code){malloc(parts.cubin_size), parts.cubin_size,
                           parts.ptx ? strdup(parts.ptx) : NULL};
  if (!code->binary || (parts.ptx && !code->ptx)) return NF_NO_MEMORY();
  memcpy(code->binary, parts.cubin, code->size);
  nf_pack_checksum(code->binary, code->size, j->checksum);
  if (code->ptx) nf_pack_checksum(code->ptx, strlen(code->ptx), j->ptx_checksum);
  module->size = (int64_t)code->size;
  module->checksum = j->checksum;
  module->ptx_checksum = j->ptx_checksum;
  return NF_OK;
}

static nf_status key_for_cuda(const job *j, nf_cache_key *key, nf_error *error) {
  const nf_nvrtc *nvrtc;
  nf_status status = nf_nvrtc_open(&nvrtc, 0, error);
  if (status) return status;
  nf_cuda_options options;
  nf_cuda_options_init(&options, nvrtc, j->shipped->target->architecture);
  nf_cache_key_add(key, j->source, strlen(j->source));
  nf_cache_key_add(key, nvrtc->identity, strlen(nvrtc->identity));
  for (int i = 0; i < options.count; i++)
    nf_cache_key_add(key, options.items[i], strlen(options.items[i]));
  return NF_OK;
}

static void expand_source(nf_arena *arena, void *data) {
  job *j = data;
  j->source = nf_expand_includes(arena, j->shipped->source, &(nf_names){0});
}

static nf_status build_expanded(job *j, nf_builder *builder, nf_error *error) {
  const nf_target *target = j->shipped->target;
  nf_build_job work = {j->shipped->symbol, j->source, strlen(j->source), target->flags,
                       target->features};
  nf_toolchain tools = {.compile = compile, .load = keep, .data = &(compilation){j, builder}};
  nf_status status = target->device == NF_CUDA ? key_for_cuda(j, &tools.key, error) : NF_OK;
  if (target->device == NF_CPU) tools.key = nf_build_key(builder, &work);
  return status ? status : nf_build_with(builder, &work, &tools, error);
}

// ---- Compiling all

static void *work_through(void *data) {
  exporter *e = data;
  nf_builder builder = e->builder;
  for (int index; !e->status && (index = e->next++) < e->jobs.count;) {
    job *j = &e->jobs.items[index];
    nf_error error;
    nf_arena *arena = nf_arena_new();
    builder.warn = index ? NULL : e->builder.warn; // trouble with the cache is the same for all
    nf_status status = arena && nf_protect(arena, expand_source, j)
                           ? build_expanded(j, &builder, &error)
                           : nf_arena_status(arena, NF_ERROR_SPEC, &error);
    nf_arena_free(arena);
    if (status && atomic_compare_exchange_strong(&e->status, &(nf_status){NF_OK}, status))
      nf_describe(&e->error, "%s for %s: %s", j->item.kernel->signature.name,
                  j->shipped->target->name, error.message);
  }
  return NULL;
}

static nf_status compile_all(exporter *e, nf_error *error) {
  enum { MAX_HELPERS = 63 };
  pthread_t helpers[MAX_HELPERS];
  int wanted = nf_available_threads() - 1, started = 0;
  while (started < wanted && started < MAX_HELPERS && started + 1 < e->jobs.count &&
         pthread_create(&helpers[started], NULL, work_through, e) == 0)
    started++;
  work_through(e);
  while (started) pthread_join(helpers[--started], NULL);
  return e->status ? NF_REPORT(error, e->status, "%s", e->error.message) : NF_OK;
}

// ----

static nf_pack_item *items_of(const exporter *e) {
  for (int i = 0; i < e->jobs.count; i++) e->items[i] = e->jobs.items[i].item;
  return e->items;
}

static nf_status check_output(const char *path, const nf_export_options *options, nf_error *error) {
  struct stat output, input;
  for (int i = 0; i < options->spec_count; i++)
    if (stat(path, &output) == 0 && stat(options->specs[i], &input) == 0 &&
        output.st_dev == input.st_dev && output.st_ino == input.st_ino)
      return NF_REPORT(error, NF_ERROR_ARGUMENT, "cannot write %s: it is the spec", path);
  return nf_check_pack_path(path, error);
}

nf_status nf_export_pack(const char *path, const nf_export_options *options, nf_error *error) {
  exporter e = {options};
  nf_status status = check_output(path, options, error);
  if (!status) status = nf_builder_init(&e.builder, &options->jit, error);
  if (status) return status;
  nf_arena *arena = nf_arena_new();
  bool listed = arena && nf_protect(arena, choose_kernels, &e);
  while (listed && e.shipped < e.kernels.count) listed = nf_protect(arena, ship_next_kernel, &e);
  // Kernels that clash are refused before the long part.
  status = listed ? nf_arrange_pack(items_of(&e), e.jobs.count, error)
                  : nf_arena_status(arena, NF_ERROR_SPEC, error);
  if (!status) status = compile_all(&e, error);
  if (!status) status = nf_write_pack(path, items_of(&e), e.jobs.count, error);
  for (int i = 0; i < e.jobs.count; i++) nf_packed_code_free(&e.jobs.items[i].item.code);
  nf_arena_free(arena);
  nf_builder_destroy(&e.builder);
  return status;
}
