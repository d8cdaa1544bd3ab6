#include "expression.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "generator/graph/dtype.h"

// An operator comes before any that is its first character.
static const struct {
  const char *text;
  int precedence;
} operators[] = {{"||", 2}, {"&&", 3}, {"|", 4},  {"&", 6},   {"==", 7}, {"!=", 7},
                 {">>", 9}, {"<=", 8}, {">=", 8}, {"<", 8},   {">", 8},  {"+", 10},
                 {"-", 10}, {"*", 11}, {"/", 11}, {"% ", 11}, {"", 0}};

static int operator_at(const char *text) {
  int index = 0;
  while (strncmp(text, operators[index].text, strlen(operators[index].text)) != 0) index++;
  return index;
}

int nf_precedence_of(const nf_expr *expr) {
  if (expr->kind == NF_INFIX) return operators[operator_at(expr->text)].precedence;
  if (expr->kind == NF_CHOICE) return NF_CHOICE_PRECEDENCE;
  return expr->kind == NF_PREFIX || expr->kind == NF_CAST ? NF_PREFIX_PRECEDENCE
                                                          : NF_PRIMARY_PRECEDENCE;
}

// ---- Making

static nf_expr *make(nf_arena *arena, nf_expr_kind kind, const char *text, const nf_expr *a,
                     const nf_expr *b, const nf_expr *c) {
  nf_expr *expr = NF_NEW(arena, nf_expr, 1);
  *expr = (nf_expr){kind, text};
  const nf_expr *operands[] = {a, b, c};
  for (int i = 0; i < 3; i++)
    if (operands[i]) NF_APPEND(arena, expr->operands, operands[i]);
  return expr;
}

const nf_expr *nf_access(nf_arena *arena, nf_form form, const char *format, const nf_expr *element,
                         const nf_expr *first, const nf_expr *second) {
  nf_expr *access = make(arena, NF_ACCESS, format, element, first, second);
  access->form = form;
  return access;
}

static bool is(const nf_expr *expr, nf_expr_kind kind, const char *text) {
  return expr->kind == kind && strcmp(expr->text, text) == 0;
}

static const nf_expr *infix(nf_arena *arena, const char *op, const nf_expr *a, const nf_expr *b) {
  if (!a || !b) return a ? a : b;
  const char *identity = strchr("+-", *op) ? "0" : *op == '*' ? "1" : "";
  if (is(b, NF_INTEGER, identity) || (*op == '*' && is(a, NF_INTEGER, "0"))) return a;
  if (*op != '-' && is(a, NF_INTEGER, identity)) return b;
  if ((strchr("+*&|", *op) && is(b, NF_INFIX, op)) || (*op == '+' && is(b, NF_INFIX, "-")))
    return infix(arena, b->text, infix(arena, op, a, b->operands.items[0]), b->operands.items[1]);
  return make(arena, NF_INFIX, op, a, b, NULL);
}

static const nf_expr *prefix(nf_arena *arena, nf_expr_kind kind, const char *op, const nf_expr *a) {
  if (a && *op == '&' && a->kind == NF_ELEMENT && is(a->operands.items[1], NF_INTEGER, "0"))
    return a->operands.items[0];
  if (a && *op == '&' && is(a, NF_PREFIX, "*")) return a->operands.items[0];
  return a ? make(arena, kind, op, a, NULL, NULL) : NULL;
}

// ---- Patterns

typedef struct {
  nf_arena *arena;
  const char *at;
  va_list values;
} parser;

static bool accept(parser *p, const char *token) {
  p->at += strspn(p->at, " ");
  bool found = strncmp(p->at, token, strlen(token)) == 0;
  if (found) p->at += strlen(token);
  return found;
}

// Letters, digits, underscores, spliced values and any of `others`.
static const char *word(parser *p, const char *start, const char *others) {
  for (const char *text = start;; p->at += 2) {
    const char *from = p->at;
    while (isalnum((unsigned char)*p->at) || *p->at == '_' || (*p->at && strchr(others, *p->at)))
      p->at++;
    text = nf_format(p->arena, "%s%.*s", text, (int)(p->at - from), from);
    if (*p->at != '%') return text;
    text = p->at[1] == 's'
               ? nf_format(p->arena, "%s%s", text, va_arg(p->values, const char *))
               : nf_format(p->arena, "%s%" PRId64, text,
                           p->at[1] == 'd' ? va_arg(p->values, int) : va_arg(p->values, int64_t));
  }
}

static const nf_expr *hole(parser *p) { return va_arg(p->values, const nf_expr *); }

static const nf_expr *expression(parser *p, int least);

static const nf_expr *list(parser *p, nf_expr_kind kind, const char *text, const char *closing) {
  nf_expr *expr = make(p->arena, kind, text, NULL, NULL, NULL);
  for (; !accept(p, closing); accept(p, ",")) {
    const nf_expr *operand = expression(p, 0);
    if (operand) NF_APPEND(p->arena, expr->operands, operand);
  }
  return expr;
}

static const nf_expr *enclosed(parser *p, const char *closing) {
  const nf_expr *expr = expression(p, 0);
  if (!accept(p, closing)) nf_fail(p->arena, "a pattern lacks '%s' before '%s'", closing, p->at);
  return expr;
}

static const nf_expr *primary(parser *p) {
  if (accept(p, "$")) return hole(p);
  if (accept(p, "(")) return enclosed(p, ")");
  if (accept(p, "{")) return list(p, NF_BRACES, "", "}");
  const char *text = word(p, "", "");
  if (!*text) nf_fail(p->arena, "a pattern lacks an operand before '%s'", p->at);
  if (accept(p, "(")) return list(p, NF_CALL, text, ")");
  return make(p->arena, text[strspn(text, "0123456789")] ? NF_NAME : NF_INTEGER, text, NULL, NULL,
              NULL);
}

static const nf_expr *operand(parser *p) {
  if (accept(p, "<")) {
    const char *type = word(p, "", " *");
    accept(p, ">");
    return prefix(p->arena, NF_CAST, type, operand(p));
  }
  const char *op = accept(p, "!") ? "!" : accept(p, "&") ? "&" : accept(p, "*") ? "*" : NULL;
  if (op) return prefix(p->arena, NF_PREFIX, op, operand(p));
  for (const nf_expr *expr = primary(p);;) {
    const char *access = accept(p, ".") ? "." : accept(p, "->") ? "->" : NULL;
    if (access)
      expr = make(p->arena, NF_FIELD, word(p, access, ""), expr, NULL, NULL);
    else if (accept(p, "["))
      expr = make(p->arena, NF_ELEMENT, "", expr, enclosed(p, "]"), NULL);
    else
      return expr;
  }
}

static const nf_expr *expression(parser *p, int least) {
  const nf_expr *left = operand(p);
  for (int op; operators[op = operator_at(p->at)].precedence > least;) {
    accept(p, operators[op].text);
    left = infix(p->arena, operators[op].text, left, expression(p, operators[op].precedence));
  }
  if (least || !accept(p, "?")) return left;
  const nf_expr *then = enclosed(p, ":"), *otherwise = expression(p, 0);
  return left ? make(p->arena, NF_CHOICE, "", left, then, otherwise) : then;
}

const nf_expr *nf_expression(nf_arena *arena, const char *pattern, ...) {
  parser p = {arena, pattern};
  va_start(p.values, pattern);
  const nf_expr *expr = expression(&p, 0);
  va_end(p.values);
  if (*p.at) nf_fail(arena, "the pattern '%s' goes on after its end", pattern);
  return expr;
}

// ----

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
