// See shipment.h.
#include "shipment.h"

#include <inttypes.h>
#include <string.h>

#include "generator/graph/specialise.h"
#include "generator/print/emit.h"
#include "module.h"
#include "records.h"
#include "trial.h"

typedef struct {
  nf_arena *arena;
  const nf_order *order;
  nf_shipment modules;
  nf_names labels; // of the direction under way
} shipper;

static nf_program *lower(const shipper *s, nf_variant variant, const char *changes) {
  nf_computation *computation = nf_specialise(s->arena, s->order->kernel, variant);
  computation->target = s->order->target;
  nf_schedule schedule = nf_schedule_with(computation, changes);
  return nf_lower(computation, &schedule);
}

static void add(shipper *s, nf_program *program, nf_tuning tuning, const char *label) {
  const nf_target *target = s->order->target;
  program->computation.label = nf_unique_name(s->arena, &s->labels, label);
  nf_shipped module = {
      target,
      {program->computation.variant, target->features, target->architecture, tuning},
      nf_schedule_text(s->arena, &program->schedule),
      nf_module_symbol(&program->computation),
      nf_emit(program),
      program};
  NF_APPEND(s->arena, s->modules, module);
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
static void add_general(shipper *s, nf_variant variant) {
  const nf_definition *kernel = s->order->kernel;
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

static void add_plain(shipper *s, nf_variant variant) {
  for (int i = 0; i < s->modules.count; i++) {
    const nf_offer *has = &s->modules.items[i].offer;
    if (has->variant.direction == variant.direction && has->variant.channels == variant.channels &&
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

static void add_widths(shipper *s, nf_variant variant, const nf_shape *shapes, int count) {
  const nf_signature *kernel = &s->order->kernel->signature;
  for (int i = 0; i < count; i++) {
    nf_trial_options problem;
    nf_trial_set_shape(&problem, kernel->layout, &shapes[i]);
    variant.channels = problem.channels;
    if (has_width(kernel, variant.channels))
      add_plain(s, variant);
    else if (variant.channels)
      nf_fail(s->arena, "kernel '%s' cannot have %" PRId64 " channels, as a shape asks",
              kernel->name, variant.channels);
  }
}

// A width that was worth tuning is worth a module at every other number of rows too.
static void add_record(shipper *s, const nf_record *record) {
  nf_variant variant = record->variant;
  variant.device = s->order->target->device;
  add_plain(s, variant);
  if (*record->schedule)
    add(s, lower(s, variant, record->schedule), record->tuning,
        nf_format(s->arena, "c%" PRId64 "_r%" PRId64 "_t%d", variant.channels, record->tuning.rows,
                  record->tuning.threads));
}

nf_shipment nf_ship(nf_arena *arena, const nf_order *order) {
  const nf_definition *kernel = order->kernel;
  shipper s = {arena, order};
  nf_records records = {0};
  if (order->cache) records = nf_usable_records(arena, order->cache, kernel);
  for (int direction = NF_FORWARD; direction <= kernel->signature.backward; direction++) {
    nf_variant variant = {(nf_direction)direction, kernel->signature.channels,
                          .device = order->target->device};
    s.labels = (nf_names){0};
    add_general(&s, variant);
    if (variant.channels) add_plain(&s, variant);
    add_widths(&s, variant, kernel->shapes, kernel->shape_count);
    add_widths(&s, variant, order->shapes, order->shape_count);
    for (int i = 0; i < records.count; i++) {
      const nf_record *record = &records.items[i];
      if (record->variant.direction == variant.direction &&
          strcmp(record->target, order->target->name) == 0 &&
          has_width(&kernel->signature, record->variant.channels))
        add_record(&s, record);
    }
  }
  return s.modules;
}
