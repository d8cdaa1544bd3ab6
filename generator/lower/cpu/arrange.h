// Last touches to a CPU launch. They change when work is done, and never a result.
#ifndef NF_GENERATOR_LOWER_CPU_ARRANGE_H
#define NF_GENERATOR_LOWER_CPU_ARRANGE_H

#include "generator/lower/pass.h"

void nf_arrange_launch(nf_pass_builder *builder);

#endif
