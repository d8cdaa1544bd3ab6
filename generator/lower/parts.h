// Puts each value of a pass in one of the parts of its vector loop: see nf_loop_part.
#ifndef NF_GENERATOR_LOWER_PARTS_H
#define NF_GENERATOR_LOWER_PARTS_H

#include "program.h"

// `places` says which loop is to take the head and which the chains. `costs` gets the rough
// instructions of each part.
void nf_place_parts(const nf_program *program, nf_pass *pass, const nf_loop_part places[NF_TAIL],
                    int costs[NF_LOOPS]);

nf_loop_part nf_part_of_store(const nf_program *program, const nf_pass *pass, nf_store store);

#endif
