// A PTX module, decoded for execution.
//
// Every operand is a slot with one 64-bit value per lane. Registers, special registers and
// constants differ only in what the slot holds at the start. Bits above an operand's width may be
// anything, and whoever reads it drops them.
#ifndef NF_STANDIN_PTX_H
#define NF_STANDIN_PTX_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum { UNSIGNED, SIGNED, IEEE, BRAIN } encoding;

typedef struct {
  uint8_t bits;
  uint8_t encoding;
} type;

typedef enum { GENERIC, GLOBAL, SHARED, PARAMETER } state_space;

// The first slots of every kernel.
enum {
  SLOT_THREAD = 0,
  SLOT_BLOCK_SIZE = 3,
  SLOT_BLOCK = 6,
  SLOT_GRID_SIZE = 9,
  SLOT_LANE = 12,
  SLOT_DYNAMIC_SIZE,
  SLOT_SINK,
  FIXED_SLOTS
};

// Static shared variables lie below this address, with gaps between them.
enum { DYNAMIC_SHARED_START = 128 * 1024 };

enum { FLUSH = 1, SATURATE = 2, INTEGRAL = 4, NON_COHERENT = 8 };
enum { MOST_RESULTS = 4, MOST_SOURCES = 6 };

typedef struct {
  uint32_t slot;
  type type;
  bool negated;
} operand;

typedef struct warp warp;
typedef struct instruction instruction;
typedef void handler(warp *w, const instruction *op, uint32_t lanes);

// A row of instructions.def, which explains the strings.
typedef struct {
  const char *name, *types, *modifiers, *operands;
  handler *run;
  bool steers; // it may send lanes elsewhere, or make them wait
} instruction_form;

struct instruction {
  const instruction_form *form;
  type types[2];
  uint8_t flags, space, vector, result_count, source_count;
  uint8_t idle_bytes; // at the end of a vector load, whose registers nothing reads
  bool guarded, computes_f64;
  int rounding; // as fesetround takes it
  operand guard, results[MOST_RESULTS], sources[MOST_SOURCES];
  uint64_t offset; // added to an address, which is the first source
  uint32_t target; // of a branch
  uint32_t rank;   // among diverged lanes, those at the lowest rank run first
  int line;
};

typedef struct {
  uint32_t start, size;
} extent;

typedef struct {
  char *name;
  instruction *code;
  uint64_t *slots; // what each holds at the start
  extent *parameters, *shared_variables;
  size_t code_count, slot_count, parameter_count, shared_variable_count;
  uint32_t parameter_size, shared_size;
  uint64_t most_threads;      // from .maxntid, or zero
  uint32_t required_block[3]; // from .reqntid, or zeros
} kernel;

typedef struct {
  kernel *kernels;
  size_t kernel_count;
} program;

// parse.c. Returns a driver result, and leaves nothing to free on failure.
int parse_program(program *parsed, const char *text, int architecture);
void free_program(program *parsed);

// decode.c. The first two return false on a name that they do not know.
bool find_type(const char *word, size_t length, type *found);
bool decode_mnemonic(const char *mnemonic, instruction *op);
void rank_instructions(kernel *k);
void find_idle_bytes(kernel *k);

// instructions.c. The table ends with a null name.
const instruction_form *instruction_forms(void);

#endif
