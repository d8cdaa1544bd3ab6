// See census.h.
#include "census.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "generator/graph/specialise.h"
#include "generator/print/emit.h"
#include "runtime/core/planned.h"
#include "runtime/os/error.h"
#include "tests/standin/standin.h"

enum { SECTOR_BYTES = 32, WARP = 32, WIDE = 4 /* 2^4 bytes */ };

typedef struct {
  const nf_definition *kernel;
  nf_variant variant;
  int architecture;
  const char *source;
} generation;

static void generate(nf_arena *arena, void *data) {
  generation *g = data;
  nf_computation *computation = nf_specialise(arena, g->kernel, g->variant);
  computation->target = nf_target_named(arena, nf_format(arena, "sm_%d", g->architecture), 0);
  nf_schedule schedule = nf_default_schedule(computation);
  const char *source = nf_emit(nf_lower(computation, &schedule));
  g->source = nf_expand_includes(arena, source, &(nf_names){0});
}

nf_status count_resources(const nf_kernel *kernel, nf_variant variant, int architecture,
                          compile_census *census, nf_error *error) {
  variant.device = NF_CUDA;
  generation g = {nf_definition_of(kernel), variant, architecture};
  nf_arena *arena = nf_arena_new();
  if (!arena) return NF_REPORT(error, NF_ERROR_MEMORY, "out of memory");
  nf_cuda_code code = {0};
  bool generated = nf_protect(arena, generate, &g);
  clock_t start = clock();
  nf_status status = generated ? nf_cuda_compile(g.source, architecture, &code, error)
                               : NF_REPORT(error, NF_ERROR_SPEC, "%s", nf_failure(arena));
  census->seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
  census->kernel_count = code.kernel_count;
  memcpy(census->kernels, code.kernels, sizeof census->kernels);
  free(code.bytes);
  nf_arena_free(arena);
  return status;
}

static nf_standin_traffic traffic_in(const nf_standin *standin, const nf_region *region) {
  nf_standin_traffic traffic = {0};
  if (region->bytes) standin->traffic(region->device_copy, &traffic);
  return traffic;
}

static double sector_bytes(nf_standin_traffic traffic) {
  return SECTOR_BYTES * (double)(traffic.loads.sectors + traffic.stores.sectors);
}

_Static_assert((int)NF_MAX_PHASES <= (int)NF_STANDIN_LOGGED, "every phase must be logged");

static void count_instructions(const nf_standin *standin, const nf_module *module,
                               run_census *census) {
  const nf_standin_counters counters = standin->counters();
  for (int i = 0; i < module->phase_count; i++) {
    if (module->phases[i].finishing) continue;
    census->instructions += WARP * (double)counters.first[i].warp_instructions;
    census->f64 += WARP * (double)counters.first[i].f64_instructions;
  }
}

nf_status count_traffic(nf_trial *trial, nf_direction direction, run_census *census,
                        nf_error *error) {
  const nf_standin *standin = trial->gpu.simulated ? nf_standin_of(trial->gpu.driver) : NULL;
  if (!standin) return NF_REPORT(error, NF_ERROR_UNSUPPORTED, "only the stand-in counts traffic");
  standin->reset();
  nf_status status = nf_trial_run(trial, direction, error);
  if (status) return status;

  *census = (run_census){.workspace = sector_bytes(traffic_in(standin, &trial->workspace))};
  const nf_signature *signature = nf_kernel_signature(trial->kernel);
  const nf_plan *plan = &trial->plans[direction];
  count_instructions(standin, nf_planned_of(plan)->module, census);
  for (int index = 0; index < signature->slot_count; index++) {
    const nf_slot *slot = &signature->slots[index];
    nf_standin_traffic traffic = traffic_in(standin, &trial->regions[index]);
    census->loaded[index] = SECTOR_BYTES * (double)traffic.loads.sectors;
    if (slot->axes != NF_ALL_AXES) {
      census->small += sector_bytes(traffic);
      continue;
    }
    census->minimum += (nf_plan_reads(plan, index) + nf_plan_writes(plan, index)) *
                       (double)trial->regions[index].bytes;
    census->full += sector_bytes(traffic);
    census->wide += (double)(traffic.loads.bytes[WIDE] + traffic.stores.bytes[WIDE]);
    for (int width = 0; width < NF_STANDIN_WIDTHS; width++)
      census->accessed += (double)(traffic.loads.bytes[width] + traffic.stores.bytes[width]);
  }
  return NF_OK;
}
