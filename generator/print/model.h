// A program as the Lua tables that templates read.
#ifndef NF_GENERATOR_PRINT_MODEL_H
#define NF_GENERATOR_PRINT_MODEL_H

#include "generator/lower/program.h"
#include "template.h"

typedef struct {
  const nf_program *program;
  const nf_computation *meaning; // what was lowered, if the model is to have its graph; or null
} nf_subject;

// Takes an nf_subject.
nf_modeller nf_push_model;

#endif
