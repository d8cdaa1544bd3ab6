// A short text that determines a module's source, for the cache to hash in its place.
#ifndef NF_GENERATOR_PRINT_RECIPE_H
#define NF_GENERATOR_PRINT_RECIPE_H

#include "generator/lower/program.h"
#include "generator/target.h"

// It holds the kernel's whole definition, the variant, the schedule, the target, and a hash of the
// generator's own source and templates.
const char *nf_recipe(const nf_computation *computation, const nf_schedule *schedule);

#endif
