// Matches a mnemonic with its row of the instruction table, and orders a kernel's instructions for
// reconvergence.
#include <fenv.h>
#include <stdlib.h>
#include <string.h>

#include "machine.h"

static const struct {
  const char *name;
  type type;
} types[] = {
    {"pred", {1, UNSIGNED}},    {"b8", {8, UNSIGNED}},   {"b16", {16, UNSIGNED}},
    {"b32", {32, UNSIGNED}},    {"b64", {64, UNSIGNED}}, {"u8", {8, UNSIGNED}},
    {"u16", {16, UNSIGNED}},    {"u32", {32, UNSIGNED}}, {"u64", {64, UNSIGNED}},
    {"s8", {8, SIGNED}},        {"s16", {16, SIGNED}},   {"s32", {32, SIGNED}},
    {"s64", {64, SIGNED}},      {"f16", {16, IEEE}},     {"f32", {32, IEEE}},
    {"f64", {64, IEEE}},        {"bf16", {16, BRAIN}},   {"f16x2", {32, UNSIGNED}},
    {"bf16x2", {32, UNSIGNED}},
};

// A modifier that a row allows and that is not here, such as a cache hint, changes nothing.
static const struct {
  const char *name;
  int rounding;
  uint8_t flags, space, vector;
} effects[] = {
    {"rz", FE_TOWARDZERO},
    {"rm", FE_DOWNWARD},
    {"rp", FE_UPWARD},
    {"rni", FE_TONEAREST, INTEGRAL},
    {"rzi", FE_TOWARDZERO, INTEGRAL},
    {"rmi", FE_DOWNWARD, INTEGRAL},
    {"rpi", FE_UPWARD, INTEGRAL},
    {"ftz", .flags = FLUSH},
    {"sat", .flags = SATURATE},
    {"nc", .flags = NON_COHERENT},
    {"global", .space = GLOBAL},
    {"shared", .space = SHARED},
    {"shared::cta", .space = SHARED},
    {"param", .space = PARAMETER},
    {"v2", .vector = 2},
    {"v4", .vector = 4},
};
_Static_assert(FE_TONEAREST == 0, "a row with no rounding rounds to nearest");

static bool spells(const char *word, size_t length, const char *name) {
  return strncmp(word, name, length) == 0 && name[length] == '\0';
}

bool find_type(const char *word, size_t length, type *found) {
  for (size_t i = 0; i < COUNT(types); i++) {
    if (!spells(word, length, types[i].name)) continue;
    *found = types[i].type;
    return true;
  }
  return false;
}

// Words are separated by spaces or dots, and a slash ends the list.
static bool lists(const char *list, const char *word, size_t length) {
  while (*list && *list != '/') {
    size_t size = strcspn(list, " ./");
    if (size == length && memcmp(list, word, length) == 0) return true;
    list += size;
    list += strspn(list, " .");
  }
  return false;
}

static bool has_every_word(const char *mnemonic, const char *name) {
  for (size_t length; *name; name += length + (name[length] == '.')) {
    length = strcspn(name, ".");
    if (!lists(mnemonic, name, length)) return false;
  }
  return true;
}

static void apply_modifier(instruction *op, const char *word, size_t length) {
  for (size_t i = 0; i < COUNT(effects); i++) {
    if (!spells(word, length, effects[i].name)) continue;
    op->flags |= effects[i].flags;
    if (effects[i].rounding) op->rounding = effects[i].rounding;
    if (effects[i].space) op->space = effects[i].space;
    if (effects[i].vector) op->vector = effects[i].vector;
  }
}

static bool matches(const instruction_form *form, const char *word, instruction *op) {
  const char *wanted = form->types;
  type *next = op->types;
  for (size_t length; *word; word += length + (word[length] == '.')) {
    length = strcspn(word, ".");
    if (lists(wanted, word, length) && find_type(word, length, next++)) {
      wanted += strcspn(wanted, "/");
      wanted += *wanted == '/';
    } else if (lists(form->name, word, length) || lists(form->modifiers, word, length)) {
      apply_modifier(op, word, length);
    } else {
      return false;
    }
  }
  return *wanted == '\0';
}

bool decode_mnemonic(const char *mnemonic, instruction *op) {
  for (const instruction_form *form = instruction_forms(); form->name; form++) {
    if (*form->name != *mnemonic || !has_every_word(mnemonic, form->name)) continue;
    instruction candidate = *op;
    candidate.form = form;
    candidate.vector = 1;
    if (!matches(form, mnemonic, &candidate)) continue;
    candidate.computes_f64 =
        lists(mnemonic, "f64", 3) && !lists("ld st mov selp", form->name, strlen(form->name));
    *op = candidate;
    return true;
  }
  return false;
}

// The later successor comes first, so that a loop's exit ranks after its body.
static bool unseen_successor(const kernel *k, uint32_t at, const bool *seen, uint32_t *found) {
  const instruction *op = &k->code[at];
  bool jumps = op->form->run == run_branch;
  bool continues = op->guarded || (!jumps && op->form->run != run_exit);
  jumps = jumps && !seen[op->target];
  continues = continues && !seen[at + 1];
  *found = jumps && (!continues || op->target > at) ? op->target : at + 1;
  return jumps || continues;
}

// Reverse postorder: the place where two paths join ranks after both, even when the compiler has
// moved one of them to the end of the kernel.
void rank_instructions(kernel *k) {
  bool *seen = allocate_zeroed(k->code_count * sizeof *seen);
  uint32_t *path = allocate_zeroed(k->code_count * sizeof *path);
  uint32_t rank = (uint32_t)k->code_count, next;
  seen[0] = true;
  for (size_t depth = 1; depth > 0;) {
    if (unseen_successor(k, path[depth - 1], seen, &next)) {
      seen[next] = true;
      path[depth++] = next;
    } else {
      k->code[path[--depth]].rank = --rank;
    }
  }
  free(seen);
  free(path);
}

// The compiler widens a load of three words to four, and never looks at the last.
void find_idle_bytes(kernel *k) {
  bool *is_read = allocate_zeroed(k->slot_count * sizeof *is_read);
  for (const instruction *op = k->code; op < k->code + k->code_count; op++)
    for (int i = 0; i < op->source_count; i++) is_read[op->sources[i].slot] = true;
  for (instruction *op = k->code; op < k->code + k->code_count; op++)
    for (int i = op->result_count - 1; op->vector > 1 && i > 0 && !is_read[op->results[i].slot];
         i--)
      op->idle_bytes += op->types[0].bits / 8;
  free(is_read);
}
