// The search for NVRTC, and compiling with it. Once open it is never closed: it registers handlers
// to run at exit.
#include "nvrtc.h"

#include <dlfcn.h>
#include <glob.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "runtime/os/error.h"
#include "runtime/os/files.h"
#include "runtime/os/forks.h"
#include "runtime/os/lock.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define IN_PIP "/lib/python3*/*-packages/nvidia/*/lib"

enum { OLDEST_MAJOR = 12 };

// A folder is a pattern, under the value of a variable if one is given.
static const struct {
  const char *variable, *pattern;
} folders[] = {
    {"CUDA_HOME", "/lib{64,}"},
    {"CUDA_PATH", "/lib{64,}"},
    {"VIRTUAL_ENV", IN_PIP},
    {"CONDA_PREFIX", "{/lib," IN_PIP "}"},
    {NULL, "{/usr/local/cuda,/usr/local/cuda-*,/opt/cuda}/lib{64,}"},
    {"HOME", "/.local" IN_PIP},
    {NULL, "{/usr/local,/usr,/opt/conda}" IN_PIP},
};

static const struct {
  const char *name;
  size_t offset;
} functions[] = {
#define ROW(name, ...) {"nvrtc" #name, offsetof(nf_nvrtc, name)},
    NF_NVRTC_FUNCTIONS(ROW) ROW(GetErrorString, )
#undef ROW
};

static bool bind_functions(nf_nvrtc *nvrtc, void *library) {
  for (size_t i = 0; i < COUNT(functions); i++) {
    void *function = dlsym(library, functions[i].name);
    if (!function) return false;
    memcpy((char *)nvrtc + functions[i].offset, &function, sizeof function);
  }
  return !nvrtc->Version(&nvrtc->major, &nvrtc->minor) && nvrtc->major >= OLDEST_MAJOR &&
         !nvrtc->GetNumSupportedArchs(&nvrtc->architecture_count) &&
         nvrtc->architecture_count > 0 && nvrtc->architecture_count <= NF_MAX_ARCHITECTURES &&
         !nvrtc->GetSupportedArchs(nvrtc->architectures);
}

static void identify(nf_nvrtc *nvrtc, void *library, const char *file) {
  struct link_map *map;
  struct stat status = {0};
  if (dlinfo(library, RTLD_DI_LINKMAP, &map) == 0) file = map->l_name;
  if (!realpath(file, nvrtc->path)) nf_format_path(nvrtc->path, "%s", file);
  stat(nvrtc->path, &status);
  snprintf(nvrtc->identity, sizeof nvrtc->identity, "NVRTC %d.%d %lld %lld %s", nvrtc->major,
           nvrtc->minor, (long long)status.st_size, (long long)status.st_mtim.tv_sec, nvrtc->path);
}

// NVRTC opens its builtins by bare name, which finds a loaded library in any folder.
static void preload_builtins(const nf_nvrtc *nvrtc) {
  char path[PATH_MAX];
  const char *slash = strrchr(nvrtc->path, '/');
  if (slash && nf_format_path(path, "%.*s/libnvrtc-builtins.so.%d.%d", (int)(slash - nvrtc->path),
                              nvrtc->path, nvrtc->major, nvrtc->minor))
    dlopen(path, RTLD_LAZY | RTLD_LOCAL);
}

static bool try_file(nf_nvrtc *nvrtc, const char *file, int flags, nf_error *why) {
  void *library = dlopen(file, RTLD_LAZY | RTLD_LOCAL | flags);
  if (!library) {
    const char *reason = dlerror();
    nf_describe(why, "%s", reason ? reason : "it is not loaded");
    return false;
  }
  if (!bind_functions(nvrtc, library)) {
    nf_describe(why, "%s is not NVRTC %d or later", file, OLDEST_MAJOR);
    dlclose(library);
    return false;
  }
  identify(nvrtc, library, file);
  preload_builtins(nvrtc);
  return true;
}

static bool try_folders(nf_nvrtc *nvrtc, const char *name) {
  bool found = false;
  for (size_t i = 0; !found && i < COUNT(folders); i++) {
    const char *root = folders[i].variable ? nf_setting(folders[i].variable) : "";
    char pattern[PATH_MAX];
    glob_t matches = {0};
    if (root && nf_format_path(pattern, "%s%s/%s", root, folders[i].pattern, name) &&
        glob(pattern, GLOB_BRACE, NULL, &matches) == 0)
      for (size_t k = 0; !found && k < matches.gl_pathc; k++)
        found = try_file(nvrtc, matches.gl_pathv[k], 0, NULL);
    globfree(&matches);
  }
  return found;
}

// A driver loads nothing from a later major release than its own.
static bool search(nf_nvrtc *nvrtc, int driver_version) {
  const char *names[] = {"libnvrtc.so.13", "libnvrtc.so.12"};
  bool older = driver_version && driver_version < 13000;
  if (!older && (try_file(nvrtc, names[0], RTLD_NOLOAD, NULL) ||
                 try_file(nvrtc, names[1], RTLD_NOLOAD, NULL)))
    return true;
  for (int i = 0; i < 2; i++) {
    const char *name = names[older ? 1 - i : i];
    if (try_file(nvrtc, name, 0, NULL) || try_folders(nvrtc, name)) return true;
  }
  return false;
}

static nf_status load(nf_nvrtc *nvrtc, int driver_version, nf_error *error) {
  const char *named = nf_setting("NORMFORGE_NVRTC");
  nf_error why;
  if (named ? try_file(nvrtc, named, 0, &why) : search(nvrtc, driver_version)) return NF_OK;
  if (named)
    return NF_REPORT(error, NF_ERROR_COMPILE,
                     "NORMFORGE_NVRTC names a file that cannot be used (%s): correct it, or unset "
                     "it to search for NVRTC",
                     why.message);
  return NF_REPORT(error, NF_ERROR_COMPILE,
                   "no NVRTC (libnvrtc.so.13 or .12): run 'pip install nvidia-cuda-nvrtc' "
                   "(nvidia-cuda-nvrtc-cu12 for a CUDA 12 driver), install the CUDA toolkit, or "
                   "set NORMFORGE_NVRTC to the library");
}

nf_status nf_nvrtc_open(const nf_nvrtc **nvrtc, int driver_version, nf_error *error) {
  static nf_lock lock;
  static nf_nvrtc only;
  static bool ready;
  nf_lock_take(&lock);
  nf_delay_forks();
  nf_status status = ready ? NF_OK : load(&only, driver_version, error);
  ready = status == NF_OK;
  nf_allow_forks();
  nf_lock_release(&lock);
  *nvrtc = status == NF_OK ? &only : NULL;
  return status;
}

int nf_nvrtc_newest(const nf_nvrtc *nvrtc, int limit) {
  int newest = 0;
  for (int i = 0; i < nvrtc->architecture_count; i++)
    if (nvrtc->architectures[i] <= limit) newest = nvrtc->architectures[i];
  return newest;
}

// ---- From CUDA source to a CUBIN and its PTX, which needs no driver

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
  while (code->kernel_count < 2 * NF_MAX_PHASES && (log = strstr(log, opening))) {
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
