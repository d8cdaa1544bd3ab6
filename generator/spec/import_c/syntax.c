// Copies the functions of a file from libclang's cursors into plain trees. This is
// where a construct is accepted or refused. It runs in the child process, on C without errors.
#include "syntax.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { MAX_LOCALS = 1000 };

#define NO_POINTERS "pointers are not supported"
#define NO_ARRAYS "arrays are not supported"
#define NO_STRUCTS "structs and unions are not supported"
#define NO_LOOPS "loops are not supported"

typedef struct cursor_list {
  nf_cx_cursor cursor;
  nf_c_function *function; // in the list of functions
  struct cursor_list *next;
} cursor_list;

typedef struct {
  nf_c_reader *reader;
  int count;
  cursor_list *first, *last;
} cursors;

typedef struct {
  nf_c_reader *reader;
  const nf_libclang *clang;
  cursors functions; // all that were met; their bodies are copied in turn
  cursors locals;    // of the function being copied
  int depth;
} copier;

// ---- Shared memory

void nf_c_give_up(nf_c_reader *reader, nf_c_place place, const char *failure) {
  reader->answer->place = place;
  reader->answer->failure = failure;
  _exit(0);
}

static void *allocate(nf_c_reader *reader, size_t size) {
  nf_c_answer *answer = reader->answer;
  size_t units = (size + sizeof(max_align_t) - 1) / sizeof(max_align_t);
  if (units > answer->capacity - answer->used)
    nf_c_give_up(reader, (nf_c_place){0}, "the file's functions are too large");
  answer->used += units;
  return answer->memory + answer->used - units;
}

const char *nf_c_keep(nf_c_reader *reader, nf_cx_string string) {
  const char *text = reader->clang->getCString(string);
  if (!text) return "";
  size_t size = strlen(text) + 1;
  return memcpy(allocate(reader, size), text, size);
}

void nf_c_note_file(nf_c_reader *reader, const char *path) {
  nf_path *noted = allocate(reader, sizeof *noted);
  *noted = (nf_path){path, reader->answer->read};
  reader->answer->read = noted;
}

nf_c_place nf_c_place_of(nf_c_reader *reader, nf_cx_location location) {
  nf_c_place place = {0};
  void *file = NULL;
  reader->clang->getFileLocation(location, &file, &place.line, &place.column, NULL);
  if (!file) return (nf_c_place){0};
  if (file != reader->last_file)
    reader->last_file_name = nf_c_keep(reader, reader->clang->getFileName(file));
  reader->last_file = file;
  place.file = reader->last_file_name;
  return place;
}

// ---- Cursors

static cursor_list *append(cursors *list, nf_cx_cursor cursor) {
  cursor_list *entry = allocate(list->reader, sizeof *entry);
  entry->cursor = cursor;
  *(list->last ? &list->last->next : &list->first) = entry;
  list->count++;
  return list->last = entry;
}

static unsigned collect(nf_cx_cursor cursor, nf_cx_cursor parent, void *list) {
  (void)parent;
  append(list, cursor);
  return NF_CXChildVisit_Continue;
}

static cursors children_of(copier *c, nf_cx_cursor cursor) {
  cursors children = {.reader = c->reader};
  c->clang->visitChildren(cursor, collect, &children);
  return children;
}

static const char *name_of(copier *c, nf_cx_cursor cursor) {
  return nf_c_keep(c->reader, c->clang->getCursorSpelling(cursor));
}

// Parentheses, braces around a scalar, or an implicit conversion. libclang does not expose the
// last as such: it is the expression that lies exactly where its only child does.
static bool is_wrapper(copier *c, nf_cx_cursor cursor, cursors children) {
  if (children.count != 1) return false;
  if (cursor.kind == NF_CXCursor_ParenExpr || cursor.kind == NF_CXCursor_InitListExpr) return true;
  return cursor.kind == NF_CXCursor_UnexposedExpr &&
         c->clang->equalLocations(c->clang->getCursorLocation(cursor),
                                  c->clang->getCursorLocation(children.first->cursor));
}

// ---- Nodes

static nf_c_syntax *new_node(copier *c, nf_c_kind kind, nf_cx_cursor cursor) {
  nf_c_syntax *node = allocate(c->reader, sizeof *node);
  node->kind = kind;
  node->place = nf_c_place_of(c->reader, c->clang->getCursorLocation(cursor));
  return node;
}

static nf_c_syntax *refuse(nf_c_syntax *node, const char *cause) {
  node->kind = NF_C_REFUSED;
  node->text = cause;
  return node;
}

static nf_c_syntax *refuse_variable(copier *c, nf_c_syntax *node, nf_cx_cursor variable,
                                    const char *cause) {
  const char *name = name_of(c, variable);
  size_t size = strlen(name) + strlen(cause) + sizeof "'' ";
  char *text = allocate(c->reader, size);
  snprintf(text, size, "'%s' %s", name, cause);
  return refuse(node, text);
}

// Sets `type`, or returns why it cannot.
static const char *copy_type(copier *c, nf_cx_type from, nf_c_type *type) {
  const nf_libclang *clang = c->clang;
  from = clang->getCanonicalType(from);
  if (from.kind == NF_CXType_Enum)
    from = clang->getCanonicalType(clang->getEnumDeclIntegerType(clang->getTypeDeclaration(from)));
  bool is_signed = from.kind >= NF_CXType_Char_S && from.kind <= NF_CXType_LongLong;
  if (is_signed || (from.kind >= NF_CXType_Char_U && from.kind <= NF_CXType_ULongLong)) {
    *type = (nf_c_type){NF_C_INTEGER, 8 * (int)clang->Type_getSizeOf(from), is_signed};
    return NULL;
  }
  switch (from.kind) {
  case NF_CXType_Void: *type = (nf_c_type){NF_C_VOID, 0, false}; return NULL;
  case NF_CXType_Bool: *type = (nf_c_type){NF_C_INTEGER, 1, false}; return NULL;
  case NF_CXType_Float: *type = (nf_c_type){NF_C_REAL, 32, true}; return NULL;
  case NF_CXType_Double: *type = (nf_c_type){NF_C_REAL, 64, true}; return NULL;
  case NF_CXType_Pointer: return NO_POINTERS;
  case NF_CXType_Record: return NO_STRUCTS;
  case NF_CXType_ConstantArray:
  case NF_CXType_IncompleteArray:
  case NF_CXType_VariableArray: return NO_ARRAYS;
  default: return "this type is not supported: use float, double, bool or an integer type";
  }
}

static nf_c_syntax *typed_node(copier *c, nf_c_kind kind, nf_cx_cursor cursor) {
  nf_c_syntax *node = new_node(c, kind, cursor);
  const char *objection = copy_type(c, c->clang->getCursorType(cursor), &node->type);
  return objection ? refuse(node, objection) : node;
}

static nf_c_syntax *copy(copier *c, nf_cx_cursor cursor);

static nf_c_syntax *with_children(copier *c, nf_c_syntax *node, nf_c_kind kind,
                                  const cursor_list *children) {
  node->kind = kind;
  for (nf_c_syntax **link = &node->first; children; children = children->next) {
    *link = copy(c, children->cursor);
    link = &(*link)->next;
  }
  return node;
}

// ---- Expressions

// Has clang evaluate a literal, a sizeof, an enumerator or a constant's initialiser.
static bool fold(copier *c, nf_c_syntax *node, nf_cx_cursor cursor) {
  void *result = c->clang->Cursor_Evaluate(cursor);
  bool real = node->type.kind == NF_C_REAL;
  if (!result || c->clang->EvalResult_getKind(result) != (real ? NF_CXEval_Float : NF_CXEval_Int))
    return false;
  node->kind = NF_C_CONSTANT;
  if (real) node->real = c->clang->EvalResult_getAsDouble(result);
  if (!real) node->integer = (uint64_t)c->clang->EvalResult_getAsLongLong(result);
  return true;
}

static nf_c_syntax *copy_constant(copier *c, nf_c_syntax *node, nf_cx_cursor cursor) {
  return fold(c, node, cursor) ? node : refuse(node, "this expression is not a constant");
}

static nf_c_syntax *copy_global(copier *c, nf_c_syntax *node, nf_cx_cursor variable) {
  nf_cx_type type = c->clang->getCanonicalType(c->clang->getCursorType(variable));
  if (c->clang->isVolatileQualifiedType(type))
    return refuse_variable(c, node, variable, "is a volatile global, which is not supported");
  if (!c->clang->isConstQualifiedType(type))
    return refuse_variable(c, node, variable, "is a mutable global: make it const");
  nf_cx_cursor definition = c->clang->getCursorDefinition(variable);
  if (!c->clang->Cursor_isNull(definition) && fold(c, node, definition)) return node;
  return refuse_variable(c, node, variable, "has no value in this file");
}

static nf_c_syntax *copy_reference(copier *c, nf_c_syntax *node, nf_cx_cursor cursor) {
  nf_cx_cursor target = c->clang->getCursorReferenced(cursor);
  if (target.kind == NF_CXCursor_EnumConstantDecl) return copy_constant(c, node, cursor);
  for (cursor_list *local = c->locals.first; local; local = local->next, node->local++) {
    if (!c->clang->equalCursors(local->cursor, target)) continue;
    node->kind = NF_C_LOCAL;
    node->text = name_of(c, target);
    return node;
  }
  return copy_global(c, node, target);
}

static nf_c_function *function_for(copier *c, nf_cx_cursor declaration) {
  nf_cx_cursor definition = c->clang->getCursorDefinition(declaration);
  nf_cx_cursor cursor = c->clang->Cursor_isNull(definition) ? declaration : definition;
  for (cursor_list *known = c->functions.first; known; known = known->next)
    if (c->clang->equalCursors(known->cursor, cursor)) return known->function;
  nf_c_function *function = allocate(c->reader, sizeof *function);
  function->name = name_of(c, cursor);
  function->place = nf_c_place_of(c->reader, c->clang->getCursorLocation(cursor));
  if (c->functions.last) c->functions.last->function->next = function;
  return append(&c->functions, cursor)->function = function;
}

static nf_c_syntax *copy_call(copier *c, nf_c_syntax *node, const cursor_list *children) {
  nf_cx_cursor callee = children->cursor;
  for (cursors inner; inner = children_of(c, callee), is_wrapper(c, callee, inner);)
    callee = inner.first->cursor;
  if (callee.kind != NF_CXCursor_DeclRefExpr) return refuse(node, NO_POINTERS);
  callee = c->clang->getCursorReferenced(callee);
  if (callee.kind != NF_CXCursor_FunctionDecl) return refuse(node, NO_POINTERS);
  node->function = function_for(c, callee);
  return with_children(c, node, NF_C_CALL, children->next);
}

static nf_c_syntax *copy_expression(copier *c, nf_cx_cursor cursor) {
  nf_c_syntax *node = typed_node(c, NF_C_CAST, cursor);
  if (node->kind == NF_C_REFUSED) return node;
  cursors children = children_of(c, cursor);
  if (is_wrapper(c, cursor, children)) {
    nf_c_syntax *inner = with_children(c, node, NF_C_CAST, children.first)->first;
    bool same = inner->type.kind == node->type.kind && inner->type.bits == node->type.bits &&
                inner->type.is_signed == node->type.is_signed;
    return same ? inner : node;
  }
  switch (cursor.kind) {
  case NF_CXCursor_IntegerLiteral:
  case NF_CXCursor_FloatingLiteral:
  case NF_CXCursor_CharacterLiteral:
  case NF_CXCursor_UnaryExpr: return copy_constant(c, node, cursor);
  case NF_CXCursor_DeclRefExpr: return copy_reference(c, node, cursor);
  case NF_CXCursor_CStyleCastExpr: return with_children(c, node, NF_C_CAST, children.last);
  case NF_CXCursor_ConditionalOperator: return with_children(c, node, NF_C_CHOICE, children.first);
  case NF_CXCursor_UnaryOperator:
    node->op = c->clang->getCursorUnaryOperatorKind(cursor);
    if (node->op == NF_CXUnaryOperator_Deref) return refuse(node, NO_POINTERS);
    return with_children(c, node, NF_C_UNARY, children.first);
  case NF_CXCursor_BinaryOperator:
  case NF_CXCursor_CompoundAssignOperator:
    node->op = c->clang->getCursorBinaryOperatorKind(cursor);
    return with_children(c, node, NF_C_BINARY, children.first);
  case NF_CXCursor_ArraySubscriptExpr: return refuse(node, NO_ARRAYS);
  case NF_CXCursor_MemberRefExpr: return refuse(node, NO_STRUCTS);
  case NF_CXCursor_CallExpr:
    if (children.first) return copy_call(c, node, children.first);
    break;
  default: break;
  }
  return refuse(node, "this kind of expression is not supported");
}

// ---- Statements

static nf_c_syntax *declare_local(copier *c, nf_cx_cursor variable) {
  nf_c_syntax *node = typed_node(c, NF_C_LOCAL, variable);
  if (c->locals.count == MAX_LOCALS) return refuse(node, "the function has too many variables");
  node->local = c->locals.count;
  append(&c->locals, variable);
  return node;
}

// An assignment, a refusal, or an empty block.
static nf_c_syntax *copy_variable(copier *c, nf_cx_cursor variable) {
  const nf_libclang *clang = c->clang;
  nf_c_syntax *node = new_node(c, NF_C_BLOCK, variable);
  if (clang->Cursor_hasVarDeclGlobalStorage(variable) == 1) {
    if (clang->Cursor_hasVarDeclExternalStorage(variable) == 1 ||
        clang->isConstQualifiedType(clang->getCanonicalType(clang->getCursorType(variable))))
      return node;
    return refuse_variable(c, node, variable, "is static and mutable: make it const");
  }
  nf_c_syntax *local = declare_local(c, variable);
  if (local->kind == NF_C_REFUSED) return local;
  nf_cx_cursor initialiser = clang->Cursor_getVarDeclInitializer(variable);
  if (clang->Cursor_isNull(initialiser)) return node;
  local->next = copy(c, initialiser);
  node->kind = NF_C_BINARY;
  node->op = NF_CXBinaryOperator_Assign;
  node->type = local->type;
  node->first = local;
  return node;
}

// Macros wrap their statements in do ... while (0), which is no loop.
static nf_c_syntax *copy_do(copier *c, nf_c_syntax *node, cursors children) {
  if (children.count != 2) return refuse(node, NO_LOOPS);
  const nf_c_syntax *condition = copy(c, children.last->cursor);
  if (condition->kind != NF_C_CONSTANT || condition->integer != 0 || condition->real != 0)
    return refuse(node, NO_LOOPS);
  node->first = copy(c, children.first->cursor);
  return node;
}

static nf_c_syntax *copy_statement(copier *c, nf_cx_cursor cursor) {
  nf_c_syntax *node = new_node(c, NF_C_BLOCK, cursor);
  cursors children = children_of(c, cursor);
  switch (cursor.kind) {
  case NF_CXCursor_NullStmt:
  case NF_CXCursor_LabelStmt:
  case NF_CXCursor_CompoundStmt: return with_children(c, node, NF_C_BLOCK, children.first);
  case NF_CXCursor_DeclStmt: {
    cursors variables = {.reader = c->reader};
    for (cursor_list *child = children.first; child; child = child->next)
      if (child->cursor.kind == NF_CXCursor_VarDecl) append(&variables, child->cursor);
    return with_children(c, node, NF_C_BLOCK, variables.first);
  }
  case NF_CXCursor_IfStmt: return with_children(c, node, NF_C_IF, children.first);
  case NF_CXCursor_ReturnStmt: return with_children(c, node, NF_C_RETURN, children.first);
  case NF_CXCursor_DoStmt: return copy_do(c, node, children);
  case NF_CXCursor_WhileStmt:
  case NF_CXCursor_ForStmt: return refuse(node, NO_LOOPS);
  case NF_CXCursor_BreakStmt:
  case NF_CXCursor_ContinueStmt: return refuse(node, "break and continue are not supported");
  case NF_CXCursor_GotoStmt:
  case NF_CXCursor_IndirectGotoStmt: return refuse(node, "goto is not supported");
  case NF_CXCursor_SwitchStmt: return refuse(node, "switch is not supported: use if");
  default: return refuse(node, "this kind of statement is not supported");
  }
}

static nf_c_syntax *copy(copier *c, nf_cx_cursor cursor) {
  if (c->depth == NF_C_MAX_DEPTH) return refuse(new_node(c, NF_C_REFUSED, cursor), NF_C_TOO_DEEP);
  c->depth++;
  nf_c_syntax *node = cursor.kind == NF_CXCursor_VarDecl    ? copy_variable(c, cursor)
                      : c->clang->isExpression(cursor.kind) ? copy_expression(c, cursor)
                                                            : copy_statement(c, cursor);
  c->depth--;
  return node;
}

// ---- Functions

static void copy_function(copier *c, nf_c_function *function, nf_cx_cursor cursor) {
  const cursor_list *body = children_of(c, cursor).first;
  while (body && body->cursor.kind != NF_CXCursor_CompoundStmt) body = body->next;
  if (!body) return;

  c->locals = (cursors){.reader = c->reader};
  function->parameter_count = c->clang->Cursor_getNumArguments(cursor);
  nf_c_syntax **link = &function->parameters;
  for (int i = 0; i < function->parameter_count; i++, link = &(*link)->next)
    *link = declare_local(c, c->clang->Cursor_getArgument(cursor, (unsigned)i));
  const char *objection = copy_type(c, c->clang->getCursorResultType(cursor), &function->result);
  function->body =
      objection ? refuse(new_node(c, NF_C_REFUSED, cursor), objection) : copy(c, body->cursor);
  function->local_count = c->locals.count;
}

const nf_c_function *nf_c_read(nf_c_reader *reader, nf_cx_unit *unit) {
  const nf_libclang *clang = reader->clang;
  copier c = {.reader = reader, .clang = clang, .functions = {.reader = reader}};
  cursors declarations = children_of(&c, clang->getTranslationUnitCursor(unit));
  for (const cursor_list *each = declarations.first; each; each = each->next)
    if (each->cursor.kind == NF_CXCursor_FunctionDecl &&
        !clang->Location_isInSystemHeader(clang->getCursorLocation(each->cursor)))
      function_for(&c, each->cursor);
  for (cursor_list *entry = c.functions.first; entry; entry = entry->next)
    copy_function(&c, entry->function, entry->cursor);
  return c.functions.first ? c.functions.first->function : NULL;
}
