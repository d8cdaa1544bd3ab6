// normforge doctor. It fails only when no kernel could be compiled and run.
#include <stdio.h>

#include "cli.h"
#include "generator/import_c.h"
#include "runtime/core/host.h"

static void print_finding(bool good, const char *what, const char *text) {
  printf("%-8s %-10s %s\n", good ? "ok" : "missing", what, text);
}

static void describe_processor(void) {
  char name[128], text[512];
  nf_host_name(name, sizeof name);
  int used = snprintf(text, sizeof text, "%s; %d threads; targets:", name, nf_available_threads());
  for (const nf_target *target = nf_targets; target->name; target++)
    if (!(target->features & ~nf_host_features()))
      used += snprintf(text + used, sizeof text - (size_t)used, " %s", target->name);
  print_finding(true, "processor", text);
}

static nf_status try_a_kernel(nf_error *error) {
  nf_spec *spec;
  nf_trial *trial = NULL;
  nf_status status = nf_spec_parse(&spec, "kernel 'doctor' { rms_norm }", NULL, NULL, error);
  const nf_trial_options shape = {.samples = 1, .positions = 1, .channels = 64};
  if (!status) status = nf_trial_open(&trial, nf_spec_kernel_at(spec, 0), &shape, error);
  if (!status) status = nf_trial_run(trial, NF_FORWARD, error);
  nf_trial_close(trial);
  nf_spec_close(spec);
  return status;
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

  bool works = try_a_kernel(&error) == NF_OK;
  print_finding(works, "kernels", works ? "one was built and run" : error.message);
  return works ? SUCCEEDED : FAILED;
}
