// Specs: opening one, and the kernels in it. find.c gives those kernels their modules.
#include "jit.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "find.h"
#include "generator/spec/saved.h"
#include "generator/spec/spec.h"
#include "runtime/compile/attempt.h"
#include "runtime/compile/targets.h"
#include "runtime/os/files.h"
#include "runtime/os/interruption.h"
#include "runtime/pack/set.h"

const nf_target *nf_spec_target(const nf_spec *spec) { return spec->target; }
const nf_builder *nf_spec_builder(const nf_spec *spec) { return &spec->builder; }

typedef struct {
  enum { FILE_OF_SPEC, TEXT_OF_SPEC, STEPS, SAVED_KERNEL } form;
  const char *name, *text, *kernel;
  nf_pack *only;
  nf_spec *spec;
  nf_jit_options options;
} opening;

// Not strtod, whose decimal point follows the host program's locale.
static double seconds_to_tune(nf_arena *arena, double given) {
  const char *text = nf_setting("NORMFORGE_TUNE"), *at = text;
  if (given > NF_MAX_TUNE_SECONDS || isnan(given))
    nf_fail(arena, "tune_seconds may be at most %d", NF_MAX_TUNE_SECONDS);
  if (given != 0 || !text) return given;
  double seconds = 0, unit = 1;
  for (; *at >= '0' && *at <= '9'; at++) seconds = 10 * seconds + (*at - '0');
  for (at += *at == '.'; *at >= '0' && *at <= '9'; at++) seconds += (unit /= 10) * (*at - '0');
  if (*at || seconds > NF_MAX_TUNE_SECONDS)
    nf_fail(arena,
            "NORMFORGE_TUNE is '%s'; give the seconds to spend on each new problem, such as 5 or "
            "0.5 and at most %d, or 0 for none",
            text, NF_MAX_TUNE_SECONDS);
  return seconds;
}

static void read_options(nf_arena *arena, void *data) {
  const opening *o = data;
  nf_spec *spec = o->spec;
  spec->name = nf_format(arena, "%s", o->name);
  spec->target = nf_target_asked(arena, o->options.target, &spec->any_device);
  spec->schedule = nf_format(arena, "%s", o->options.schedule ? o->options.schedule : "");
  nf_schedule_check_text(arena, spec->schedule);
  spec->tuning = (nf_tune_options){.seconds = seconds_to_tune(arena, o->options.tune_seconds),
                                   .parallel_for = o->options.parallel_for,
                                   .pool = o->options.pool};
  spec->is_capturing = o->options.is_capturing;
  spec->capture_data = o->options.capture_data;
}

static const nf_definition *read_definitions(nf_arena *arena, const opening *o) {
  switch (o->form) {
  case FILE_OF_SPEC: return nf_read_spec_file(arena, o->spec->name);
  case TEXT_OF_SPEC: return nf_read_spec(arena, o->text, strlen(o->text), o->spec->name);
  case STEPS: return nf_read_steps(arena, o->text, o->spec->name, o->kernel);
  default: return nf_read_saved(arena, o->text);
  }
}

static void read_kernels(nf_arena *arena, void *data) {
  const opening *o = data;
  nf_spec *spec = o->spec;
  const nf_definition *first = read_definitions(arena, o);
  int count = 0;
  for (const nf_definition *each = first; each; each = each->next) count++;
  spec->kernels = NF_NEW(arena, nf_jit_kernel, count);
  for (const nf_definition *each = first; each; each = each->next) {
    nf_jit_kernel *kernel = &spec->kernels[spec->kernel_count++];
    *kernel = (nf_jit_kernel){
        {{&each->signature, nf_jit_find}, each, spec->target, spec->any_device, spec->name},
        spec,
        kernel};
  }
}

static nf_status open_spec(nf_spec **result, opening o, const nf_jit_options *options,
                           nf_error *error) {
  if (!result || !o.name) return NF_REFUSE(error, "a spec needs a name and a place for its handle");
  *result = NULL;
  nf_spec *spec = calloc(1, sizeof *spec);
  if (!spec) return NF_NO_MEMORY(error);
  nf_status status = nf_builder_init(&spec->builder, options, error);
  o.spec = spec;
  if (options) o.options = *options;
  spec->arena = nf_arena_new();
  spec->packs = o.only;
  spec->confined = o.only != NULL;
  const char *lists[] = {nf_setting("NORMFORGE_PACK"), o.options.packs};
  nf_status blame = o.text || access(o.name, F_OK) == 0 ? NF_ERROR_SPEC : NF_ERROR_NOT_FOUND;
  if (!status) status = nf_attempt(spec->arena, read_options, &o, NF_ERROR_ARGUMENT, error);
  if (!status) status = nf_attempt(spec->arena, read_kernels, &o, blame, error);
  if (!status && !o.only) status = nf_pack_open_lists(&spec->packs, lists, 2, error);
  if (status)
    nf_spec_close(spec);
  else
    *result = spec;
  return status;
}

nf_status nf_spec_open_on(nf_spec **spec, const char *path, nf_pack *pack,
                          const nf_jit_options *options, nf_error *error) {
  return open_spec(spec, (opening){FILE_OF_SPEC, path, .only = pack}, options, error);
}

nf_status nf_spec_open(nf_spec **spec, const char *path, const nf_jit_options *options,
                       nf_error *error) {
  return open_spec(spec, (opening){FILE_OF_SPEC, path}, options, error);
}

nf_status nf_spec_parse(nf_spec **spec, const char *text, const char *name,
                        const nf_jit_options *options, nf_error *error) {
  return open_spec(spec, (opening){TEXT_OF_SPEC, name ? name : "spec", text ? text : ""}, options,
                   error);
}

nf_status nf_spec_parse_kernel(nf_spec **spec, const char *text, const char *name,
                               const char *kernel, const nf_jit_options *options, nf_error *error) {
  return open_spec(spec, (opening){kernel ? STEPS : SAVED_KERNEL, name, text, kernel}, options,
                   error);
}

void nf_spec_close(nf_spec *spec) {
  if (!spec) return;
  for (int i = 0; i < spec->kernel_count; i++)
    for (nf_jit_kernel *kernel = &spec->kernels[i], *next; kernel; kernel = next) {
      next = kernel->next_variant;
      nf_jit_release(kernel);
      nf_arena_free(kernel->arena);
    }
  if (!spec->confined) nf_pack_close(spec->packs);
  nf_arena_free(spec->arena);
  free(spec);
}

nf_kernel *nf_spec_kernel_at(nf_spec *spec, int index) {
  return spec && index >= 0 && index < spec->kernel_count ? &spec->kernels[index].source.base
                                                          : NULL;
}

nf_status nf_spec_kernel(nf_spec *spec, const char *name, nf_kernel **kernel, nf_error *error) {
  if (!spec || !kernel)
    return NF_REFUSE(error, "the spec and the place for the kernel may not be null");
  nf_error known = {""};
  for (int i = 0; (*kernel = nf_spec_kernel_at(spec, i)); i++) {
    const char *has = (*kernel)->signature->name;
    if (name ? strcmp(name, has) == 0 : spec->kernel_count == 1) return NF_OK;
    nf_extend(&known, i ? ", %s" : "%s", has);
  }
  if (!name)
    return NF_REFUSE(error, "%s has several kernels; name one of %s", spec->name, known.message);
  return NF_REPORT(error, NF_ERROR_NOT_FOUND, "%s has no kernel '%s'; it has %s", spec->name, name,
                   known.message);
}

int64_t nf_spec_take_compiles(nf_spec *spec) {
  return nf_take_compiles(&spec->builder, &spec->building);
}

nf_program *nf_spec_lower(const nf_spec *spec, nf_computation *computation) {
  computation->target = spec->target;
  if (spec->target->device == NF_CUDA && !spec->target->architecture) {
    nf_arena *arena = computation->graph->arena;
    nf_gpu gpu;
    int architecture = nf_first_gpu_architecture(arena, &gpu);
    computation->target = nf_target_on_gpu(arena, architecture, &gpu);
  }
  nf_schedule schedule = nf_schedule_with(computation, spec->schedule);
  return nf_lower(computation, &schedule);
}
