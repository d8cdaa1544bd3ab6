// The loop IR: a function is a tree of statements. lower/ builds it, passes.h changes it, and
// print/printer.c writes it as C or CUDA. Variables go by name, and are scoped as in C.
#ifndef NF_GENERATOR_IR_STATEMENT_H
#define NF_GENERATOR_IR_STATEMENT_H

#include "expression.h"
#include "generator/graph/ops.h"

typedef enum { NF_SUMS, NF_MAXIMA, NF_ABSMAXES, NF_MOMENTS /* the last */ } nf_reduction_kind;

// Where a total is held: in each f32 lane, in a CPU's f64 lanes, or in one number or struct.
typedef enum { NF_IN_LANES, NF_IN_WIDE_LANES, NF_IN_ONE, NF_HOLDER_COUNT } nf_holder;

// The primitives of one kind of reduction.
typedef struct {
  const char *name;
  nf_op op;                             // of the graph
  const char *identity;                 // the total of no terms
  const char *combine[NF_HOLDER_COUNT]; // gives the new total; null for +=
  bool in_place;                        // combine[NF_IN_ONE] takes the total's address instead
  bool exact;                           // an f32 total loses nothing, however many terms it has
  const char *over_warp;                // CUDA: combines the totals of the threads of a line
  const char *over_lanes;               // CPU: combines the lanes of a total
  const char *flush;                    // CPU: empties an array of f32 totals into f64 ones
  const char *flush_total;              // CPU: or into one
} nf_reducer;

extern const nf_reducer nf_reducers[];

typedef enum {
  NF_PRIVATE,       // a thread's registers or stack
  NF_SHARED_MEMORY, // a CUDA block's
  NF_WORKSPACE,     // the caller's, in global memory
} nf_space;

typedef enum {
  NF_SERIAL,
  NF_ROLLED,   // the compiler may not unroll it
  NF_UNROLLED, // the compiler must
  NF_VECTORS,  // each turn takes one vector
  NF_THREADS,  // the threads of a block share the turns
  NF_BLOCKS,   // the blocks of a grid, or a CPU's tasks, share the turns
  NF_LOOP_KIND_COUNT
} nf_loop_kind;

typedef enum {
  NF_LET,      // declares `name`, with `value` if that is not null
  NF_SET,      // place `name` value, where `name` is = or an operator such as +=
  NF_STORE,    // of `value`, to the access `place`
  NF_COMBINE,  // takes `value` into the total at `place`
  NF_SHUFFLE,  // combines the totals at `place` over the threads of a warp that share a line
  NF_VOTE,     // makes `place` true in all the threads of a warp if it is in any
  NF_BARRIER,  // of a block. It makes `place`, if given, true in all threads if it is in any
  NF_PREFETCH, // of the address `value`
  NF_DO,       // calls a primitive for its effect
  NF_BREAK,
  NF_RETURN,
  NF_IF,   // this and those after it have a body
  NF_LOOP, // from name = value by `step`, while `condition`. Each but the condition may be null
  NF_SCOPE,
} nf_statement_kind;

typedef struct nf_statement nf_statement;
typedef NF_LIST(nf_statement *) nf_statements;

struct nf_statement {
  nf_statement_kind kind;
  const nf_expr *place, *value, *condition, *step;
  const char *type, *name, *comment;
  nf_statements body, otherwise;

  bool constant;           // a let
  const nf_expr *sizes[2]; // a let of an array
  nf_space space;          // a let of an array, or of a buffer's address
  const nf_reducer *reducer;
  nf_holder holder;
  nf_loop_kind loop;
  bool once; // a loop that has one turn at most
  // A let whose value may be found at any time in a loop that is also marked so, and that changes
  // nothing which such values read.
  bool movable;

  nf_statement *parent; // while it is being built
};

// ---- Building. Statements go at the end of the one that is open.

typedef struct {
  nf_arena *arena;
  nf_statement *open;
  nf_statements *into;
} nf_ir;

nf_ir nf_new_function(nf_arena *arena); // whose open statement is its outermost scope

nf_statement *nf_add(nf_ir *ir, nf_statement statement);
nf_statement *nf_let(nf_ir *ir, const char *type, const char *name, const nf_expr *value);
nf_statement *nf_variable(nf_ir *ir, const char *type, const char *name, const nf_expr *value);
nf_statement *nf_array(nf_ir *ir, const char *type, const char *name, const nf_expr *size);
void nf_set(nf_ir *ir, const nf_expr *place, const char *op, const nf_expr *value);
void nf_do(nf_ir *ir, const nf_expr *call);
void nf_break_if(nf_ir *ir, const nf_expr *condition);
void nf_accumulate(nf_ir *ir, nf_reduction_kind kind, nf_holder holder, const nf_expr *total,
                   const nf_expr *term);

// Each of these opens a statement until nf_end. With a null condition, an if leaves just its body.
nf_statement *nf_open(nf_ir *ir, nf_statement statement);
nf_statement *nf_if(nf_ir *ir, const nf_expr *condition);
nf_statement *nf_loop(nf_ir *ir, nf_loop_kind kind, const char *type, const char *name,
                      const nf_expr *first, const nf_expr *end, const nf_expr *step);
void nf_else(nf_ir *ir);
void nf_end(nf_ir *ir);

// Ends statements until `outer` is the open one again.
void nf_end_within(nf_ir *ir, const nf_statement *outer);

#endif
