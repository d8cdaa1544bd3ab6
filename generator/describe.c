// The tables of a CUDA module. A CPU module carries its own, in its source.
#include "block.h"
#include "emit.h"

static bool leaves_partials(const nf_launch *launch) {
  for (int i = 0; i < launch->passes.count; i++)
    for (int j = 0; j < launch->passes.items[i]->terms.count; j++)
      if (launch->passes.items[i]->terms.items[j].reduction->split) return true;
  return false;
}

// Each launch that leaves partial results is followed by a kernel that folds them.
static void describe_phases(const nf_program *program, nf_module *module) {
  nf_arena *arena = program->computation.graph->arena;
  const char *symbol = nf_module_symbol(&program->computation, program->computation.target);
  nf_phase *phases = NF_NEW(arena, nf_phase, NF_MAX_PHASES);
  const int32_t *block = program->partition.block;
  for (int i = 0; i < program->launches.count; i++) {
    const nf_launch *launch = program->launches.items[i];
    phases[module->phase_count++] =
        (nf_phase){.kernel = nf_format(arena, "%s_launch%d", symbol, i + 1),
                   .block = {block[0], block[1]},
                   .shared_bytes = launch->chip_bytes};
    if (leaves_partials(launch))
      phases[module->phase_count++] =
          (nf_phase){.finishing = true,
                     .kernel = nf_format(arena, "%s_fold%d", symbol, i + 1),
                     .block = {NF_WARP, NF_FOLD_WARPS}};
  }
  module->phases = phases;
}

const nf_module *nf_describe_module(const nf_program *program) {
  const nf_computation *computation = &program->computation;
  nf_arena *arena = computation->graph->arena;
  nf_buffer_shape *buffers = NF_NEW(arena, nf_buffer_shape, program->workspace.count);
  for (int i = 0; i < program->workspace.count; i++)
    buffers[i] = program->workspace.items[i]->shape;

  nf_module *module = NF_NEW(arena, nf_module, 1);
  *module = (nf_module){.abi_version = NF_ABI_VERSION,
                        .device = NF_CUDA,
                        .signature = computation->kernel->signature,
                        .variant = computation->variant,
                        .reads = program->reads,
                        .writes = program->writes,
                        .partition = program->partition,
                        .buffer_count = program->workspace.count,
                        .buffers = buffers};
  describe_phases(program, module);
  return module;
}
