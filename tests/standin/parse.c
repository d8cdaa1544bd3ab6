// Parses a PTX module into kernels. It rejects whatever it does not know, but is no validator:
// it assumes that ptxas would accept the text.
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "numbers.h"
#include "ptx.h"
#include "tokens.h"

enum { SHARED_GAP = 256, MOST_STATIC_SHARED = 48 * 1024, MOST_ELEMENTS = 1 << 20 };

static const type predicate_type = {1, UNSIGNED}, word_type = {32, UNSIGNED},
                  address_type = {64, UNSIGNED};

typedef enum { REGISTER, ADDRESS, STATIC_SHARED } symbol_kind;

typedef struct {
  token name;
  symbol_kind kind;
  type type;
  uint32_t value; // a first slot or an address; zero for a shared variable that has no place yet
  uint32_t range; // the n of a register declared as name<n>
  uint32_t size, alignment;
} symbol;

typedef struct {
  token name;
  size_t position;
} label;

typedef struct {
  scanner s;
  program *parsed;
  kernel *k;
  int architecture;
  symbol *symbols;          // those in scope, innermost last
  label *labels, *branches; // a branch stays here until a scope with its label closes
  uint32_t *constants;      // slots
  size_t symbol_count, label_count, branch_count, constant_count;
} parser;

// ---- Declarations

static uint32_t round_up(uint32_t value, uint32_t step) { return (value + step - 1) / step * step; }

static uint32_t take_count(parser *p) {
  token where = p->s.next;
  uint64_t count = take_integer(&p->s);
  if (count == 0 || count > MOST_ELEMENTS) reject(&p->s, where, "a count is out of range");
  return (uint32_t)count;
}

static type take_type(parser *p) {
  token name = take(&p->s);
  type found;
  if (name.text[0] != '.' || !find_type(name.text + 1, (size_t)name.length - 1, &found))
    reject(&p->s, name, "unknown type '%.*s'", SPELLING(name));
  return found;
}

// A register that is read before it is written gives a NaN or a wild address.
static uint32_t add_registers(kernel *k, uint32_t count) {
  for (uint32_t i = 0; i < count; i++) APPEND(k->slots, k->slot_count, UINT64_MAX);
  return (uint32_t)k->slot_count - count;
}

static void declare_registers(parser *p) {
  type declared = take_type(p);
  do {
    symbol entry = {.name = take(&p->s), .kind = REGISTER, .type = declared};
    if (take_if(&p->s, "<")) {
      entry.range = take_count(p);
      expect(&p->s, ">");
    }
    entry.value = add_registers(p->k, entry.range ? entry.range : 1);
    APPEND(p->symbols, p->symbol_count, entry);
  } while (take_if(&p->s, ","));
  expect(&p->s, ";");
}

static symbol take_variable(parser *p, symbol_kind kind) {
  symbol entry = {.kind = kind, .alignment = take_if(&p->s, ".align") ? take_count(p) : 0};
  entry.size = (take_type(p).bits + 7u) / 8;
  if (!entry.alignment) entry.alignment = entry.size;
  if (take_if(&p->s, ".ptr")) {
    take_if(&p->s, ".global");
    if (take_if(&p->s, ".align")) take_count(p);
  }
  entry.name = take(&p->s);
  if (take_if(&p->s, "[") && !take_if(&p->s, "]")) {
    entry.size *= take_count(p);
    expect(&p->s, "]");
  }
  return entry;
}

static void declare_shared(parser *p, bool dynamic) {
  symbol entry = take_variable(p, dynamic ? ADDRESS : STATIC_SHARED);
  entry.value = dynamic ? DYNAMIC_SHARED_START : 0;
  APPEND(p->symbols, p->symbol_count, entry);
  expect(&p->s, ";");
}

static void declare_parameter(parser *p) {
  kernel *k = p->k;
  expect(&p->s, ".param");
  symbol entry = take_variable(p, ADDRESS);
  entry.value = round_up(k->parameter_size, entry.alignment);
  k->parameter_size = entry.value + entry.size;
  APPEND(k->parameters, k->parameter_count, (extent){entry.value, entry.size});
  APPEND(p->symbols, p->symbol_count, entry);
}

// A variable is placed when a kernel first uses it, with no more alignment than it asked for.
static void place_shared(parser *p, symbol *entry) {
  kernel *k = p->k;
  extent last =
      k->shared_variable_count ? k->shared_variables[k->shared_variable_count - 1] : (extent){0};
  entry->value =
      round_up(last.start + last.size + SHARED_GAP, 2 * entry->alignment) + entry->alignment;
  k->shared_size = round_up(k->shared_size, entry->alignment) + entry->size;
  if (k->shared_size > MOST_STATIC_SHARED || entry->value + entry->size > DYNAMIC_SHARED_START)
    reject(&p->s, entry->name, "%s has more than 48 KB of static shared memory", k->name);
  APPEND(k->shared_variables, k->shared_variable_count, (extent){entry->value, entry->size});
}

// ---- Operands

static bool names(const symbol *entry, token name, uint32_t *index) {
  *index = 0;
  if (!entry->range) return same_token(entry->name, name);
  int stem = entry->name.length;
  if (name.length <= stem || !same_token(entry->name, (token){name.text, stem})) return false;
  char *end;
  *index = (uint32_t)strtoul(name.text + stem, &end, 10);
  return end == name.text + name.length && *index < entry->range;
}

static uint32_t constant_slot(parser *p, uint64_t value) {
  kernel *k = p->k;
  for (size_t i = 0; i < p->constant_count; i++)
    if (k->slots[p->constants[i]] == value) return p->constants[i];
  APPEND(p->constants, p->constant_count, (uint32_t)k->slot_count);
  APPEND(k->slots, k->slot_count, value);
  return (uint32_t)k->slot_count - 1;
}

static operand fixed_operand(parser *p, token name) {
  static const char *const fixed[FIXED_SLOTS] = {"%tid.x",    "%tid.y",
                                                 "%tid.z",    "%ntid.x",
                                                 "%ntid.y",   "%ntid.z",
                                                 "%ctaid.x",  "%ctaid.y",
                                                 "%ctaid.z",  "%nctaid.x",
                                                 "%nctaid.y", "%nctaid.z",
                                                 "%laneid",   "%dynamic_smem_size",
                                                 "_"};
  for (uint32_t slot = 0; slot < FIXED_SLOTS; slot++)
    if (token_is(name, fixed[slot])) return (operand){slot, word_type};
  if (token_is(name, "WARP_SZ")) return (operand){constant_slot(p, 32), word_type};
  reject(&p->s, name, "unknown name '%.*s'", SPELLING(name));
}

// The operand has the type that the name was declared with.
static operand take_name(parser *p) {
  token name = take(&p->s);
  for (size_t i = p->symbol_count; i-- > 0;) {
    symbol *entry = &p->symbols[i];
    uint32_t index;
    if (!names(entry, name, &index)) continue;
    if (entry->kind == REGISTER) return (operand){entry->value + index, entry->type};
    if (entry->kind == STATIC_SHARED && !entry->value) place_shared(p, entry);
    return (operand){constant_slot(p, entry->value), address_type};
  }
  return fixed_operand(p, name);
}

static uint64_t take_literal(parser *p, type wanted) {
  const char *text = p->s.next.text;
  int prefix = text[0] == '0' ? tolower((unsigned char)text[1]) : 0;
  if (prefix != 'f' && prefix != 'd')
    return wanted.encoding == IEEE ? encode_real(take_decimal(&p->s), wanted) : take_integer(&p->s);
  uint64_t bits = strtoull(take(&p->s).text + 2, NULL, 16);
  type written = {prefix == 'f' ? 32 : 64, IEEE};
  return wanted.bits == written.bits ? bits : encode_real(decode_real(bits, written), wanted);
}

static operand take_value(parser *p, type wanted) {
  bool negated = take_if(&p->s, "!");
  char first = *p->s.next.text;
  bool literal = first == '-' || isdigit((unsigned char)first);
  uint32_t slot = literal ? constant_slot(p, take_literal(p, wanted)) : take_name(p).slot;
  return (operand){slot, wanted, negated};
}

static void add_operand(parser *p, instruction *op, bool written, type wanted) {
  if (written ? op->result_count == MOST_RESULTS : op->source_count == MOST_SOURCES)
    reject(&p->s, p->s.next, "too many operands");
  if (written)
    op->results[op->result_count++] = (operand){take_name(p).slot, wanted};
  else
    op->sources[op->source_count++] = take_value(p, wanted);
}

// One operand, or several in braces. Returns how many.
static int add_list(parser *p, instruction *op, bool written) {
  bool braced = take_if(&p->s, "{");
  int count = 0;
  do {
    add_operand(p, op, written, op->types[0]);
    count++;
  } while (braced && take_if(&p->s, ","));
  if (braced) expect(&p->s, "}");
  return count;
}

static void add_vector(parser *p, instruction *op, bool written) {
  if (add_list(p, op, written) != op->vector)
    reject(&p->s, p->s.next, "expected %d elements", op->vector);
}

static void add_parts(parser *p, instruction *op, bool written) {
  int count = add_list(p, op, written);
  operand *parts = written ? op->results : op->sources;
  for (int i = 0; i < count; i++) parts[i].type.bits = (uint8_t)(op->types[0].bits / count);
}

static void add_address(parser *p, instruction *op) {
  expect(&p->s, "[");
  op->sources[op->source_count++] = take_name(p);
  if (take_if(&p->s, "+") || token_is(p->s.next, "-")) op->offset = take_integer(&p->s);
  expect(&p->s, "]");
}

static void take_operand(parser *p, instruction *op, char letter) {
  bool written = isupper(letter);
  type first = op->types[0];
  switch (tolower(letter)) {
  case 't': add_operand(p, op, written, first); break;
  case 's': add_operand(p, op, written, op->types[1]); break;
  case 'w': add_operand(p, op, written, (type){(uint8_t)(2 * first.bits), first.encoding}); break;
  case 'u': add_operand(p, op, written, word_type); break;
  case 'p': add_operand(p, op, written, predicate_type); break;
  case 'v': add_vector(p, op, written); break;
  case 'm': add_parts(p, op, written); break;
  case 'a': add_address(p, op); break;
  case 'l': APPEND(p->branches, p->branch_count, (label){take(&p->s), p->k->code_count}); break;
  default: abort();
  }
}

static void take_operands(parser *p, instruction *op) {
  for (const char *letter = op->form->operands; *letter; letter++) {
    if (*letter == '|') {
      if (take_if(&p->s, "|")) take_operand(p, op, 'P');
    } else if (*letter == '?') {
      if (take_if(&p->s, ",")) take_value(p, (type){64, IEEE});
    } else {
      if (letter != op->form->operands) expect(&p->s, ",");
      take_operand(p, op, *letter);
    }
  }
  expect(&p->s, ";");
}

// ---- Statements

static void parse_instruction(parser *p, token first) {
  instruction op = {.line = first.line, .guarded = token_is(first, "@")};
  if (op.guarded) {
    op.guard = take_value(p, predicate_type);
    first = take(&p->s);
  }
  char mnemonic[128];
  snprintf(mnemonic, sizeof mnemonic, "%.*s", SPELLING(first));
  if (!decode_mnemonic(mnemonic, &op))
    reject(&p->s, first, "unknown instruction or modifier in '%s'", mnemonic);
  take_operands(p, &op);
  APPEND(p->k->code, p->k->code_count, op);
}

static void resolve_branches(parser *p, size_t first_branch, size_t first_label) {
  size_t kept = first_branch;
  for (size_t i = first_branch; i < p->branch_count; i++) {
    label branch = p->branches[i];
    size_t found = first_label;
    while (found < p->label_count && !same_token(p->labels[found].name, branch.name)) found++;
    if (found < p->label_count)
      p->k->code[branch.position].target = (uint32_t)p->labels[found].position;
    else
      p->branches[kept++] = branch;
  }
  p->branch_count = kept;
  p->label_count = first_label;
}

static void parse_directive(parser *p, token directive) {
  if (token_is(directive, ".shared")) {
    declare_shared(p, false);
  } else if (token_is(directive, ".loc") || token_is(directive, ".file")) {
    skip_line(&p->s, directive.line);
  } else if (token_is(directive, ".pragma")) {
    while (!token_is(take(&p->s), ";")) continue;
  } else {
    reject(&p->s, directive, "unknown directive '%.*s'", SPELLING(directive));
  }
}

// After the opening brace.
static void parse_scope(parser *p) {
  size_t symbols = p->symbol_count, labels = p->label_count, branches = p->branch_count;
  while (!take_if(&p->s, "}")) {
    token first = take(&p->s);
    if (token_is(first, "{"))
      parse_scope(p);
    else if (token_is(first, ".reg"))
      declare_registers(p);
    else if (first.text[0] == '.')
      parse_directive(p, first);
    else if (take_if(&p->s, ":"))
      APPEND(p->labels, p->label_count, (label){first, p->k->code_count});
    else if (!token_is(first, ";"))
      parse_instruction(p, first);
  }
  resolve_branches(p, branches, labels);
  p->symbol_count = symbols;
}

static uint64_t take_dimensions(parser *p, uint32_t sizes[3]) {
  for (int axis = 0; axis < 3; axis++)
    sizes[axis] = axis == 0 || take_if(&p->s, ",") ? take_count(p) : 1;
  return (uint64_t)sizes[0] * sizes[1] * sizes[2];
}

static void parse_tuning(parser *p) {
  uint32_t sizes[3];
  if (take_if(&p->s, ".maxntid"))
    p->k->most_threads = take_dimensions(p, sizes);
  else if (take_if(&p->s, ".reqntid"))
    p->k->most_threads = take_dimensions(p, p->k->required_block);
  else if (take_if(&p->s, ".minnctapersm") || take_if(&p->s, ".maxnreg"))
    take_count(p);
  else
    reject(&p->s, p->s.next, "unknown directive '%.*s'", SPELLING(p->s.next));
}

static void begin_kernel(parser *p) {
  token name = take(&p->s);
  APPEND(p->parsed->kernels, p->parsed->kernel_count, (kernel){0});
  p->k = &p->parsed->kernels[p->parsed->kernel_count - 1];
  p->k->name = memcpy(allocate_zeroed((size_t)name.length + 1), name.text, (size_t)name.length);
  add_registers(p->k, FIXED_SLOTS);
  p->constant_count = 0;
  for (size_t i = 0; i < p->symbol_count; i++)
    if (p->symbols[i].kind == STATIC_SHARED) p->symbols[i].value = 0;
}

static void finish_kernel(parser *p) {
  if (p->branch_count)
    reject(&p->s, p->branches->name, "unknown label '%.*s'", SPELLING(p->branches->name));
  instruction last = {.line = p->s.next.line};
  decode_mnemonic("ret", &last);
  APPEND(p->k->code, p->k->code_count, last);
  rank_instructions(p->k);
  find_idle_bytes(p->k);
}

static void parse_kernel(parser *p) {
  size_t symbols = p->symbol_count;
  begin_kernel(p);
  if (take_if(&p->s, "(") && !take_if(&p->s, ")")) {
    do declare_parameter(p);
    while (take_if(&p->s, ","));
    expect(&p->s, ")");
  }
  while (!take_if(&p->s, "{")) parse_tuning(p);
  parse_scope(p);
  finish_kernel(p);
  p->symbol_count = symbols;
}

// A target with a suffix, such as sm_90a, is taken to run on that architecture alone.
static void parse_header(parser *p) {
  expect(&p->s, ".version");
  take(&p->s);
  expect(&p->s, ".target");
  token target = take(&p->s);
  char *end = NULL;
  long number = strncmp(target.text, "sm_", 3) == 0 ? strtol(target.text + 3, &end, 10) : 0;
  bool suffixed = end != target.text + target.length;
  if (suffixed ? number != p->architecture : number > p->architecture)
    reject(&p->s, target, "%.*s does not run on sm_%d", SPELLING(target), p->architecture);
  expect(&p->s, ".address_size");
  expect(&p->s, "64");
}

static void parse_module(parser *p) {
  parse_header(p);
  while (p->s.next.length) {
    take_if(&p->s, ".visible");
    bool external = take_if(&p->s, ".extern");
    if (external && take_if(&p->s, ".shared"))
      declare_shared(p, true);
    else if (take_if(&p->s, ".entry"))
      parse_kernel(p);
    else if (take_if(&p->s, ".section"))
      while (!token_is(take(&p->s), "}")) continue;
    else if (take_if(&p->s, ".global")) // NVRTC 12.1 leaves unused ones; a use is an unknown name
      while (!token_is(take(&p->s), ";")) continue;
    else
      parse_directive(p, take(&p->s));
  }
}

static bool try_parsing(parser *p) {
  if (setjmp(p->s.escape)) return false;
  parse_module(p);
  return true;
}

int parse_program(program *parsed, const char *text, int architecture) {
  parser p = {.parsed = parsed, .architecture = architecture};
  *parsed = (program){0};
  start_scanning(&p.s, text);
  bool accepted = try_parsing(&p);
  free(p.symbols);
  free(p.labels);
  free(p.branches);
  free(p.constants);
  if (!accepted) free_program(parsed);
  return accepted ? NF_CU_SUCCESS : NF_CU_ERROR_INVALID_PTX;
}

void free_program(program *parsed) {
  for (size_t i = 0; i < parsed->kernel_count; i++) {
    kernel *k = &parsed->kernels[i];
    free(k->name);
    free(k->code);
    free(k->slots);
    free(k->parameters);
    free(k->shared_variables);
  }
  free(parsed->kernels);
}
