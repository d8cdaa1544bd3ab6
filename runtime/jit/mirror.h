// A trial's tensors on a GPU. The host's stay the reference: a run copies them there and back.
#ifndef NF_JIT_MIRROR_H
#define NF_JIT_MIRROR_H

#include "trial.h"

// Gives each region that lacks one an allocation that ends where it does, and has its alignment up
// to 16 bytes.
nf_status nf_mirror_open(nf_trial *trial, nf_error *error);
void nf_mirror_drop(nf_trial *trial, nf_region *region);
void nf_mirror_close(nf_trial *trial);

// The trial's arguments and execution, with each pointer into a region turned to its mirror.
void nf_mirror_call(const nf_trial *trial, nf_arg args[NF_MAX_SLOTS], nf_execution *execution);

// Uploads the workspace and the tensors that the plan touches; downloads those that it writes.
// Each waits until it is done.
nf_status nf_mirror_upload(nf_trial *trial, nf_direction direction, nf_error *error);
nf_status nf_mirror_download(nf_trial *trial, nf_direction direction, nf_error *error);

#endif
