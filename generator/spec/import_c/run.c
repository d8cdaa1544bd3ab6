// c_function: runs a C function on traced values, which leaves its meaning in the graph.
//
// Calls are inlined. A branch on a traced condition runs both ways, and the variables and results
// of the two are then merged with `where`. Only locals can change, so that is all there is to
// merge.
#include "generator/spec/import_c.h"

#include "maths.h"
#include "values.h"

// A step is a node visited, or a variable made or merged.
enum { MAX_STEPS = 250000, MAX_SPEC_STEPS = 8 * MAX_STEPS };

#define OP(name) NF_CXBinaryOperator_##name

// One call in progress.
typedef struct frame {
  nf_graph *graph;
  const nf_c_function *function;
  const struct frame *caller;
  nf_c_value *locals;
  int depth;
  int *steps;
} frame;

// How a statement ends.
typedef struct {
  nf_node *returns; // the condition under which it has returned
  nf_c_value value; // what it has returned then
} outcome;

static nf_c_value evaluate(frame *f, const nf_c_syntax *expression);
static outcome execute(frame *f, const nf_c_syntax *statement);

#define FAIL(f, syntax, ...) nf_c_fail((f)->graph->arena, (syntax)->place, __VA_ARGS__)

static nf_c_site site_of(const frame *f, const nf_c_syntax *syntax) {
  return (nf_c_site){f->graph, syntax->place};
}

static bool is_always(const nf_node *condition) {
  return condition->op == NF_CONSTANT && condition->constant != 0;
}

static bool is_never(const nf_node *condition) {
  return condition->op == NF_CONSTANT && condition->constant == 0;
}

static void spend(const frame *f, const nf_c_syntax *syntax, int steps) {
  *f->steps += steps;
  if (*f->steps > MAX_STEPS)
    FAIL(f, syntax, "the function is too large: with calls inlined it takes more than %d steps",
         MAX_STEPS);
}

static void enter(frame *f, const nf_c_syntax *syntax) {
  if (syntax->kind == NF_C_REFUSED) FAIL(f, syntax, "%s", syntax->text);
  if (++f->depth > NF_C_MAX_DEPTH) FAIL(f, syntax, NF_C_TOO_DEEP);
  spend(f, syntax, 1);
}

// ---- Branches

static nf_node *condition_of(frame *f, const nf_c_syntax *expression) {
  return nf_c_truth(site_of(f, expression), evaluate(f, expression));
}

// The same call with variables of its own, for the other side of a branch.
static frame split(const frame *f, const nf_c_syntax *branch) {
  frame other = *f;
  spend(f, branch, f->function->local_count);
  other.locals = NF_NEW(f->graph->arena, nf_c_value, f->function->local_count);
  for (int i = 0; i < f->function->local_count; i++) other.locals[i] = f->locals[i];
  return other;
}

static void merge(frame *f, const nf_c_syntax *branch, nf_node *condition, const frame *other) {
  for (int i = 0; i < f->function->local_count; i++)
    f->locals[i] = nf_c_choose(site_of(f, branch), condition, f->locals[i], other->locals[i]);
}

static nf_c_value evaluate_choice(frame *f, const nf_c_syntax *choice) {
  const nf_c_syntax *then = choice->first->next, *otherwise = then->next;
  nf_node *condition = condition_of(f, choice->first);
  if (condition->op == NF_CONSTANT) return evaluate(f, is_always(condition) ? then : otherwise);
  frame other = split(f, choice);
  nf_c_value a = evaluate(f, then), b = evaluate(&other, otherwise);
  merge(f, choice, condition, &other);
  return nf_c_choose(site_of(f, choice), condition, a, b);
}

static nf_c_value evaluate_logical(frame *f, const nf_c_syntax *expression) {
  bool is_and = expression->op == OP(LAnd);
  nf_node *left = condition_of(f, expression->first);
  nf_node *goes_on = is_and ? left : nf_unary(f->graph, NF_NOT, left);
  if (is_never(goes_on)) return nf_c_condition(left);
  frame stopped = split(f, expression);
  nf_node *right = condition_of(f, expression->first->next);
  if (!is_always(goes_on)) merge(f, expression, goes_on, &stopped);
  return nf_c_condition(nf_binary(f->graph, is_and ? NF_AND : NF_OR, left, right));
}

// ---- Variables and operators

static nf_c_value *variable(frame *f, const nf_c_syntax *target) {
  if (target->kind == NF_C_REFUSED) FAIL(f, target, "%s", target->text);
  if (target->kind != NF_C_LOCAL) FAIL(f, target, "only a local variable can be assigned");
  return &f->locals[target->local];
}

static nf_c_value read_variable(frame *f, const nf_c_syntax *local) {
  nf_c_value value = *variable(f, local);
  if (value.type.kind == NF_C_VOID)
    FAIL(f, local, "'%s' may be read before it is set", local->text);
  return value;
}

static nf_c_value assign(frame *f, const nf_c_syntax *target, nf_c_value value) {
  nf_c_value *stored = variable(f, target);
  return *stored = nf_c_convert(site_of(f, target), value, target->type);
}

static nf_c_type promoted(nf_c_type type) { return type.bits < 32 ? NF_C_INT : type; }

// target op= operand. Clang has given the operand the type to compute in, except in a shift.
static nf_c_value update(frame *f, const nf_c_syntax *target, unsigned op, nf_c_value operand) {
  nf_c_site site = site_of(f, target);
  nf_c_type type = op == OP(Shl) || op == OP(Shr) ? promoted(target->type) : operand.type;
  nf_c_value old = nf_c_convert(site, read_variable(f, target), type);
  return assign(f, target, nf_c_operate(site, op, old, operand));
}

static nf_c_value evaluate_step(frame *f, const nf_c_syntax *target, unsigned op, bool gives_old) {
  nf_c_value old = read_variable(f, target);
  nf_c_value one = nf_c_convert(site_of(f, target), nf_c_integer(NF_C_INT, 1), promoted(old.type));
  nf_c_value updated = update(f, target, op, one);
  return gives_old ? old : updated;
}

static nf_c_value evaluate_unary(frame *f, const nf_c_syntax *expression) {
  const nf_c_syntax *operand = expression->first;
  nf_c_site site = site_of(f, expression);
  switch (expression->op) {
  case NF_CXUnaryOperator_PostInc: return evaluate_step(f, operand, OP(Add), true);
  case NF_CXUnaryOperator_PostDec: return evaluate_step(f, operand, OP(Sub), true);
  case NF_CXUnaryOperator_PreInc: return evaluate_step(f, operand, OP(Add), false);
  case NF_CXUnaryOperator_PreDec: return evaluate_step(f, operand, OP(Sub), false);
  case NF_CXUnaryOperator_Plus:
  case NF_CXUnaryOperator_Extension: return evaluate(f, operand);
  case NF_CXUnaryOperator_Minus: return nf_c_negate(site, evaluate(f, operand));
  case NF_CXUnaryOperator_Not:
    return nf_c_operate(site, OP(Xor), evaluate(f, operand),
                        nf_c_integer(expression->type, UINT64_MAX));
  case NF_CXUnaryOperator_LNot:
    return nf_c_condition(nf_unary(f->graph, NF_NOT, condition_of(f, operand)));
  default: FAIL(f, expression, "this operator is not supported");
  }
}

static nf_c_value evaluate_binary(frame *f, const nf_c_syntax *expression) {
  // In the order of their compound assignments
  static const unsigned compounded[] = {OP(Mul), OP(Div), OP(Rem), OP(Add), OP(Sub),
                                        OP(Shl), OP(Shr), OP(And), OP(Xor), OP(Or)};
  const nf_c_syntax *left = expression->first, *right = left->next;
  unsigned op = expression->op;
  if (op == OP(LAnd) || op == OP(LOr)) return evaluate_logical(f, expression);
  if (op == OP(Assign)) return assign(f, left, evaluate(f, right));
  if (op >= OP(MulAssign) && op <= OP(OrAssign))
    return update(f, left, compounded[op - OP(MulAssign)], evaluate(f, right));
  nf_c_value a = evaluate(f, left), b = evaluate(f, right);
  return op == OP(Comma) ? b : nf_c_operate(site_of(f, expression), op, a, b);
}

// ---- Calls

static int count_arguments(const nf_c_syntax *call) {
  int count = 0;
  for (const nf_c_syntax *argument = call->first; argument; argument = argument->next) count++;
  return count;
}

static void check_count(nf_c_site site, const char *name, int wanted, int given) {
  if (wanted == given) return;
  nf_c_fail(site.graph->arena, site.place, "'%s' takes %d argument%s but is given %d", name, wanted,
            wanted == 1 ? "" : "s", given);
}

static nf_c_value call_maths(frame *f, const nf_c_syntax *call) {
  const char *name = call->function->name;
  const nf_c_maths *function = nf_c_maths_named(name);
  if (!function || call->type.kind != (nf_c_maths_classifies(function) ? NF_C_INTEGER : NF_C_REAL))
    FAIL(f, call, "'%s' has no body in this file and is not a supported math.h function", name);
  nf_c_site site = site_of(f, call);
  int arity = nf_c_maths_arity(function);
  if (arity > 0) check_count(site, name, arity, count_arguments(call));

  nf_c_value values[3] = {0};
  double numbers[3] = {0};
  bool traced = false;
  const nf_c_syntax *argument = call->first;
  for (int i = 0; i < arity && argument; i++, argument = argument->next) {
    values[i] = nf_c_convert(site, evaluate(f, argument), NF_C_DOUBLE);
    numbers[i] = values[i].real;
    traced |= values[i].node != NULL;
  }
  if (!traced)
    return nf_c_convert(site, nf_c_real(NF_C_DOUBLE, nf_c_maths_evaluate(function, numbers)),
                        call->type);
  nf_node *nodes[3];
  for (int i = 0; i < arity; i++) nodes[i] = nf_c_node(site, values[i]);
  return nf_c_traced(call->type, nf_c_maths_build(function, f->graph, nodes));
}

// The frame of a call, with no variable set.
static frame open_frame(const frame *caller, nf_c_site site, const nf_c_function *function,
                        int argument_count) {
  nf_arena *arena = caller->graph->arena;
  for (const frame *active = caller; active; active = active->caller)
    if (active->function == function)
      nf_c_fail(arena, site.place, "recursion is not supported: '%s' is already running",
                function->name);
  check_count(site, function->name, function->parameter_count, argument_count);
  spend(caller, function->body, function->local_count);
  frame callee = *caller;
  callee.function = function;
  callee.caller = caller;
  callee.locals = NF_NEW(arena, nf_c_value, function->local_count);
  return callee;
}

static nf_c_value run(frame *f) {
  const nf_c_function *function = f->function;
  outcome end = execute(f, function->body);
  if (function->result.kind != NF_C_VOID && !is_always(end.returns))
    FAIL(f, function, "'%s' may end without returning a value", function->name);
  return end.value;
}

static nf_c_value evaluate_call(frame *f, const nf_c_syntax *call) {
  if (!call->function->body) return call_maths(f, call);
  frame callee = open_frame(f, site_of(f, call), call->function, count_arguments(call));
  const nf_c_syntax *parameter = call->function->parameters;
  for (const nf_c_syntax *argument = call->first; argument; argument = argument->next) {
    assign(&callee, parameter, evaluate(f, argument));
    parameter = parameter->next;
  }
  return run(&callee);
}

static nf_c_value evaluate_entered(frame *f, const nf_c_syntax *expression) {
  nf_c_type type = expression->type;
  switch (expression->kind) {
  case NF_C_CONSTANT:
    return type.kind == NF_C_REAL ? nf_c_real(type, expression->real)
                                  : nf_c_integer(type, expression->integer);
  case NF_C_LOCAL: return read_variable(f, expression);
  case NF_C_CAST:
    // (void)unused is no read.
    if (type.kind == NF_C_VOID && expression->first->kind == NF_C_LOCAL) return (nf_c_value){0};
    return nf_c_convert(site_of(f, expression), evaluate(f, expression->first), type);
  case NF_C_UNARY: return evaluate_unary(f, expression);
  case NF_C_BINARY: return evaluate_binary(f, expression);
  case NF_C_CHOICE: return evaluate_choice(f, expression);
  default: return evaluate_call(f, expression);
  }
}

static nf_c_value evaluate(frame *f, const nf_c_syntax *expression) {
  enter(f, expression);
  nf_c_value value = evaluate_entered(f, expression);
  f->depth--;
  return value;
}

// ---- Statements

static outcome goes_on(const frame *f) { return (outcome){.returns = nf_constant(f->graph, 0)}; }

// `then` where the condition holds, and `otherwise` elsewhere.
static outcome either(nf_c_site site, nf_node *condition, outcome then, outcome otherwise) {
  nf_node *returns = nf_binary(site.graph, NF_AND, condition, then.returns);
  if (is_always(then.returns)) {
    returns = nf_binary(site.graph, NF_OR, condition, otherwise.returns);
  } else {
    nf_node *elsewhere = nf_unary(site.graph, NF_NOT, condition);
    if (!is_always(otherwise.returns))
      elsewhere = nf_binary(site.graph, NF_AND, elsewhere, otherwise.returns);
    returns = nf_binary(site.graph, NF_OR, returns, elsewhere);
  }
  if (is_never(then.returns)) return (outcome){returns, otherwise.value};
  if (is_never(otherwise.returns)) return (outcome){returns, then.value};
  return (outcome){returns, nf_c_choose(site, condition, then.value, otherwise.value)};
}

static outcome execute_if(frame *f, const nf_c_syntax *statement) {
  const nf_c_syntax *then = statement->first->next, *otherwise = then->next;
  nf_node *condition = condition_of(f, statement->first);
  if (condition->op == NF_CONSTANT) return execute(f, is_always(condition) ? then : otherwise);
  frame other = split(f, statement);
  outcome a = execute(f, then), b = execute(&other, otherwise);
  // The variables of a side that has returned no longer matter.
  if (is_always(a.returns))
    f->locals = other.locals;
  else if (!is_always(b.returns))
    merge(f, statement, condition, &other);
  return either(site_of(f, statement), condition, a, b);
}

typedef struct early_return {
  outcome end;
  const nf_c_syntax *statement;
  const struct early_return *earlier;
} early_return;

// Early returns are merged last first, so that they nest as the conditions of an else-if chain do.
static outcome execute_block(frame *f, const nf_c_syntax *block) {
  const early_return *latest = NULL;
  for (const nf_c_syntax *statement = block->first; statement; statement = statement->next) {
    outcome end = execute(f, statement);
    if (is_never(end.returns)) continue;
    early_return *entry = NF_NEW(f->graph->arena, early_return, 1);
    *entry = (early_return){end, statement, latest};
    latest = entry;
    if (is_always(end.returns)) break;
  }
  outcome rest = goes_on(f);
  for (; latest; latest = latest->earlier) {
    outcome returned = {nf_constant(f->graph, 1), latest->end.value};
    rest = either(site_of(f, latest->statement), latest->end.returns, returned, rest);
  }
  return rest;
}

static outcome execute_entered(frame *f, const nf_c_syntax *statement) {
  switch (statement->kind) {
  case NF_C_BLOCK: return execute_block(f, statement);
  case NF_C_IF: return execute_if(f, statement);
  case NF_C_RETURN: {
    nf_c_value value = statement->first ? evaluate(f, statement->first) : (nf_c_value){0};
    if (value.type.kind == NF_C_VOID && f->function->result.kind != NF_C_VOID)
      FAIL(f, statement, "'%s' may end without returning a value", f->function->name);
    return (outcome){nf_constant(f->graph, 1), value};
  }
  default: evaluate_entered(f, statement); return goes_on(f);
  }
}

// A null statement is a missing else.
static outcome execute(frame *f, const nf_c_syntax *statement) {
  if (!statement) return goes_on(f);
  enter(f, statement);
  outcome end = execute_entered(f, statement);
  f->depth--;
  return end;
}

nf_node *nf_import_c(nf_c_importer *importer, nf_graph *graph, const char *path, const char *name,
                     nf_node *const *args, int arg_count) {
  const nf_c_function *function = nf_c_find(importer, graph->arena, path, name);
  nf_c_site site = {graph, function->place};
  int steps = 0;
  frame spec = {.graph = graph, .steps = &steps};
  if (!function->body) FAIL(&spec, function, "'%s' has no body in this file", name);

  frame callee = open_frame(&spec, site, function, arg_count);
  const nf_c_syntax *parameter = function->parameters;
  for (int i = 0; i < arg_count; i++, parameter = parameter->next)
    assign(&callee, parameter, nf_c_traced(NF_C_FLOAT, args[i]));
  nf_c_value result = run(&callee);
  importer->steps += steps;
  if (importer->steps > MAX_SPEC_STEPS)
    FAIL(&spec, function, "the spec's C functions take more than %d steps in all", MAX_SPEC_STEPS);
  if (result.type.kind == NF_C_VOID) FAIL(&spec, function, "'%s' returns no value", name);
  return nf_as_number(graph, nf_c_node(site, result));
}
