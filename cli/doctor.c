// normforge doctor. It fails only when no kernel could be compiled and run, on any device.
#include <stdio.h>

#include "cli.h"
#include "generator/spec/import_c.h"
#include "runtime/compile/builder.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/os/error.h"
#include "runtime/os/host.h"

static void print_finding(bool good, const char *what, const char *text) {
  printf("%-8s %-10s %s\n", good ? "ok" : "missing", what, text);
}

static void describe_processor(void) {
  nf_error text;
  nf_host_name(text.message, sizeof text.message);
  nf_extend(&text, "; %d threads; targets:", nf_available_threads());
  for (const nf_target *target = nf_targets; target->name; target++)
    if (!(target->features & ~nf_host_features())) nf_extend(&text, " %s", target->name);
  print_finding(true, "processor", text.message);
}

static nf_status try_a_kernel(nf_device device, nf_error *error) {
  nf_spec *spec;
  nf_trial *trial = NULL;
  nf_status status = nf_spec_parse(&spec, "kernel 'doctor' { rms_norm }", NULL, NULL, error);
  const nf_trial_options shape = {.samples = 1, .positions = 1, .channels = 64, .device = device};
  if (!status) status = nf_trial_open(&trial, nf_spec_kernel_at(spec, 0), &shape, error);
  if (!status) status = nf_trial_run(trial, NF_FORWARD, error);
  nf_trial_close(trial);
  nf_spec_close(spec);
  return status;
}

static void describe_gpu(int index) {
  nf_gpu gpu;
  nf_error text;
  int architecture;
  bool usable = nf_choose_architecture(&gpu, index, 0, &architecture, &text) == NF_OK;
  if (usable)
    snprintf(text.message, sizeof text.message,
             "%d: %s; sm_%d; %d multiprocessors; %d MiB of L2; target: sm_%d", index, gpu.name,
             gpu.architecture, gpu.multiprocessors, gpu.l2_bytes >> 20, architecture);
  print_finding(usable, "gpu", text.message);
}

// Whether a kernel ran on GPU 0.
static bool describe_cuda(void) {
  const nf_driver *driver;
  const nf_nvrtc *nvrtc;
  nf_error error;
  char text[PATH_MAX + 64];
  if (nf_driver_open(&driver, &error) == NF_OK)
    snprintf(text, sizeof text, "for CUDA %d.%d", driver->version / 1000,
             driver->version % 1000 / 10);
  print_finding(driver, "driver", driver ? text : error.message);

  if (nf_nvrtc_open(&nvrtc, driver ? driver->version : 0, &error) == NF_OK)
    snprintf(text, sizeof text, "%s: %d.%d, up to sm_%d", nvrtc->path, nvrtc->major, nvrtc->minor,
             nf_nvrtc_newest(nvrtc, INT_MAX));
  print_finding(nvrtc, "nvrtc", nvrtc ? text : error.message);
  if (!driver || !nvrtc) return false;

  for (int index = 0; index < driver->device_count; index++) describe_gpu(index);
  bool works = try_a_kernel(NF_CUDA, &error) == NF_OK;
  print_finding(works, "cuda", works ? "a kernel was built and run on GPU 0" : error.message);
  return works;
}

int command_doctor(const options *given) {
  (void)given;
  char version[512], text[PATH_MAX + sizeof version + 8];
  nf_error error;
  describe_processor();

  nf_compiler compiler;
  nf_compiler_find(&compiler, NULL);
  bool found = nf_compiler_version(&compiler, version, sizeof version, &error) == NF_OK;
  if (found) snprintf(text, sizeof text, "%s: %s", compiler.path, version);
  print_finding(found, "compiler", found ? text : error.message);

  nf_cache cache;
  nf_cache_init(&cache, NULL);
  bool usable = nf_cache_check(&cache, &error) == NF_OK;
  print_finding(usable, "cache", usable ? cache.folder : error.message);

  print_finding(nf_libclang_describe(text, sizeof text), "libclang", text);

  bool works = try_a_kernel(NF_CPU, &error) == NF_OK;
  print_finding(works, "kernels", works ? "one was built and run" : error.message);
  works |= describe_cuda();
  return works ? SUCCEEDED : FAILED;
}
