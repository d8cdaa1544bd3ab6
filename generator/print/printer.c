// A statement first becomes a row of pieces, each of which says how good a place its end is to
// break the line. Nothing is decided here but spelling and layout.
#include "printer.h"

#include <limits.h>
#include <string.h>

enum { WIDTH = 100, LABEL_WIDTH = 10 };

// How bad a break is: an operator's precedence, and so much more for each open bracket and for
// leaving little on the line.
enum { NEVER = INT_MAX, IN_BRACKET = 20, TOO_EARLY = 80, AFTER_ASSIGNMENT = 25 };

typedef struct {
  const char *loads[NF_FORM_COUNT], *stores[NF_FORM_COUNT]; // %s is the format
  const char *loops[NF_LOOP_KIND_COUNT];                    // a line that goes before one
  const char *prefetch, *barrier, *block_vote, *warp_vote, *spaces[NF_WORKSPACE + 1];
} spelling;

static const spelling spellings[] = {
    [NF_AS_C] = {{"v_load_%s_one", "v_load_%s", "v_load_%s_part"},
                 {"v_store_%s_one", "v_store_%s", "v_store_%s_part", "v_send_%s", "h_send"},
                 {[NF_ROLLED] = "NF_ROLLED", [NF_UNROLLED] = "NF_UNROLL"},
                 "nf_prefetch_near"},
    [NF_AS_CUDA] = {{"v_load_%s_one", "nf_load_aligned<false>",
                     "nf_load<false>", [NF_CONSTANT_VECTOR] = "nf_load_aligned<true>",
                     "nf_load<true>", "nf_load_across"},
                    {"v_store_%s_one", "nf_store_aligned",
                     "nf_store", [NF_ADDED] = "nf_accumulate"},
                    {NULL, "NF_ROLLED", "NF_UNROLL", NULL, "NF_ROLLED", "NF_ROLLED"},
                    "nf_prefetch",
                    "__syncthreads",
                    "__syncthreads_or",
                    "nf_warp_any",
                    {[NF_SHARED_MEMORY] = "__shared__"}},
    [NF_AS_IR] = {{"load.one.%s", "load.vector.%s",
                   "load.part.%s", [NF_CONSTANT_VECTOR] = "load.constant.vector.%s",
                   "load.constant.part.%s", "load.overlapping.%s"},
                  {"store.one.%s", "store.vector.%s", "store.part.%s", "store.streamed.%s",
                   "store.streamed.%s", [NF_ADDED] = "store.added.%s"},
                  {NULL, "[rolled]", "[unrolled]", "[vectors]", "[threads]", "[blocks]"},
                  "prefetch",
                  "barrier",
                  "barrier.any",
                  "warp.any",
                  {NULL, "[shared memory]", "[workspace]"}},
};

typedef struct {
  const char *text;
  int badness; // of a break after it, which otherwise becomes a space
  bool tight;  // or nothing
} piece;

typedef struct {
  nf_arena *arena;
  nf_dialect dialect;
  nf_names *calls, lines;
  NF_LIST(piece) row;
  int indent, brackets;
} printer;

// ---- Rows

static void put(printer *p, const char *text) {
  NF_APPEND(p->arena, p->row, ((piece){text, NEVER}));
}

static void put_break(printer *p, const char *text, int badness) {
  NF_APPEND(p->arena, p->row, ((piece){text, badness + IN_BRACKET * p->brackets}));
}

static bool is_spaced(const printer *p, int i) {
  return p->row.items[i].badness != NEVER && !p->row.items[i].tight;
}

static int width_of(const printer *p, int first, int end) {
  int width = 0;
  for (int i = first; i < end; i++)
    width += (int)strlen(p->row.items[i].text) + (is_spaced(p, i) && i + 1 < end);
  return width;
}

// The end of a line that starts at `first`: after an assignment if the rest then fits on the next,
// or at the loosest comma or operator that fits, or else at the first.
static int line_end(const printer *p, int first, int room, int next_room) {
  int best = p->row.count, least = NEVER;
  for (int end = first + 1; end < p->row.count && width_of(p, first, p->row.count) > room; end++) {
    int badness = p->row.items[end - 1].badness, width = width_of(p, first, end);
    if (badness == NEVER) continue;
    if (width > room && least != NEVER) break;
    if (badness == AFTER_ASSIGNMENT && width_of(p, end, p->row.count) <= next_room) return end;
    badness += width < room / 3 ? TOO_EARLY : 0;
    if (badness <= least) best = end, least = badness;
  }
  return best;
}

static void end_row(printer *p, const char *opening, const char *continued) {
  for (int first = 0, end; first < p->row.count; first = end, opening = continued) {
    int room = WIDTH - p->indent;
    end = line_end(p, first, room - (int)strlen(opening), room - (int)strlen(continued));
    nf_names texts = {0};
    for (int i = first; i < end; i++) {
      NF_APPEND(p->arena, texts, p->row.items[i].text);
      if (is_spaced(p, i) && i + 1 < end) NF_APPEND(p->arena, texts, " ");
    }
    NF_APPEND(
        p->arena, p->lines,
        nf_format(p->arena, "%*s%s%s", p->indent, "", opening, nf_joined(p->arena, &texts, "")));
  }
  p->row.count = 0;
}

static void end_line(printer *p, const char *last) {
  put(p, last);
  end_row(p, "", "    ");
}

// ---- Expressions

static void put_expression(printer *p, const nf_expr *expr, int least);

static void put_list(printer *p, const char *opening, const nf_expr *const *items, int count,
                     const char *closing) {
  put(p, opening);
  p->brackets++;
  for (int i = 0; i < count; i++) {
    if (i) put_break(p, ",", 0);
    put_expression(p, items[i], 0);
  }
  p->brackets--;
  put(p, closing);
}

static void put_call(printer *p, const char *function, const nf_expr *const *arguments, int count) {
  if (p->calls && !nf_has_name(p->calls, function)) NF_APPEND(p->arena, *p->calls, function);
  put(p, function);
  put_list(p, "(", arguments, count, ")");
}

// A load, or with `value` a store.
static void put_access(printer *p, const nf_expr *access, const nf_expr *value) {
  const spelling *words = &spellings[p->dialect];
  const nf_expr *arguments[4] = {nf_expression(p->arena, "&$", access->operands.items[0]), value};
  int count = value ? 2 : 1;
  for (int i = 1; i < access->operands.count; i++) arguments[count++] = access->operands.items[i];
  const char *function = (value ? words->stores : words->loads)[access->form];
  put_call(p, nf_format(p->arena, function, access->text), arguments, count);
}

static void put_operation(printer *p, const nf_expr *expr, int precedence) {
  const nf_expr *const *operands = expr->operands.items;
  if (expr->kind == NF_CHOICE) {
    put_expression(p, operands[0], precedence + 1), put_break(p, " ?", precedence);
    put_expression(p, operands[1], precedence + 1), put_break(p, " :", precedence);
    put_expression(p, operands[2], precedence);
    return;
  }
  put_expression(p, operands[0], precedence);
  put_break(p, nf_format(p->arena, " %.*s", (int)strcspn(expr->text, " "), expr->text), precedence);
  // Compilers warn of && inside || with no brackets.
  put_expression(p, operands[1], precedence + 1 + (strcmp(expr->text, "||") == 0));
}

static void put_expression(printer *p, const nf_expr *expr, int least) {
  const nf_expr *const *operands = expr->operands.items;
  int precedence = nf_precedence_of(expr), count = expr->operands.count;
  if (precedence < least) {
    put_list(p, "(", &expr, 1, ")");
    return;
  }
  switch (expr->kind) {
  case NF_NAME:
  case NF_INTEGER: put(p, expr->text); break;
  case NF_PREFIX: put(p, expr->text), put_expression(p, *operands, precedence); break;
  case NF_CAST:
    put(p, nf_format(p->arena, "(%s)", expr->text)), put_expression(p, *operands, precedence);
    break;
  case NF_INFIX:
  case NF_CHOICE: put_operation(p, expr, precedence); break;
  case NF_CALL: put_call(p, expr->text, operands, count); break;
  case NF_ELEMENT:
    put_expression(p, *operands, precedence), put_list(p, "[", operands + 1, 1, "]");
    break;
  case NF_FIELD: put_expression(p, *operands, precedence), put(p, expr->text); break;
  case NF_BRACES: put_list(p, "{", operands, count, "}"); break;
  case NF_ACCESS: put_access(p, expr, NULL); break;
  }
}

// ---- Simple statements

static void put_assignment(printer *p, const nf_expr *place, const char *op, const nf_expr *value) {
  if (place) put_expression(p, place, 0);
  put_break(p, nf_format(p->arena, " %s", op), AFTER_ASSIGNMENT);
  put_expression(p, value, 0);
}

static void put_let(printer *p, const nf_statement *s) {
  const char *space =
      s->sizes[0] || p->dialect == NF_AS_IR ? spellings[p->dialect].spaces[s->space] : NULL;
  bool pointer = strchr(s->type, '*') != NULL, open = s->type[strlen(s->type) - 1] == '*';
  if (space) put(p, space), put(p, " ");
  put(p, nf_format(p->arena, "%s%s%s%s%s", s->constant && !pointer ? "const " : "", s->type,
                   open ? "" : " ", s->constant && pointer ? "const " : "", s->name));
  for (int i = 0; i < 2 && s->sizes[i]; i++) put_list(p, "[", &s->sizes[i], 1, "]");
  if (s->value) put_assignment(p, NULL, "=", s->value);
}

static void put_reduction(printer *p, const nf_statement *s) {
  const nf_reducer *reducer = s->reducer;
  const char *function = s->kind == NF_SHUFFLE ? reducer->over_warp : reducer->combine[s->holder];
  if (p->dialect == NF_AS_IR) {
    function = nf_format(p->arena, "%s.%s", s->value ? "accumulate" : "shuffle", reducer->name);
    put_call(p, function, (const nf_expr *[]){s->place, s->value}, s->value ? 2 : 1);
  } else if (!function) {
    put_assignment(p, s->place, "+=", s->value);
  } else if (reducer->in_place) {
    put_expression(p, nf_expression(p->arena, "%s(&$, $)", function, s->place, s->value), 0);
  } else {
    put_assignment(p, s->place, "=",
                   nf_expression(p->arena, "%s($, $)", function, s->place, s->value));
  }
}

static void put_simple(printer *p, const nf_statement *s) {
  const spelling *words = &spellings[p->dialect];
  switch (s->kind) {
  case NF_LET: put_let(p, s); break;
  case NF_SET: put_assignment(p, s->place, s->name, s->value); break;
  case NF_STORE: put_access(p, s->place, s->value); break;
  case NF_COMBINE:
  case NF_SHUFFLE: put_reduction(p, s); break;
  case NF_VOTE:
  case NF_BARRIER:
    if (s->place)
      put_assignment(p, s->place, "=",
                     nf_expression(p->arena, "%s($)",
                                   s->kind == NF_VOTE ? words->warp_vote : words->block_vote,
                                   s->place));
    else
      put_call(p, words->barrier, NULL, 0);
    break;
  case NF_PREFETCH: put_call(p, words->prefetch, &s->value, 1); break;
  case NF_BREAK: put(p, "break"); break;
  case NF_RETURN: put(p, "return"); break;
  default: put_expression(p, s->value, 0);
  }
}

// ---- Statements with bodies

static void put_loop(printer *p, const nf_statement *s) {
  const char *before = spellings[p->dialect].loops[s->loop];
  if (before && (!s->once || p->dialect == NF_AS_IR)) end_line(p, before);
  put(p, !s->name ? "while (" : s->once ? "if (const " : "for (");
  p->brackets++;
  if (s->name) {
    put(p, nf_format(p->arena, "%s %s = ", s->type, s->name)), put_expression(p, s->value, 0);
    put_break(p, s->condition ? ";" : ";;", -1);
  }
  if (s->condition) put_expression(p, s->condition, 0);
  if (s->name && !s->once) {
    if (s->condition) put_break(p, ";", -1);
    put(p, s->name), put(p, s->step ? " += " : "++");
    if (s->step) put_expression(p, s->step, 0);
  }
  p->brackets--;
  put(p, ")");
}

static void print_all(printer *p, const nf_statements *statements, int indent);

// A lone simple statement goes on the line of its heading, if it fits.
static bool put_beside(printer *p, const nf_statement *s) {
  const nf_statement *only = s->body.count == 1 && !s->otherwise.count ? s->body.items[0] : NULL;
  if (!only || only->kind >= NF_IF || only->comment || s->comment || !p->row.count) return false;
  int heading = p->row.count;
  put(p, " "), put_simple(p, only);
  bool fits = p->indent + width_of(p, 0, p->row.count) < WIDTH;
  if (!fits) p->row.count = heading;
  return fits;
}

static void print_block(printer *p, const nf_statement *s) {
  bool follows_else = p->row.count > 0;
  if (s->kind == NF_LOOP) put_loop(p, s);
  if (s->kind == NF_IF) put_list(p, follows_else ? " if (" : "if (", &s->condition, 1, ")");
  if (!follows_else && put_beside(p, s)) {
    end_line(p, ";");
    return;
  }
  end_line(p, p->row.count ? " {" : "{");
  print_all(p, &s->body, 2);
  if (s->otherwise.count == 1 && s->otherwise.items[0]->kind == NF_IF) {
    put(p, "} else"), print_block(p, s->otherwise.items[0]);
    return;
  }
  if (s->otherwise.count) end_line(p, "} else {"), print_all(p, &s->otherwise, 2);
  end_line(p, "}");
}

// It may be broken at a space, or after a comma that has none.
static void print_comment(printer *p, const char *opening, const char *text) {
  for (size_t length; *text; text += length + (text[length] == ' ')) {
    length = strcspn(text, " ,");
    length += text[length] == ',';
    put_break(p, nf_format(p->arena, "%.*s", (int)length, text), 0);
    p->row.items[p->row.count - 1].tight = text[length] != ' ';
  }
  end_row(p, opening, nf_format(p->arena, "%-*s", (int)strlen(opening), "//"));
}

static void print_all(printer *p, const nf_statements *statements, int indent) {
  p->indent += indent;
  NF_EACH(each, *statements) {
    const nf_statement *s = *each;
    if (s->comment && each > statements->items) NF_APPEND(p->arena, p->lines, "");
    if (s->comment) print_comment(p, "// ", s->comment);
    if (s->kind >= NF_IF)
      print_block(p, s);
    else
      put_simple(p, s), end_line(p, ";");
  }
  p->indent -= indent;
}

// ----

const char *nf_print_statements(nf_arena *arena, nf_dialect dialect,
                                const nf_statements *statements, nf_names *calls) {
  printer p = {arena, dialect, calls};
  print_all(&p, statements, 2);
  return nf_joined(arena, &p.lines, "\n");
}

const char *nf_expression_text(nf_arena *arena, const nf_expr *expr) {
  printer p = {arena, NF_AS_IR};
  const char *text = "";
  put_expression(&p, expr, 0);
  NF_EACH(each, p.row)
    text = nf_format(arena, "%s%s%s", text, each->text, each->badness == NEVER ? "" : " ");
  return text;
}

const char *nf_print_comment(nf_arena *arena, const char *label, const char *text) {
  printer p = {arena};
  print_comment(&p, nf_format(arena, "// %-*s", label ? LABEL_WIDTH : 0, label ? label : ""), text);
  return nf_joined(arena, &p.lines, "\n");
}
