// See manifest.h.
#include "manifest.h"

#include <inttypes.h>
#include <string.h>

#include "generator/graph/specialise.h"
#include "generator/print/emit.h"
#include "generator/spec/spec.h"
#include "runtime/compile/module.h"
#include "runtime/compile/records.h"
#include "runtime/os/error.h"
#include "runtime/tune/trial.h"

typedef struct {
  nf_arena *arena;
  nf_manifest_kernel *kernel;
  const nf_target *target;
  nf_names labels; // of the direction under way
} listing;

static nf_program *lower(const listing *s, nf_variant variant, const char *changes) {
  nf_computation *computation = nf_specialise(s->arena, s->kernel->definition, variant);
  computation->target = s->target;
  nf_schedule schedule = nf_schedule_with(computation, changes);
  return nf_lower(computation, &schedule);
}

static void add(listing *s, nf_program *program, nf_tuning tuning, const char *label) {
  const nf_target *target = s->target;
  program->computation.label = nf_unique_name(s->arena, &s->labels, label);
  nf_manifest_module module = {
      target,
      {program->computation.variant, target->features, target->architecture, tuning},
      nf_schedule_text(s->arena, &program->schedule),
      nf_module_symbol(&program->computation),
      nf_emit(program),
      program};
  NF_APPEND(s->arena, s->kernel->modules, module);
}

// ---- General modules

static uint64_t optional_slots(const nf_signature *kernel, nf_direction direction) {
  uint64_t slots = 0;
  for (int slot = 0; slot < kernel->slot_count; slot++)
    if (kernel->slots[slot].optional &&
        (direction == NF_BACKWARD || kernel->slots[slot].primal < 0))
      slots |= UINT64_C(1) << slot;
  return slots;
}

static uint64_t outputs_of(const nf_definition *kernel) {
  uint64_t slots = 0;
  for (int i = 0; i < kernel->store_count; i++) slots |= UINT64_C(1) << kernel->stores[i].slot;
  return slots;
}

// Backward would rather read an output than the inputs behind it, but that output may be absent.
// Then it takes two modules: one that needs the output, and one that does without.
static void add_general(listing *s, nf_variant variant) {
  const nf_definition *kernel = s->kernel->definition;
  variant.channels = kernel->signature.channels;
  variant.flexible = optional_slots(&kernel->signature, variant.direction);
  add(s, lower(s, variant, ""), (nf_tuning){0}, "general");
  if (variant.direction == NF_FORWARD) return;
  nf_variant with_outputs = variant;
  with_outputs.flexible &= ~outputs_of(kernel);
  uint64_t saved = lower(s, with_outputs, "")->reads & outputs_of(kernel);
  variant.flexible &= ~saved;
  if (saved) add(s, lower(s, variant, ""), (nf_tuning){0}, "general_saved");
}

// ---- Specialised modules

static void add_plain(listing *s, nf_variant variant) {
  for (int i = 0; i < s->kernel->modules.count; i++) {
    const nf_module_key *has = &s->kernel->modules.items[i].key;
    if (s->kernel->modules.items[i].target == s->target &&
        has->variant.direction == variant.direction && has->variant.channels == variant.channels &&
        has->variant.absent == variant.absent && has->variant.accumulate == variant.accumulate &&
        !has->variant.flexible && !has->tuning.rows)
      return;
  }
  add(s, lower(s, variant, ""), (nf_tuning){0}, nf_format(s->arena, "c%" PRId64, variant.channels));
}

static bool has_width(const nf_signature *kernel, int64_t channels) {
  return channels > 0 && channels % kernel->groups == 0 &&
         (!kernel->channels || kernel->channels == channels);
}

static void add_widths(listing *s, nf_variant variant, const nf_shape *shapes, int count) {
  const nf_signature *kernel = &s->kernel->definition->signature;
  for (int i = 0; i < count; i++) {
    nf_trial_options problem;
    nf_trial_set_shape(&problem, kernel, &shapes[i]);
    variant.channels = problem.channels;
    if (has_width(kernel, variant.channels))
      add_plain(s, variant);
    else if (variant.channels)
      nf_fail(s->arena, "kernel '%s' cannot have %" PRId64 " channels, as a shape asks",
              kernel->name, variant.channels);
  }
}

// A width that was worth tuning is worth a module at every other number of rows too.
static void add_record(listing *s, const nf_record *record) {
  nf_variant variant = record->variant;
  variant.device = s->target->device;
  add_plain(s, variant);
  if (*record->schedule)
    add(s, lower(s, variant, record->schedule), record->tuning,
        nf_format(s->arena, "c%" PRId64 "_r%" PRId64 "_t%d", variant.channels, record->tuning.rows,
                  record->tuning.threads));
}

static void add_used(listing *s, nf_direction direction) {
  const nf_used_kernel *used = s->kernel->used;
  for (int i = 0; i < used->variant_count; i++) {
    nf_variant variant = used->variants[i];
    variant.device = s->target->device;
    variant.device_index = 0;
    if (variant.direction == direction && variant.channels) add_plain(s, variant);
  }
}

static void add_target(listing *s, const nf_export_options *options, nf_records records) {
  const nf_definition *kernel = s->kernel->definition;
  for (int direction = NF_FORWARD; direction <= kernel->signature.backward; direction++) {
    nf_variant variant = {(nf_direction)direction, kernel->signature.channels,
                          .device = s->target->device};
    s->labels = (nf_names){0};
    add_general(s, variant);
    if (s->kernel->used)
      add_used(s, variant.direction);
    else if (variant.channels)
      add_plain(s, variant);
    add_widths(s, variant, kernel->shapes, kernel->shape_count);
    add_widths(s, variant, options->shapes, options->shape_count);
    for (int i = 0; i < records.count; i++) {
      const nf_record *record = &records.items[i];
      if (record->variant.direction == variant.direction &&
          strcmp(record->target, s->target->name) == 0 &&
          has_width(&kernel->signature, record->variant.channels))
        add_record(s, record);
    }
  }
}

void nf_choose_modules(nf_arena *arena, const nf_manifest *manifest, const nf_cache *cache,
                       nf_manifest_kernel *kernel) {
  nf_records records = nf_usable_records(arena, cache, kernel->definition);
  bool only_gpus = kernel->used && kernel->used->only_gpus;
  for (int i = 0; i < manifest->targets.count; i++) {
    const nf_target *target = manifest->targets.items[i];
    if (!only_gpus || target->device == NF_CUDA)
      add_target(&(listing){arena, kernel, target}, manifest->options, records);
  }
}

// ---- Kernels

static void choose_used(nf_arena *arena, nf_manifest *manifest, const nf_used_kernel *used) {
  nf_definition *renamed = NF_NEW(arena, nf_definition, 1);
  *renamed = *used->definition;
  renamed->signature.name = used->name;
  renamed->shape_count = 0;
  NF_APPEND(arena, manifest->kernels, ((nf_manifest_kernel){"the recording", renamed, used}));
}

const char *nf_choose_kernels(nf_arena *arena, nf_manifest *manifest) {
  const nf_export_options *options = manifest->options;
  bool *found = NF_NEW(arena, bool, options->kernel_count);
  for (const char *const *spec = options->specs; spec < options->specs + options->spec_count;
       spec++) {
    const nf_definition *first = nf_read_spec_file(arena, *spec);
    NF_APPEND(arena, manifest->files, *spec);
    for (const nf_path *file = first->c_files; file; file = file->next)
      NF_APPEND(arena, manifest->files, file->text);
    for (const nf_definition *each = first; each; each = each->next) {
      bool wanted = !options->kernel_count;
      for (int i = 0; i < options->kernel_count; i++)
        if (strcmp(options->kernels[i], each->signature.name) == 0) wanted = found[i] = true;
      if (wanted) NF_APPEND(arena, manifest->kernels, ((nf_manifest_kernel){*spec, each}));
      nf_extend(&manifest->known, *manifest->known.message ? ", %s" : "%s", each->signature.name);
    }
  }
  for (int i = 0; i < options->used_count; i++) choose_used(arena, manifest, &options->used[i]);
  for (int i = 0; i < options->kernel_count; i++)
    if (!found[i]) return options->kernels[i];
  return NULL;
}
