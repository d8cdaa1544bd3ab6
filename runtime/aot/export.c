// Makes a pack of specs: lists the modules, compiles them in parallel and writes the file.
#include "export.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "generator/print/emit.h"
#include "runtime/compile/attempt.h"
#include "runtime/compile/builder.h"
#include "runtime/compile/identity.h"
#include "runtime/os/files.h"
#include "runtime/os/jobs.h"
#include "runtime/pack/writer.h"

typedef struct {
  nf_pack_item item;
  const nf_manifest_module *entry;
  const char *source; // with its headers written in, while it is compiled
  char checksum[NF_CHECKSUM_SIZE], ptx_checksum[NF_CHECKSUM_SIZE];
} job;

typedef struct {
  nf_manifest manifest;
  nf_builder builder;
  NF_LIST(job) jobs;
  int listed; // kernels
  nf_pack_item *items;
} exporter;

// ---- Listing the modules

// A feature that all the vector targets of the compiler's processor family have; 0 if unknown.
static nf_status ask_family(const nf_compiler *compiler, uint32_t *family, nf_error *error) {
  nf_process run;
  nf_status status =
      nf_compiler_run(compiler, (const char *[]){compiler->path, "-dumpmachine", NULL},
                      nf_temporary_root(0), &run, error);
  *family = 0;
  if (!status && strstr(run.output, "x86_64")) *family = NF_CPU_AVX2;
  if (!status && strstr(run.output, "aarch64")) *family = NF_CPU_NEON;
  return status;
}

static void choose_kernels(nf_arena *arena, void *data) {
  exporter *e = data;
  const nf_export_options *options = e->manifest.options;
  for (int i = 0; i < options->target_count; i++) {
    const char *name = options->targets[i];
    uint32_t family = 0;
    nf_error error;
    if (strcasecmp(name, "cpu") == 0 && ask_family(&e->builder.compiler, &family, &error))
      nf_fail(arena, "%s", error.message);
    nf_add_targets(arena, &e->manifest.targets, name, family);
  }
  const char *missing = nf_choose_kernels(arena, &e->manifest);
  if (missing)
    nf_fail(arena, "%s has no kernel '%s'; it has %s",
            options->spec_count == 1 ? options->specs[0] : "the list of specs", missing,
            e->manifest.known.message);
}

static void list_next_kernel(nf_arena *arena, void *data) {
  exporter *e = data;
  nf_manifest_kernel *chosen = &e->manifest.kernels.items[e->listed++];
  nf_packed_kernel *kernel = NF_NEW(arena, nf_packed_kernel, 1);
  const nf_definition *definition = chosen->definition;
  *kernel = (nf_packed_kernel){definition->signature, nf_identity_of(arena, definition),
                               nf_meaning_of(arena, definition)};
  nf_choose_modules(arena, &e->manifest, &e->builder.cache, chosen);
  for (int i = 0; i < chosen->modules.count; i++) {
    const nf_manifest_module *each = &chosen->modules.items[i];
    nf_packed_module module = {
        NF_ABI_VERSION,
        "",
        each->target->name,
        each->schedule,
        each->symbol,
        each->key,
        .checksum = "",
        .ptx_checksum = "",
        .tables = each->target->device == NF_CUDA ? nf_describe_module(each->program) : NULL};
    if (!module.key.tuning.model) module.key.tuning.model = "";
    NF_APPEND(arena, e->jobs, ((job){{chosen->spec, kernel, module}, each}));
  }
  if (e->listed == e->manifest.kernels.count) e->items = NF_NEW(arena, nf_pack_item, e->jobs.count);
}

// ---- Compiling one

typedef struct {
  job *job;
  const nf_builder *builder;
} compilation;

// Stands where the JIT would load the code, which may be for another machine.
static nf_status keep(job *j, const void *binary, size_t size, const char *ptx, nf_error *error) {
  nf_packed_module *module = &j->item.module;
  nf_packed_code *code = &j->item.code;
  module->processor = ptx ? "cuda" : nf_processor_of(binary, size);
  if (!module->processor || (!ptx && !nf_object_names(binary, size, module->symbol)))
    return NF_REPORT(error, NF_ERROR_COMPILE,
                     "the compiler's output is no shared object for x86_64 or aarch64 that holds "
                     "%s. Check NORMFORGE_CC",
                     module->symbol);
  nf_packed_code_free(code);
  *code = (nf_packed_code){malloc(size), size, ptx ? strdup(ptx) : NULL};
  if (!code->binary || (ptx && !code->ptx)) return NF_NO_MEMORY(error);
  memcpy(code->binary, binary, size);
  nf_pack_checksum(binary, size, j->checksum);
  if (ptx) nf_pack_checksum(ptx, strlen(ptx), j->ptx_checksum);
  module->size = (int64_t)size;
  module->checksum = j->checksum;
  module->ptx_checksum = j->ptx_checksum;
  return NF_OK;
}

static nf_status keep_cuda(void *data, const nf_cuda_code *code, nf_error *error) {
  return keep(data, code->cubin, code->cubin_size, code->ptx, error);
}

static nf_status keep_c(void *data, const void *object, size_t size, bool fresh, nf_error *error) {
  (void)fresh;
  return keep(((compilation *)data)->job, object, size, NULL, error);
}

static nf_status compile_c(void *data, const char *source, size_t source_size, void **object,
                           size_t *size, nf_error *error) {
  const compilation *c = data;
  const nf_compiler *compiler = &c->builder->compiler;
  const nf_target *target = c->job->entry->target;
  nf_status status = nf_compile(compiler, source, source_size, target->flags, object, size, error);
  uint32_t family;
  if (!status || !target->features || ask_family(compiler, &family, NULL) || !family ||
      target->features & family)
    return status;
  return NF_REPORT(error, status,
                   "the C compiler '%s' builds for another processor family. Use --target cpu, or "
                   "set NORMFORGE_CC to a compiler for this target",
                   compiler->path);
}

static void expand_source(nf_arena *arena, void *data) {
  job *j = data;
  j->source = nf_expand_includes(arena, j->entry->source, &(nf_names){0});
}

static nf_status build_expanded(job *j, nf_builder *builder, nf_error *error) {
  const nf_target *target = j->entry->target;
  nf_build_job work = {j->entry->symbol, j->source, strlen(j->source), target->flags,
                       target->features};
  if (target->device == NF_CUDA)
    return nf_fetch_cuda(builder, &work, &(nf_cuda_order){target->architecture, 0, keep_cuda, j},
                         error);
  nf_toolchain tools = {nf_build_key(builder, &work), compile_c, keep_c,
                        &(compilation){j, builder}};
  return nf_build_with(builder, &work, &tools, error);
}

static nf_status run_job(void *data, int index, int worker, nf_error *error) {
  (void)worker;
  exporter *e = data;
  job *j = &e->jobs.items[index];
  nf_builder builder = e->builder;
  if (index) builder.warn = NULL; // trouble with the cache is the same for all
  nf_error reason;
  nf_arena *arena = nf_arena_new();
  nf_status status = nf_attempt(arena, expand_source, j, NF_ERROR_SPEC, &reason);
  if (!status) status = build_expanded(j, &builder, &reason);
  nf_arena_free(arena);
  if (!status) return NF_OK;
  return NF_REPORT(error, status, "%s for %s: %s", j->item.kernel->signature.name,
                   j->entry->target->name, reason.message);
}

// ----

static nf_pack_item *items_of(const exporter *e) {
  for (int i = 0; i < e->jobs.count; i++) e->items[i] = e->jobs.items[i].item;
  return e->items;
}

static nf_status prepare(exporter *e, nf_arena *arena, const char *path, nf_error *error) {
  nf_status status = nf_check_pack_path(path, error);
  if (!status) status = nf_builder_init(&e->builder, &e->manifest.options->jit, error);
  return status ? status : nf_attempt(arena, choose_kernels, e, NF_ERROR_SPEC, error);
}

nf_status nf_check_export(const char *path, const nf_export_options *options, nf_error *error) {
  nf_arena *arena = nf_arena_new();
  nf_status status = prepare(&(exporter){{options}}, arena, path, error);
  nf_arena_free(arena);
  return status;
}

nf_status nf_export_pack(const char *path, const nf_export_options *options, nf_error *error) {
  exporter e = {{options}};
  nf_arena *arena = nf_arena_new();
  nf_status status = prepare(&e, arena, path, error);
  while (!status && e.listed < e.manifest.kernels.count)
    status = nf_attempt(arena, list_next_kernel, &e, NF_ERROR_SPEC, error);
  // Kernels that clash are refused before the long part.
  if (!status) status = nf_arrange_pack(items_of(&e), e.jobs.count, error);
  if (!status) status = nf_run_jobs(run_job, &e, e.jobs.count, error);
  if (!status) status = nf_write_pack(path, items_of(&e), e.jobs.count, error);
  for (int i = 0; i < e.jobs.count; i++) nf_packed_code_free(&e.jobs.items[i].item.code);
  nf_arena_free(arena);
  return status;
}
