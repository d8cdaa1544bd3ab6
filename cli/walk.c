// Turns the options into the kernels, shapes and programs that a command works on.
#include <inttypes.h>
#include <normforge/openmp.h>
#include <stdarg.h>
#include <stdio.h>

#include "cli.h"
#include "generator/graph/specialise.h"
#include "runtime/core/planned.h"
#include "runtime/pack/set.h"

int fail(const char *format, ...) {
  fflush(stdout);
  va_list arguments;
  va_start(arguments, format);
  vfprintf(stderr, format, arguments);
  va_end(arguments);
  fputc('\n', stderr);
  return FAILED;
}

const char *target_of(const chosen_kernel *chosen, const nf_trial *trial, nf_direction direction) {
  if (!chosen->pack) return chosen->target;
  return nf_pack_origin(chosen->pack, nf_planned_of(&trial->plans[direction])->module)->target;
}

nf_export_options contents_of(const options *given, char **specs, int spec_count) {
  return (nf_export_options){
      (const char *const *)specs, given->kernels,      given->targets,    given->shapes, spec_count,
      given->kernel_count,        given->target_count, given->shape_count};
}

static void warn(void *warned, const char *message) {
  if (!*(bool *)warned) fprintf(stderr, "warning: %s\n", message);
  *(bool *)warned = true;
}

static int visit_kernels(chosen_kernel *chosen, int (*visit)(const chosen_kernel *chosen)) {
  const options *given = chosen->given;
  nf_kernel *named[MAX_REPEATS] = {0};
  nf_error error;
  for (int i = 0; i < given->kernel_count; i++)
    if (nf_spec_kernel(chosen->spec, given->kernels[i], &named[i], &error))
      return fail("%s", error.message);
  int result = SUCCEEDED;
  for (int i = 0; !given->kernel_count || i < given->kernel_count; i++) {
    chosen->kernel = given->kernel_count ? named[i] : nf_spec_kernel_at(chosen->spec, i);
    if (!chosen->kernel) break;
    chosen->definition = nf_definition_of(chosen->kernel);
    result |= visit(chosen);
  }
  return result;
}

int for_each_kernel(const options *given, int (*visit)(const chosen_kernel *chosen), void *data) {
  if (given->pack && given->schedule)
    return fail("--schedule cannot change the code of a --pack"), MISUSED;
  nf_pack *pack = NULL;
  nf_error error;
  if (given->pack && nf_pack_open_whole(&pack, given->pack, &error))
    return fail("%s", error.message);
  nf_spec *specs[MAX_REPEATS] = {0};
  bool warned = false;
  int opened = 0, result = SUCCEEDED;
  for (; opened < given->target_count; opened++) {
    nf_jit_options jit = {.target = given->targets[opened],
                          .schedule = given->schedule,
                          .warn = warn,
                          .warn_data = &warned};
    if (nf_spec_open_on(&specs[opened], given->operand, pack, &jit, &error)) {
      result = fail("%s", error.message);
      break;
    }
  }
  for (int i = 0; i < opened; i++) {
    chosen_kernel chosen = {.given = given,
                            .spec = specs[i],
                            .target = nf_spec_target(specs[i])->name,
                            .data = data,
                            .pack = pack};
    if (opened == given->target_count) result |= visit_kernels(&chosen, visit);
    nf_spec_close(specs[i]);
  }
  nf_pack_close(pack);
  return result;
}

// ---- Trials

static nf_shape made_up_shape(const nf_definition *definition) {
  const nf_signature *kernel = &definition->signature;
  nf_limits limits = nf_limits_of(definition);
  int64_t multiple = limits.multiple ? limits.multiple : 1, members = 767 / kernel->groups + 1;
  if (members < limits.least) members = limits.least;
  members += -members & (multiple - 1);
  int64_t channels = kernel->channels ? kernel->channels : members * kernel->groups;
  int64_t positions = channels > 65536 ? 4 : 256;
  if (kernel->slots[NF_X].packing & NF_DOUBLED) channels *= 2;
  if (kernel->layout == NF_CHANNELS_FIRST) return (nf_shape){3, {2, channels, positions}};
  return (nf_shape){3, {2, positions, channels}};
}

int for_each_shape(const chosen_kernel *chosen, shape_visitor *visit, void *data) {
  const nf_definition *definition = chosen->definition;
  const nf_shape made_up = made_up_shape(definition), *shapes = &made_up;
  int count = 1, result = SUCCEEDED;
  if (definition->shape_count) shapes = definition->shapes, count = definition->shape_count;
  if (chosen->given->shape_count)
    shapes = chosen->given->shapes, count = chosen->given->shape_count;

  for (const nf_shape *shape = shapes; shape < shapes + count; shape++) {
    nf_error text = {""};
    for (int i = 0; i < shape->rank; i++)
      nf_extend(&text, "%s%" PRId64, i ? "x" : "", shape->extent[i]);
    nf_trial_options setup = {.threads = chosen->given->threads,
                              .parallel_for = nf_openmp_parallel_for,
                              .seed = 1,
                              .device = nf_spec_target(chosen->spec)->device};
    nf_trial_set_shape(&setup, &definition->signature, shape);
    result |= setup.channels < 0
                  ? fail("%s at %s: x is taken in halves, so its channels must be even",
                         definition->signature.name, text.message)
                  : visit(chosen, &setup, text.message, data);
  }
  return result;
}

typedef struct {
  double drift;
  int (*visit)(const chosen_kernel *chosen, nf_trial *trial, const char *shape);
} trial_walk;

static int visit_trial(const chosen_kernel *chosen, const nf_trial_options *size, const char *shape,
                       void *data) {
  const trial_walk *walk = data;
  nf_trial_options setup = *size;
  setup.drift = walk->drift;
  nf_trial *trial;
  nf_error error;
  if (nf_trial_open(&trial, chosen->kernel, &setup, &error))
    return fail("%s at %s: %s", chosen->definition->signature.name, shape, error.message);
  int result = walk->visit(chosen, trial, shape);
  nf_trial_close(trial);
  return result;
}

int for_each_trial(const chosen_kernel *chosen, double drift,
                   int (*visit)(const chosen_kernel *chosen, nf_trial *trial, const char *shape)) {
  return for_each_shape(chosen, visit_trial, &(trial_walk){drift, visit});
}

// ---- Programs

typedef struct {
  const chosen_kernel *chosen;
  program_visitor *visit;
} program_walk;

static void visit_programs(nf_arena *arena, void *data) {
  const program_walk *walk = data;
  const chosen_kernel *chosen = walk->chosen;
  const nf_signature *kernel = &chosen->definition->signature;
  nf_trial_options shape = {.channels = kernel->channels};
  if (chosen->given->shape_count) nf_trial_set_shape(&shape, kernel, &chosen->given->shapes[0]);
  if (kernel->channels && shape.channels != kernel->channels)
    nf_fail(arena, "kernel '%s' has %" PRId64 " channels, but --shape has %" PRId64, kernel->name,
            kernel->channels, shape.channels);
  for (int direction = NF_FORWARD; direction <= kernel->backward; direction++) {
    nf_variant variant = {(nf_direction)direction, shape.channels, 0, 0};
    nf_computation *meaning = nf_specialise(arena, chosen->definition, variant);
    walk->visit(chosen, meaning, nf_spec_lower(chosen->spec, meaning));
  }
}

int for_each_program(const chosen_kernel *chosen, nf_arena *arena, program_visitor *visit) {
  if (!arena) return fail("out of memory");
  return nf_protect(arena, visit_programs, &(program_walk){chosen, visit})
             ? SUCCEEDED
             : fail("%s:%d: %s", chosen->given->operand, chosen->definition->line,
                    nf_failure(arena));
}
