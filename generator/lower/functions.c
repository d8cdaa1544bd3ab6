#include "functions.h"

#include <inttypes.h>

#include "generator/ir/passes.h"
#include "generator/lower/cpu/launch.h"
#include "generator/lower/cuda/launch.h"

// Above this many rough instructions for a vector, exp and the like are calls, to spare the
// compiler.
enum { MOST_INLINED_COST = 400 };

// 0 stands for a constant that the module does not have.
static void define(nf_loop_builder *b, nf_functions *all, const char *name, int64_t value) {
  if (value) NF_APPEND(b->arena, all->constants, TEXT("%s %" PRId64, name, value));
}

static void define_macros(nf_loop_builder *b, nf_functions *all) {
  const nf_program *program = b->program;
  define(b, all, "CHANNELS", b->channels);
  define(b, all, "GROUPS", b->grouped ? b->groups : 0);
  define(b, all, "MEMBERS", b->grouped ? b->channels / b->groups : 0);
  define(b, all, "TILE", b->partition->tile);
  if (b->partition->cost > MOST_INLINED_COST)
    NF_APPEND(b->arena, all->options, "NF_MATHS NF_OUTLINE");
  if (program->paired) NF_APPEND(b->arena, all->options, "NF_PAIRED_LANES");
  if (!nf_is_cuda(program)) return;
  define(b, all, "BLOCK_X", b->partition->block[0]);
  define(b, all, "BLOCK_Y", b->partition->block[1]);
  define(b, all, "WIDTH", program->block.width);
  define(b, all, "ITEMS", program->block.items);
  if (program->entries.count > program->launches.count) {
    define(b, all, "FOLD_X", program->block.fold[0]);
    define(b, all, "FOLD_Y", program->block.fold[1]);
  }
  define(b, all, "SLOTS", program->computation.kernel->signature.slot_count);
  define(b, all, "BUFFERS", program->workspace.count ? program->workspace.count : 1);
}

static nf_function build_function(nf_loop_builder b, const nf_entry *entry, bool aligned) {
  nf_function function = {
      nf_format(b.arena, "%s%s", entry->name, aligned ? NF_ALIGNED_SUFFIX : "")};
  nf_ir ir = nf_new_function(b.arena);
  b.ir = &ir;
  b.launch = entry->launch;
  b.aligned = aligned;
  if (nf_is_cuda(b.program))
    function.bounds = nf_build_cuda_kernel(&b, entry->finishing);
  else
    nf_build_cpu_function(&b, entry->finishing);
  function.body = *ir.into;
  nf_hoist(b.arena, &function.body);
  nf_remove_dead_code(b.arena, &function.body);
  return function;
}

nf_functions nf_build_functions(nf_arena *arena, const nf_program *program) {
  nf_functions all = {0};
  nf_loop_builder builder = nf_new_loop_builder(arena, program);
  define_macros(&builder, &all);
  NF_EACH(entry, program->entries) {
    if (program->block.has_aligned_form && !entry->finishing)
      NF_APPEND(arena, all.functions, build_function(builder, entry, true));
    NF_APPEND(arena, all.functions, build_function(builder, entry, false));
  }
  return all;
}
