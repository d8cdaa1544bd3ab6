// See cuda_builder.h.
#include "cuda_builder.h"

#include <stdlib.h>
#include <string.h>

#include "generator/target.h"
#include "runtime/cuda/resident.h"
#include "runtime/os/error.h"

#define UNSUPPORTED(...) NF_REPORT(error, NF_ERROR_UNSUPPORTED, __VA_ARGS__)

nf_status nf_choose_architecture(nf_gpu *gpu, int index, int forced, int *architecture,
                                 nf_error *error) {
  nf_status status = nf_gpu_describe(gpu, index, error);
  if (status) return status;
  if (gpu->architecture < NF_OLDEST_ARCHITECTURE)
    return UNSUPPORTED("GPU %d (%s) is sm_%d, and normforge needs sm_%d or later: use another GPU, "
                       "or the CPU",
                       index, gpu->name, gpu->architecture, NF_OLDEST_ARCHITECTURE);
  if (forced > gpu->architecture)
    return UNSUPPORTED("the target is sm_%d, but GPU %d (%s) is sm_%d: use the target \"cuda\"",
                       forced, index, gpu->name, gpu->architecture);
  const nf_nvrtc *nvrtc;
  if ((status = nf_nvrtc_open(&nvrtc, gpu->driver->version, error))) return status;
  *architecture = forced ? forced : nf_nvrtc_newest(nvrtc, gpu->architecture);
  if (*architecture >= NF_OLDEST_ARCHITECTURE) return NF_OK;
  return UNSUPPORTED("NVRTC %d.%d no longer knows GPU %d (%s, sm_%d): set NORMFORGE_NVRTC to an "
                     "earlier release",
                     nvrtc->major, nvrtc->minor, index, gpu->name, gpu->architecture);
}

typedef struct {
  const nf_cuda_order *order;
  int32_t spilled_bytes;
} cuda_build;

// The cache holds the code and then its spills, which only a compile reports.
static const char layout[] = "ptx, cubin, spills";

static nf_status compile(void *data, const char *source, size_t source_size, void **object,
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

static nf_status load(void *data, const void *object, size_t size, bool fresh, nf_error *error) {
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
  nf_toolchain tools = {.compile = compile, .load = load, .data = &build};
  nf_cache_key_add(&tools.key, layout, sizeof layout);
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
