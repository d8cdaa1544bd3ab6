// The functions of a C file as plain typed trees, with every conversion spelled out.
//
// parse.c runs clang in a child process, where syntax.c builds the tree in memory
// that the parent shares. What a graph cannot express is a node too, and fails only when reached.
#ifndef NF_GENERATOR_SPEC_IMPORT_C_SYNTAX_H
#define NF_GENERATOR_SPEC_IMPORT_C_SYNTAX_H

#include <stdint.h>

#include "generator/spec/import_c.h"
#include "libclang.h"

enum { NF_C_MAX_DEPTH = 500 }; // of statements and expressions, through calls
#define NF_C_TOO_DEEP "statements, expressions and calls are nested too deeply"

typedef struct {
  enum { NF_C_VOID, NF_C_INTEGER, NF_C_REAL } kind;
  int bits; // 1 for bool
  bool is_signed;
} nf_c_type;

typedef struct {
  const char *file;
  unsigned line, column; // 0 for the file as a whole
} nf_c_place;

typedef enum {
  NF_C_REFUSED, // because of `text`
  // Expressions. `op` is one of libclang's operator kinds.
  NF_C_CONSTANT, // `integer` or `real`
  NF_C_LOCAL,    // number `local` of its function, named `text`
  NF_C_CAST,     // (operand)
  NF_C_UNARY,    // (operand)
  NF_C_BINARY,   // (left, right)
  NF_C_CHOICE,   // (condition, then, otherwise)
  NF_C_CALL,     // (arguments...) of `function`
  // Statements. An expression is one too.
  NF_C_BLOCK,  // (statements...)
  NF_C_IF,     // (condition, then, [otherwise])
  NF_C_RETURN, // ([value])
} nf_c_kind;

typedef struct nf_c_function nf_c_function;
typedef struct nf_c_syntax nf_c_syntax;

struct nf_c_syntax {
  nf_c_kind kind;
  nf_c_type type;
  nf_c_place place;
  nf_c_syntax *first, *next; // its first child, and its next sibling
  unsigned op;
  int local;
  const char *text;
  uint64_t integer; // sign-extended
  double real;
  nf_c_function *function;
};

struct nf_c_function {
  const char *name;
  nf_c_place place;
  nf_c_type result;
  nf_c_syntax *parameters; // locals, in order
  nf_c_syntax *body;       // null if it is only declared
  int parameter_count, local_count;
  const nf_c_function *next; // of its file
};

// ---- In the parent

// The function `name` of the file at `path`. It lasts until the protected call ends.
const nf_c_function *nf_c_find(nf_c_importer *importer, nf_arena *arena, const char *path,
                               const char *name);

__attribute__((format(printf, 3, 4))) _Noreturn void nf_c_fail(nf_arena *arena, nf_c_place place,
                                                               const char *format, ...);

// ---- In the child, which frees nothing: it exits

// The start of the shared memory. If it is neither complete nor a failure, the child died.
typedef struct {
  bool complete;
  const nf_c_function *functions;
  const nf_path *read;
  double milliseconds; // of processor time
  const char *failure;
  nf_c_place place;
  size_t used, capacity;
  max_align_t memory[];
} nf_c_answer;

typedef struct {
  const nf_libclang *clang;
  nf_c_answer *answer;
  void *last_file; // with last_file_name, saves a copy of the name for each node
  const char *last_file_name;
} nf_c_reader;

_Noreturn void nf_c_give_up(nf_c_reader *reader, nf_c_place place, const char *failure);
void nf_c_note_file(nf_c_reader *reader, const char *path);
const char *nf_c_keep(nf_c_reader *reader, nf_cx_string string);
nf_c_place nf_c_place_of(nf_c_reader *reader, nf_cx_location location);

// The first of the functions that are declared outside system headers, or called by one that is.
const nf_c_function *nf_c_read(nf_c_reader *reader, nf_cx_unit *unit);

#endif
