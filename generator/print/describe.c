// See describe.h. This is where a program sets the fields of its module.
#include "describe.h"

const char *nf_module_symbol(const nf_computation *computation) {
  return nf_format(computation->graph->arena, "%s_%s_%s%s%s", computation->kernel->signature.name,
                   computation->variant.direction == NF_FORWARD ? "forward" : "backward",
                   computation->target->name, computation->label ? "_" : "",
                   computation->label ? computation->label : "");
}

static nf_phase phase_of(const nf_program *program, const char *symbol, nf_entry entry) {
  if (!nf_is_cuda(program))
    return (nf_phase){.finishing = entry.finishing,
                      .chained = !entry.finishing && entry.launch->chained};
  const char *kernel = nf_format(program->computation.graph->arena, "%s_%s", symbol, entry.name);
  const int32_t *block = entry.finishing ? program->block.fold : program->partition.block;
  return (nf_phase){.finishing = entry.finishing,
                    .kernel = kernel,
                    .block = {block[0], block[1]},
                    .shared_bytes = entry.finishing ? 0 : entry.launch->shared_bytes};
}

const nf_module *nf_describe_module(const nf_program *program) {
  const nf_computation *computation = &program->computation;
  nf_arena *arena = computation->graph->arena;
  nf_buffer_shape *buffers = NF_NEW(arena, nf_buffer_shape, program->workspace.count);
  for (int i = 0; i < program->workspace.count; i++)
    buffers[i] = program->workspace.items[i]->shape;
  const char *symbol = nf_module_symbol(computation);
  nf_phase *phases = NF_NEW(arena, nf_phase, program->entries.count);
  for (int i = 0; i < program->entries.count; i++)
    phases[i] = phase_of(program, symbol, program->entries.items[i]);

  nf_module *module = NF_NEW(arena, nf_module, 1);
  *module = (nf_module){.abi_version = NF_ABI_VERSION,
                        .device = computation->target->device,
                        .features = computation->target->features,
                        .signature = computation->kernel->signature,
                        .variant = computation->variant,
                        .reads = program->reads,
                        .writes = program->writes,
                        .partition = program->partition,
                        .buffer_count = program->workspace.count,
                        .phase_count = program->entries.count,
                        .buffers = buffers,
                        .phases = phases,
                        .vector = program->block.has_aligned_form ? program->block.width : 0,
                        .quantum = program->block.quantum,
                        .limits = program->limits};
  return module;
}
