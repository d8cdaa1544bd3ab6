// The expressions of the loop IR. They are immutable trees, so statements may share them.

// Operators act on integers, addresses and truth values. Arithmetic on a kernel's own values is
// calls of primitives, such as v_add, so nothing here can change how a result is rounded.
#ifndef NF_GENERATOR_IR_EXPRESSION_H
#define NF_GENERATOR_IR_EXPRESSION_H

#include <stdint.h>

#include "generator/list.h"

typedef enum {
  NF_NAME, // of a variable or a constant, or a float's literal
  NF_INTEGER,
  NF_PREFIX, // an operator before its operand
  NF_CAST,   // to the type `text`
  NF_INFIX,
  NF_CHOICE, // a ? b : c, or just b if a pattern is given a null a
  NF_CALL,
  NF_ELEMENT, // buffer[index]
  NF_FIELD,   // `text` has its . or ->
  NF_BRACES,  // an initialiser
  NF_ACCESS,  // memory from an element on, in the format `text`. As a value, it is a load
} nf_expr_kind;

// How much an access takes, and how. The operands follow the element.
typedef enum {
  NF_ONE,             // one element, which a load puts in every lane
  NF_VECTOR,          // a whole vector. On CUDA it is aligned, and a load has (lanes): 0 or all
  NF_PART,            // (lanes) the first lanes of a vector, at any alignment
  NF_STREAMED,        // (route) CPU: a store that may bypass the cache
  NF_STREAMED_BITS,   // (route) the same, of halfwords that are converted already
  NF_CONSTANT_VECTOR, // CUDA: as NF_VECTOR and NF_PART, of a tensor that no thread writes
  NF_CONSTANT_PART,
  NF_OVERLAPPING, // (lanes, whether it is inside the line) CUDA: a load that may read its
                  // neighbours
  NF_ADDED,       // (lanes) CUDA: a store that adds to f32 memory
  NF_FORM_COUNT
} nf_form;

typedef struct nf_expr {
  nf_expr_kind kind;
  const char *text; // a name, a number, an operator, a type or a format
  NF_LIST(const struct nf_expr *) operands;
  nf_form form;
} nf_expr;

// Builds a tree from a pattern in C's syntax, except that a cast is written <type>operand. Each $
// takes an expression. Within a name or a type, %s takes a string, %d an int and %l an int64_t.

// A null expression is left out, with its operator or its comma, so "$ && $" is null for two nulls.
// Adding 0 and multiplying by 0 or 1 are folded, and sums and products lean to the left.
const nf_expr *nf_expression(nf_arena *arena, const char *pattern, ...);

// The last two may be null.
const nf_expr *nf_access(nf_arena *arena, nf_form form, const char *format, const nf_expr *element,
                         const nf_expr *first, const nf_expr *second);

// As in C: a higher one binds more tightly.
enum { NF_CHOICE_PRECEDENCE = 1, NF_PREFIX_PRECEDENCE = 12, NF_PRIMARY_PRECEDENCE };
int nf_precedence_of(const nf_expr *expr);

// A C literal that reads back as the same f32.
const char *nf_float_text(nf_arena *arena, double value);

#endif
