// The tables of a CUDA module. A CPU module carries its own, in its source.
#include "emit.h"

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
  return module;
}
