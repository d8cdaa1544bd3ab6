// Looks in the cache, else compiles, loads and publishes. The only file of the library that prints,
// and only when NORMFORGE_LOG asks.
#include "builder.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "generator/target.h"
#include "runtime/cuda/resident.h"
#include "runtime/os/error.h"
#include "runtime/os/files.h"
#include "runtime/os/host.h"
#include "runtime/os/interruption.h"
#include "runtime/os/process.h"

static bool read_switch(const char *name, bool unset) {
  const char *value = nf_setting(name);
  return value ? strcmp(value, "0") != 0 : unset;
}

nf_status nf_builder_init(nf_builder *builder, const nf_jit_options *options, nf_error *error) {
  nf_jit_options given = options ? *options : (nf_jit_options){0};
  *builder = (nf_builder){
      .may_compile = read_switch("NORMFORGE_JIT", true),
      .logs = read_switch("NORMFORGE_LOG", false),
      .warn = given.warn,
      .warn_data = given.warn_data,
  };
  if (NF_CHECK_RESERVED(options, nf_jit_options, error)) return NF_ERROR_ARGUMENT;
  if (given.cache && strlen(given.cache) >= PATH_MAX)
    return NF_REFUSE(error, "the cache's path is too long");
  nf_compiler_find(&builder->compiler, given.compiler);
  nf_cache_init(&builder->cache, given.cache);
  return NF_OK;
}

int64_t nf_take_compiles(nf_builder *builder, nf_lock *lock) {
  if (!nf_lock_take_unless(lock, nf_interrupted)) return 0;
  int64_t compiles = builder->compiles;
  builder->compiles = 0;
  nf_lock_release(lock);
  return compiles;
}

static void add_flags(nf_cache_key *key, const char *const *flags) {
  for (; flags && *flags; flags++) nf_cache_key_add(key, *flags, strlen(*flags));
}

nf_cache_key nf_build_key(const nf_builder *builder, const nf_build_job *job) {
  char identity[2 * PATH_MAX];
  nf_compiler_identity(&builder->compiler, identity, sizeof identity);
  nf_cache_key key = {0};
  nf_cache_key_add(&key, job->source, job->size);
  nf_cache_key_add(&key, identity, strlen(identity));
  nf_cache_key_add(&key, &job->features, sizeof job->features);
  add_flags(&key, nf_compiler_flags);
  add_flags(&key, job->flags);
  add_flags(&key, nf_compiler_libraries);
  return key;
}

void nf_builder_warn(nf_builder *builder, const nf_error *trouble, const char *consequence) {
  if (nf_interrupted()) return; // the call fails, and its repeat meets any real trouble again
  nf_error warning;
  int length = (int)strlen(trouble->message);
  length -= length && trouble->message[length - 1] == '.';
  nf_describe(&warning, "%.*s; %s", length, trouble->message, consequence);
  if (builder->logs) fprintf(stderr, "normforge: warning: %s\n", warning.message);
  if (builder->has_warned) return;
  builder->has_warned = true;
  if (builder->warn) builder->warn(builder->warn_data, warning.message);
}

// NF_ERROR_NOT_FOUND is a plain miss. An intact entry may still fail to load: a machine with a
// newer C library may have written it.
static nf_status load_cached(const nf_cache *cache, const nf_toolchain *tools, nf_error *error) {
  void *object;
  size_t size;
  nf_status status = nf_cache_read(cache, tools->key, &object, &size, error);
  if (status == NF_OK) status = tools->load(tools->data, object, size, false, error);
  free(object);
  return status;
}

// Loading comes before publishing, so that only code that loads reaches the cache.
static nf_status compile_and_publish(nf_builder *builder, const nf_build_job *job,
                                     const nf_toolchain *tools, nf_error *error) {
  void *object;
  size_t size;
  const char *source = job->source;
  if (nf_interrupted()) return NF_INTERRUPTED(error);
  nf_status status = job->expand ? job->expand(job->data, &source, error) : NF_OK;
  if (status != NF_OK) return status;
  status = tools->compile(tools->data, source, job->expand ? strlen(source) : job->size, &object,
                          &size, error);
  if (status != NF_OK) return status;
  nf_error trouble;
  status = tools->load(tools->data, object, size, true, error);
  if (status == NF_OK &&
      nf_cache_write(&builder->cache, tools->key, object, size, &trouble) != NF_OK)
    nf_builder_warn(builder, &trouble,
                    "kernels are compiled anew until NORMFORGE_CACHE names a usable folder");
  free(object);
  return status;
}

static nf_status refuse_miss(const nf_build_job *job, const char *trouble, nf_error *error) {
  return NF_REPORT(error, NF_ERROR_NOT_FOUND,
                   "'%s' is not in the cache, and NORMFORGE_JIT=0 forbids compiling it%s%s",
                   job->name, *trouble ? ": " : "", trouble);
}

nf_status nf_build_with(nf_builder *builder, const nf_build_job *job, const nf_toolchain *tools,
                        nf_error *error) {
  double start = nf_monotonic_seconds();
  nf_error trouble;
  nf_status status = load_cached(&builder->cache, tools, &trouble);
  bool hit = status == NF_OK, troubled = !hit && status != NF_ERROR_NOT_FOUND;
  if (troubled) nf_builder_warn(builder, &trouble, "that counts as a cache miss");
  if (!hit && !builder->may_compile)
    return refuse_miss(job, troubled ? trouble.message : "", error);
  if (!hit) status = compile_and_publish(builder, job, tools, error);
  if (status != NF_OK) return status;
  builder->hits += hit;
  builder->compiles += !hit;
  if (builder->logs)
    fprintf(stderr, "normforge: %s %s in %.2f ms\n", hit ? "cache hit for" : "compiled", job->name,
            1e3 * (nf_monotonic_seconds() - start));
  return NF_OK;
}

// ---- C

typedef struct {
  const nf_compiler *compiler;
  const nf_build_job *job;
  nf_image *image;
} c_build;

static nf_status compile_c(void *data, const char *source, size_t source_size, void **object,
                           size_t *size, nf_error *error) {
  const c_build *build = data;
  return nf_compile(build->compiler, source, source_size, build->job->flags, object, size, error);
}

static nf_status load_c(void *data, const void *object, size_t size, bool fresh, nf_error *error) {
  const c_build *build = data;
  const char *symbol = build->job->symbol;
  nf_error trouble, *reason = fresh ? &trouble : error;
  nf_status status = nf_image_load(build->image, object, size, reason);
  if (status == NF_OK && symbol && !nf_image_symbol(build->image, symbol)) {
    nf_image_close(build->image);
    status = NF_REPORT(reason, NF_ERROR_SYSTEM, "the code lacks %s", symbol);
  }
  if (status == NF_OK || !fresh) return status;
  return NF_REPORT(error, NF_ERROR_COMPILE,
                   "the output of the C compiler '%s' is unusable (%s). Set NORMFORGE_CC to a "
                   "gcc or clang that builds for this machine.",
                   build->compiler->path, trouble.message);
}

nf_status nf_build(nf_builder *builder, const nf_build_job *job, nf_image *image, nf_error *error) {
  *image = (nf_image){0};
  uint32_t lacking = job->features & ~nf_host_features();
  if (lacking)
    return NF_UNSUPPORTED(error,
                          "'%s' needs %s, which this processor lacks; use the target \"native\"",
                          job->name, nf_features_name(lacking));
  c_build build = {&builder->compiler, job, image};
  nf_toolchain tools = {nf_build_key(builder, job), compile_c, load_c, &build};
  return nf_build_with(builder, job, &tools, error);
}

// ---- CUDA

nf_status nf_choose_architecture(nf_gpu *gpu, int index, int forced, int *architecture,
                                 nf_error *error) {
  nf_status status = nf_gpu_describe(gpu, index, error);
  if (status) return status;
  if (gpu->architecture < NF_OLDEST_ARCHITECTURE)
    return NF_UNSUPPORTED(
        error,
        "GPU %d (%s) is sm_%d, and normforge needs sm_%d or later: use another GPU, "
        "or the CPU",
        index, gpu->name, gpu->architecture, NF_OLDEST_ARCHITECTURE);
  if (forced > gpu->architecture)
    return NF_UNSUPPORTED(error,
                          "the target is sm_%d, but GPU %d (%s) is sm_%d: use the target \"cuda\"",
                          forced, index, gpu->name, gpu->architecture);
  const nf_nvrtc *nvrtc;
  if ((status = nf_nvrtc_open(&nvrtc, gpu->driver->version, error))) return status;
  *architecture = forced ? forced : nf_nvrtc_newest(nvrtc, gpu->architecture);
  if (*architecture >= NF_OLDEST_ARCHITECTURE) return NF_OK;
  return NF_UNSUPPORTED(error,
                        "NVRTC %d.%d no longer knows GPU %d (%s, sm_%d): set NORMFORGE_NVRTC to an "
                        "earlier release",
                        nvrtc->major, nvrtc->minor, index, gpu->name, gpu->architecture);
}

typedef struct {
  const nf_cuda_order *order;
  int32_t spilled_bytes;
} cuda_build;

// The cache holds the code and then its spills, which only a compile reports.
static const char cuda_entry_layout[] = "ptx, cubin, spills";

static nf_status compile_cuda(void *data, const char *source, size_t source_size, void **object,
                              size_t *size, nf_error *error) {
  (void)source_size;
  nf_cuda_code code;
  nf_status status =
      nf_cuda_compile(source, ((cuda_build *)data)->order->architecture, &code, error);
  if (status) return status;
  int32_t spilled = 0;
  for (int i = 0; i < code.kernel_count; i++)
    if (code.kernels[i].spill_stores > 0) spilled += code.kernels[i].spill_stores;
  *size = code.size + sizeof spilled;
  *object = realloc(code.bytes, *size);
  if (!*object) {
    free(code.bytes);
    return NF_NO_MEMORY(error);
  }
  memcpy((char *)*object + code.size, &spilled, sizeof spilled);
  return NF_OK;
}

static nf_status load_cuda(void *data, const void *object, size_t size, bool fresh,
                           nf_error *error) {
  (void)fresh;
  cuda_build *build = data;
  nf_cuda_code code;
  if (size < sizeof build->spilled_bytes ||
      !nf_cuda_code_view(&code, object, size - sizeof build->spilled_bytes))
    return NF_REPORT(error, NF_ERROR_COMPILE, "the compiled kernel holds no CUBIN");
  memcpy(&build->spilled_bytes, (const char *)object + code.size, sizeof build->spilled_bytes);
  return build->order->take(build->order->data, &code, error);
}

nf_status nf_fetch_cuda(nf_builder *builder, const nf_build_job *job, const nf_cuda_order *order,
                        nf_error *error) {
  const nf_nvrtc *nvrtc;
  nf_status status = nf_nvrtc_open(&nvrtc, order->driver_version, error);
  if (status) return status;
  nf_cuda_options options;
  nf_cuda_options_init(&options, nvrtc, order->architecture);
  cuda_build build = {order};
  nf_toolchain tools = {.compile = compile_cuda, .load = load_cuda, .data = &build};
  nf_cache_key_add(&tools.key, cuda_entry_layout, sizeof cuda_entry_layout);
  nf_cache_key_add(&tools.key, job->source, job->size);
  nf_cache_key_add(&tools.key, nvrtc->identity, strlen(nvrtc->identity));
  for (int i = 0; i < options.count; i++)
    nf_cache_key_add(&tools.key, options.items[i], strlen(options.items[i]));
  status = nf_build_with(builder, job, &tools, error);
  if (job->spilled_bytes) *job->spilled_bytes = build.spilled_bytes;
  return status;
}

static nf_status load_on_gpu(void *loaded, const nf_cuda_code *code, nf_error *error) {
  return nf_gpu_load_resident(loaded, code->cubin, code->ptx, error);
}

nf_status nf_build_cuda(nf_builder *builder, const nf_build_job *job, int architecture,
                        nf_gpu_module *loaded, nf_error *error) {
  nf_cuda_order order = {architecture, loaded->gpu.driver->version, load_on_gpu, loaded};
  return nf_fetch_cuda(builder, job, &order, error);
}
