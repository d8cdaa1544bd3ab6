// A CPU function. A launch runs, for each of a task's chunks, each sample and each tile, the passes
// that belong there. The finish adds up partial gradients.
#ifndef NF_GENERATOR_LOWER_CPU_LAUNCH_H
#define NF_GENERATOR_LOWER_CPU_LAUNCH_H

#include "generator/lower/loops/builder.h"

void nf_build_cpu_function(nf_loop_builder *b, bool finishing);

#endif
