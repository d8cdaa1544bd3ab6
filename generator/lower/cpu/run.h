// A CPU pass's loop nest, in memory order. Its innermost loop, a *run*, takes a vector at a time.
#ifndef NF_GENERATOR_LOWER_CPU_RUN_H
#define NF_GENERATOR_LOWER_CPU_RUN_H

#include "generator/lower/loops/nest.h"

void nf_build_cpu_nest(nf_loop_builder *b, const nf_nest *nest);

#endif
