#include "passes.h"

#include <string.h>

static void add_name(nf_arena *arena, nf_names *names, const char *name) {
  if (!nf_has_name(names, name)) NF_APPEND(arena, *names, name);
}

static bool remove_name(nf_names *names, const char *name) {
  NF_EACH(each, *names)
    if (strcmp(*each, name) == 0) return *each = names->items[--names->count], true;
  return false;
}

void nf_add_uses(nf_arena *arena, nf_names *uses, const nf_expr *expr) {
  if (!expr) return;
  if (expr->kind == NF_NAME) add_name(arena, uses, expr->text);
  NF_EACH(operand, expr->operands) nf_add_uses(arena, uses, *operand);
}

// ---- Hoisting

static bool uses_any(const nf_expr *expr, const nf_names *names) {
  NF_EACH(operand, expr->operands)
    if (uses_any(*operand, names)) return true;
  return expr->kind == NF_NAME && nf_has_name(names, expr->text);
}

static void hoist_from(nf_arena *arena, nf_statement *loop, nf_statements *outside) {
  nf_statements staying = {0};
  nf_names inside = {0};
  NF_APPEND(arena, inside, loop->name);
  NF_EACH(each, loop->body) {
    bool is_let = (*each)->kind == NF_LET;
    bool leaves = is_let && (*each)->movable && !uses_any((*each)->value, &inside);
    NF_APPEND(arena, *(leaves ? outside : &staying), *each);
    if (is_let && !leaves) NF_APPEND(arena, inside, (*each)->name);
  }
  loop->body = staying;
}

void nf_hoist(nf_arena *arena, nf_statements *statements) {
  nf_statements result = {0};
  NF_EACH(each, *statements) {
    nf_hoist(arena, &(*each)->body);
    nf_hoist(arena, &(*each)->otherwise);
    if ((*each)->kind == NF_LOOP && (*each)->movable) hoist_from(arena, *each, &result);
    NF_APPEND(arena, result, *each);
  }
  *statements = result;
}

// ---- Dead code

// Takes the names that later statements use, and adds this one's if it is to stay.
static bool is_live(nf_arena *arena, nf_statement *s, nf_names *used) {
  if (s->kind == NF_LET && !remove_name(used, s->name)) return false;
  nf_names inner = nf_remove_dead_code(arena, &s->body);
  nf_names other = nf_remove_dead_code(arena, &s->otherwise);
  if (s->kind >= NF_IF && !s->body.count && !s->otherwise.count) return false;
  nf_add_uses(arena, &inner, s->condition);
  nf_add_uses(arena, &inner, s->step);
  if (s->kind == NF_LOOP && s->name) remove_name(&inner, s->name);
  NF_EACH(name, inner) add_name(arena, used, *name);
  NF_EACH(name, other) add_name(arena, used, *name);
  const nf_expr *const parts[] = {s->place, s->value, s->sizes[0], s->sizes[1]};
  for (size_t i = 0; i < sizeof parts / sizeof(void *); i++) nf_add_uses(arena, used, parts[i]);
  return true;
}

nf_names nf_remove_dead_code(nf_arena *arena, nf_statements *statements) {
  nf_names used = {0};
  for (int i = statements->count - 1; i >= 0; i--)
    if (!is_live(arena, statements->items[i], &used)) statements->items[i] = NULL;
  int count = 0;
  NF_EACH(each, *statements)
    if (*each) statements->items[count++] = *each;
  statements->count = count;
  return used;
}
