// See cuda_compiler.h.
#include "cuda_compiler.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/os/error.h"

static size_t padded(size_t size) { return (size + 15) / 16 * 16; }

void nf_cuda_options_init(nf_cuda_options *options, const nf_nvrtc *nvrtc, int architecture) {
  *options = (nf_cuda_options){
      .items = {options->architecture, "--fmad=false", "-std=c++17", "--ptxas-options=-v"},
      .count = 4};
  snprintf(options->architecture, sizeof options->architecture, "--gpu-architecture=sm_%d",
           architecture);
  int release = 100 * nvrtc->major + nvrtc->minor;
  if (release >= 1204) options->items[options->count++] = "--minimal";
  // NVRTC's own cache would start the driver, and keep a second copy of what ours holds.
  if (release >= 1209) options->items[options->count++] = "--no-cache";
}

bool nf_cuda_code_view(nf_cuda_code *code, const void *bytes, size_t size) {
  size_t start = padded(strnlen(bytes, size) + 1);
  *code = (nf_cuda_code){.size = size, .ptx = bytes};
  if (start >= size) return false;
  code->cubin = code->ptx + start;
  code->cubin_size = size - start;
  return true;
}

// ---- ptxas's report

// The number that stands before `unit`, which is the first such after `text`.
static int number_before(const char *text, const char *unit) {
  const char *at = strstr(text, unit);
  if (!at) return -1;
  while (at > text && at[-1] >= '0' && at[-1] <= '9') at--;
  return (int)strtol(at, NULL, 10);
}

static void read_usage(nf_cuda_code *code, const char *log) {
  static const char opening[] = "Compiling entry function '";
  while (code->kernel_count < NF_MAX_PHASES && (log = strstr(log, opening))) {
    log += strlen(opening);
    nf_kernel_usage *usage = &code->kernels[code->kernel_count++];
    snprintf(usage->name, sizeof usage->name, "%.*s", (int)strcspn(log, "'"), log);
    usage->registers = number_before(log, " registers");
    usage->spill_stores = number_before(log, " bytes spill stores");
    usage->spill_loads = number_before(log, " bytes spill loads");
    usage->local_bytes = number_before(log, " bytes stack frame");
  }
}

// ---- Compiling

// For the caller to free; null on failure.
static char *log_of(const nf_nvrtc *nvrtc, nf_nvrtc_program program) {
  size_t size = 0;
  char *log = nvrtc->GetProgramLogSize(program, &size) ? NULL : calloc(size + 1, 1);
  if (log) nvrtc->GetProgramLog(program, log);
  return log;
}

static int take_code(const nf_nvrtc *nvrtc, nf_nvrtc_program program, nf_cuda_code *code) {
  size_t ptx_size = 0, cubin_size = 0;
  int result = nvrtc->GetPTXSize(program, &ptx_size);
  if (!result) result = nvrtc->GetCUBINSize(program, &cubin_size);
  if (result) return result;
  char *bytes = calloc(padded(ptx_size + 1) + cubin_size, 1);
  if (!bytes) return NF_NVRTC_OUT_OF_MEMORY;
  result = nvrtc->GetPTX(program, bytes);
  size_t start = padded(strlen(bytes) + 1);
  if (!result) result = nvrtc->GetCUBIN(program, bytes + start);
  if (result) {
    free(bytes);
    return result;
  }
  nf_cuda_code_view(code, bytes, start + cubin_size);
  code->bytes = bytes;
  return NF_NVRTC_SUCCESS;
}

static nf_status refuse_architecture(const nf_nvrtc *nvrtc, int architecture, nf_error *error) {
  nf_describe(error,
              "NVRTC %d.%d does not know sm_%d: use the target \"cuda\", another NVRTC, or one of",
              nvrtc->major, nvrtc->minor, architecture);
  for (int i = 0; i < nvrtc->architecture_count; i++)
    nf_extend(error, " sm_%d", nvrtc->architectures[i]);
  return NF_ERROR_UNSUPPORTED;
}

nf_status nf_cuda_compile(const char *source, int architecture, nf_cuda_code *code,
                          nf_error *error) {
  *code = (nf_cuda_code){0};
  const nf_nvrtc *nvrtc;
  nf_status status = nf_nvrtc_open(&nvrtc, 0, error);
  if (status) return status;
  if (nf_nvrtc_newest(nvrtc, architecture) != architecture)
    return refuse_architecture(nvrtc, architecture, error);
  nf_cuda_options options;
  nf_cuda_options_init(&options, nvrtc, architecture);
  nf_nvrtc_program program = NULL;
  int result = nvrtc->CreateProgram(&program, source, "kernel.cu", 0, NULL, NULL);
  if (!result) result = nvrtc->CompileProgram(program, options.count, options.items);
  // Without the log, code that spills would be stored as code that does not.
  char *log = program ? log_of(nvrtc, program) : NULL;
  if (!result) result = log ? take_code(nvrtc, program, code) : NF_NVRTC_OUT_OF_MEMORY;
  if (result == NF_NVRTC_OUT_OF_MEMORY)
    status = NF_NO_MEMORY(error);
  else if (result)
    status = NF_REPORT(
        error, NF_ERROR_COMPILE,
        "NVRTC %d.%d (%s) failed for sm_%d with %s. Check that its libnvrtc-builtins lies beside "
        "it, or set NORMFORGE_NVRTC to another; 'normforge gen' writes the source.\n%s",
        nvrtc->major, nvrtc->minor, nvrtc->path, architecture,
        nvrtc->GetErrorString((unsigned)result), log ? log : "");
  else
    read_usage(code, log);
  free(log);
  if (program) nvrtc->DestroyProgram(&program);
  return status;
}
