// A program as the Lua tables that templates read.
#ifndef NF_GENERATOR_MODEL_H
#define NF_GENERATOR_MODEL_H

#include "interpreter.h"
#include "program.h"
#include "target.h"

// With `meaning`, the computation that was lowered, the model also has its graph.
void nf_push_model(lua_State *L, const nf_program *program, const nf_target *target,
                   const nf_computation *meaning);

#endif
