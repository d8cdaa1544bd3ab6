#include "print.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "generator/graph/dtype.h"
#include "generator/graph/ops.h"

enum { MAX_INLINE_TEXT = 44 };

typedef struct {
  nf_printer *printer;
  nf_arena *arena;
  int *uses;
  const nf_node **user;
  const char **text; // what stands for each node in an expression
} pass_printer;

nf_printer nf_new_printer(const nf_computation *computation, bool plain) {
  const nf_graph *graph = computation->graph;
  return (nf_printer){computation->slots, graph, plain,
                      NF_NEW(graph->arena, const char *, graph->count)};
}

const char *nf_float_text(nf_arena *arena, double value) {
  float wanted = (float)nf_dtype_round(NF_F32, value);
  if (isnan(wanted)) return "NF_NAN";
  if (isinf(wanted)) return wanted < 0 ? "-NF_INFINITY" : "NF_INFINITY";
  char local[32], digits[32] = {0};
  for (int precision = 6; precision <= 9; precision++) {
    snprintf(local, sizeof local, "%.*g", precision, wanted);
    if (strtof(local, NULL) == wanted) break;
  }
  // The host's locale may have another decimal point, even one of several bytes.
  for (char *from = local, *to = digits; *from; from++)
    if (isdigit((unsigned char)*from) || strchr("e+-", *from))
      *to++ = *from;
    else if (!strchr(digits, '.'))
      *to++ = '.';
  return nf_format(arena, "%s%sf", digits, strpbrk(digits, ".e") ? "" : ".0");
}

static const char *name_of(nf_printer *printer, const nf_node *node) {
  nf_arena *arena = printer->graph->arena;
  const char **name = &printer->names[node->id];
  if (*name) return *name;
  if (node->op == NF_LOAD && node->slot < NF_MAX_SLOTS) {
    const char *slot = printer->slots[node->slot].name;
    return *name = printer->plain ? slot : nf_format(arena, "%s_in", slot);
  }
  if (!node->name) return *name = nf_format(arena, "t%d", ++printer->temporaries);
  return *name = nf_unique_name(arena, &printer->taken, node->name);
}

// A compiler may turn x * -1 or -0 - x into a negation.
bool nf_is_quiet(const nf_node *node) {
  if (node->op == NF_ROUND && node->dtype == NF_F32) node = node->args[0];
  bool fused = node->op == NF_FMA || node->op == NF_FMS || node->op == NF_FNMA;
  if (!fused && node->op != NF_ADD && node->op != NF_SUB && node->op != NF_MUL) return false;
  for (int i = 0; i < nf_ops[node->op].arity; i++)
    if (node->args[i]->op == NF_CONSTANT) return false;
  return true;
}

static bool is_zero(const nf_node *node) {
  return node->op == NF_CONSTANT && node->constant == 0 && !signbit(node->constant);
}

static bool is_bound(const nf_node *node) {
  return node->op == NF_CONSTANT && !isnan(node->constant);
}

static const char *call(pass_printer *p, const char *function, const nf_node *a, const nf_node *b,
                        const nf_node *c) {
  return nf_format(p->arena, "%s%s(%s%s%s%s%s)", p->printer->plain ? "" : "v_", function,
                   p->text[a->id], b ? ", " : "", b ? p->text[b->id] : "", c ? ", " : "",
                   c ? p->text[c->id] : "");
}

// A cheaper primitive that the arguments allow, or null.
static const char *special_form(pass_printer *p, const nf_node *node) {
  const nf_node *a = node->args[0], *b = node->args[1], *c = node->args[2];
  if (node->op == NF_ROUND && node->dtype == NF_BF16 && (node->bounded || nf_is_quiet(a)))
    return call(p, node->bounded ? "round_normalized_bf16" : "round_quiet_bf16", a, NULL, NULL);
  if (node->op == NF_WHERE && is_zero(c)) return call(p, "where_else_zero", a, b, NULL);
  if (node->op == NF_WHERE && is_zero(b)) return call(p, "zero_where", a, c, NULL);
  if ((node->op == NF_MIN || node->op == NF_MAX) && (is_bound(a) || is_bound(b)))
    return call(p, node->op == NF_MIN ? "at_most" : "at_least", is_bound(b) ? a : b,
                is_bound(b) ? b : a, NULL);
  return NULL;
}

static const char *expression(pass_printer *p, const nf_node *node) {
  const nf_node *const *args = (const nf_node *const *)node->args;
  if (node->op == NF_CONSTANT) {
    const char *literal = nf_float_text(p->arena, node->constant);
    return p->printer->plain ? literal : nf_format(p->arena, "v_splat(%s)", literal);
  }
  if (node->op == NF_ROUND && node->dtype == NF_F32) return p->text[args[0]->id];
  const char *special = p->printer->plain ? NULL : special_form(p, node);
  if (special) return special;
  if (node->op == NF_ROUND)
    return call(p, nf_format(p->arena, "round_%s", nf_dtype_name(node->dtype)), args[0], NULL,
                NULL);
  return call(p, nf_ops[node->op].name, args[0], args[1], args[2]);
}

static bool is_computed(const nf_printer *printer, nf_value value) {
  return !value.buffer && value.node->op != NF_LOAD &&
         (printer->plain || value.node->op != NF_DRAW);
}

static void count_uses(pass_printer *p, const nf_pass *pass) {
  for (int i = 0; i < pass->values.count; i++) {
    const nf_node *node = pass->values.items[i].node;
    if (!is_computed(p->printer, pass->values.items[i])) continue;
    for (int arg = 0; arg < nf_ops[node->op].arity; arg++) {
      p->uses[node->args[arg]->id]++;
      p->user[node->args[arg]->id] = node;
    }
  }
  nf_nodes results = nf_results_of(p->arena, pass);
  for (int i = 0; i < results.count; i++) p->user[results.items[i]->id] = NULL;
}

static bool goes_inline(const pass_printer *p, const nf_node *node, const char *text) {
  const nf_node *user = p->user[node->id];
  if (!user || node->op == NF_CONSTANT) return user;
  if (p->uses[node->id] > 1 || user->axes != node->axes || nf_is_reduction(node)) return false;
  if (user->op == NF_ROUND && user->dtype == NF_F32) return true;
  return !node->name && strlen(text) <= MAX_INLINE_TEXT;
}

nf_statements nf_print_pass(nf_printer *printer, const nf_pass *pass) {
  nf_arena *arena = printer->graph->arena;
  int count = printer->graph->count;
  pass_printer p = {printer, arena, NF_NEW(arena, int, count),
                    NF_NEW(arena, const nf_node *, count), NF_NEW(arena, const char *, count)};
  count_uses(&p, pass);
  nf_statements statements = {0};
  for (int i = 0; i < pass->values.count; i++) {
    nf_value value = pass->values.items[i];
    const char *text = is_computed(printer, value) ? expression(&p, value.node) : NULL;
    if (text && !value.later_loops && goes_inline(&p, value.node, text)) {
      p.text[value.node->id] = text;
    } else {
      p.text[value.node->id] = name_of(printer, value.node);
      NF_APPEND(arena, statements, ((nf_statement){value, p.text[value.node->id], text}));
    }
  }
  return statements;
}
