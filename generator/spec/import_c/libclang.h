// Finds and opens libclang, and declares the part of its interface that c_function uses.
//
// The declarations are our own, so that a build needs no clang headers. libclang keeps its ABI from
// release to release, and a test holds each of them against clang-c/Index.h.
#ifndef NF_GENERATOR_SPEC_IMPORT_C_LIBCLANG_H
#define NF_GENERATOR_SPEC_IMPORT_C_LIBCLANG_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

// X(libclang's name without CX, value)
#define NF_CX_CONSTANTS(X)                                                                         \
  X(ChildVisit_Continue, 1)                                                                        \
  X(Diagnostic_Error, 3)                                                                           \
  X(Eval_Int, 1)                                                                                   \
  X(Eval_Float, 2)                                                                                 \
  X(Cursor_EnumConstantDecl, 7)                                                                    \
  X(Cursor_FunctionDecl, 8)                                                                        \
  X(Cursor_VarDecl, 9)                                                                             \
  X(Cursor_UnexposedExpr, 100)                                                                     \
  X(Cursor_DeclRefExpr, 101)                                                                       \
  X(Cursor_MemberRefExpr, 102)                                                                     \
  X(Cursor_CallExpr, 103)                                                                          \
  X(Cursor_IntegerLiteral, 106)                                                                    \
  X(Cursor_FloatingLiteral, 107)                                                                   \
  X(Cursor_CharacterLiteral, 110)                                                                  \
  X(Cursor_ParenExpr, 111)                                                                         \
  X(Cursor_UnaryOperator, 112)                                                                     \
  X(Cursor_ArraySubscriptExpr, 113)                                                                \
  X(Cursor_BinaryOperator, 114)                                                                    \
  X(Cursor_CompoundAssignOperator, 115)                                                            \
  X(Cursor_ConditionalOperator, 116)                                                               \
  X(Cursor_CStyleCastExpr, 117)                                                                    \
  X(Cursor_InitListExpr, 119)                                                                      \
  X(Cursor_UnaryExpr, 136)                                                                         \
  X(Cursor_LabelStmt, 201)                                                                         \
  X(Cursor_CompoundStmt, 202)                                                                      \
  X(Cursor_IfStmt, 205)                                                                            \
  X(Cursor_SwitchStmt, 206)                                                                        \
  X(Cursor_WhileStmt, 207)                                                                         \
  X(Cursor_DoStmt, 208)                                                                            \
  X(Cursor_ForStmt, 209)                                                                           \
  X(Cursor_GotoStmt, 210)                                                                          \
  X(Cursor_IndirectGotoStmt, 211)                                                                  \
  X(Cursor_ContinueStmt, 212)                                                                      \
  X(Cursor_BreakStmt, 213)                                                                         \
  X(Cursor_ReturnStmt, 214)                                                                        \
  X(Cursor_NullStmt, 230)                                                                          \
  X(Cursor_DeclStmt, 231)                                                                          \
  X(Type_Void, 2)                                                                                  \
  X(Type_Bool, 3)                                                                                  \
  X(Type_Char_U, 4)                                                                                \
  X(Type_ULongLong, 11)                                                                            \
  X(Type_Char_S, 13)                                                                               \
  X(Type_LongLong, 19)                                                                             \
  X(Type_Float, 21)                                                                                \
  X(Type_Double, 22)                                                                               \
  X(Type_Pointer, 101)                                                                             \
  X(Type_Record, 105)                                                                              \
  X(Type_Enum, 106)                                                                                \
  X(Type_ConstantArray, 112)                                                                       \
  X(Type_IncompleteArray, 114)                                                                     \
  X(Type_VariableArray, 115)                                                                       \
  X(UnaryOperator_PostInc, 1)                                                                      \
  X(UnaryOperator_PostDec, 2)                                                                      \
  X(UnaryOperator_PreInc, 3)                                                                       \
  X(UnaryOperator_PreDec, 4)                                                                       \
  X(UnaryOperator_Deref, 6)                                                                        \
  X(UnaryOperator_Plus, 7)                                                                         \
  X(UnaryOperator_Minus, 8)                                                                        \
  X(UnaryOperator_Not, 9)                                                                          \
  X(UnaryOperator_LNot, 10)                                                                        \
  X(UnaryOperator_Extension, 13)                                                                   \
  X(BinaryOperator_Mul, 3)                                                                         \
  X(BinaryOperator_Div, 4)                                                                         \
  X(BinaryOperator_Rem, 5)                                                                         \
  X(BinaryOperator_Add, 6)                                                                         \
  X(BinaryOperator_Sub, 7)                                                                         \
  X(BinaryOperator_Shl, 8)                                                                         \
  X(BinaryOperator_Shr, 9)                                                                         \
  X(BinaryOperator_LT, 11)                                                                         \
  X(BinaryOperator_GT, 12)                                                                         \
  X(BinaryOperator_LE, 13)                                                                         \
  X(BinaryOperator_GE, 14)                                                                         \
  X(BinaryOperator_EQ, 15)                                                                         \
  X(BinaryOperator_NE, 16)                                                                         \
  X(BinaryOperator_And, 17)                                                                        \
  X(BinaryOperator_Xor, 18)                                                                        \
  X(BinaryOperator_Or, 19)                                                                         \
  X(BinaryOperator_LAnd, 20)                                                                       \
  X(BinaryOperator_LOr, 21)                                                                        \
  X(BinaryOperator_Assign, 22)                                                                     \
  X(BinaryOperator_MulAssign, 23)                                                                  \
  X(BinaryOperator_DivAssign, 24)                                                                  \
  X(BinaryOperator_RemAssign, 25)                                                                  \
  X(BinaryOperator_AddAssign, 26)                                                                  \
  X(BinaryOperator_SubAssign, 27)                                                                  \
  X(BinaryOperator_ShlAssign, 28)                                                                  \
  X(BinaryOperator_ShrAssign, 29)                                                                  \
  X(BinaryOperator_AndAssign, 30)                                                                  \
  X(BinaryOperator_XorAssign, 31)                                                                  \
  X(BinaryOperator_OrAssign, 32)                                                                   \
  X(BinaryOperator_Comma, 33)

#define NF_CX_ENUMERATOR(name, value) NF_CX##name = (value),
enum { NF_CX_CONSTANTS(NF_CX_ENUMERATOR) };

// libclang's enumerations are all `unsigned` here.
typedef struct {
  unsigned kind;
  int xdata;
  const void *data[3];
} nf_cx_cursor;

typedef struct {
  unsigned kind;
  void *data[2];
} nf_cx_type;

typedef struct {
  const void *data;
  unsigned private_flags;
} nf_cx_string;

typedef struct {
  const void *ptr_data[2];
  unsigned int_data;
} nf_cx_location;

typedef struct {
  const char *Filename, *Contents;
  unsigned long Length;
} nf_cx_unsaved_file;

typedef struct nf_cx_unit nf_cx_unit;
typedef unsigned (*nf_cx_visitor)(nf_cx_cursor cursor, nf_cx_cursor parent, void *data);
typedef void (*nf_cx_inclusion_visitor)(void *file, nf_cx_location *stack, unsigned depth,
                                        void *data);

// X(result, libclang's name without clang_, parameters...)
#define NF_CX_FUNCTIONS(X)                                                                         \
  X(unsigned, getCursorBinaryOperatorKind, nf_cx_cursor)                                           \
  X(unsigned, getCursorUnaryOperatorKind, nf_cx_cursor)                                            \
  X(nf_cx_string, getClangVersion, void)                                                           \
  X(const char *, getCString, nf_cx_string)                                                        \
  X(void, disposeString, nf_cx_string)                                                             \
  X(void *, createIndex, int, int)                                                                 \
  X(nf_cx_unit *, parseTranslationUnit, void *, const char *, const char *const *, int,            \
    nf_cx_unsaved_file *, unsigned, unsigned)                                                      \
  X(void, getInclusions, nf_cx_unit *, nf_cx_inclusion_visitor, void *)                            \
  X(unsigned, getNumDiagnostics, nf_cx_unit *)                                                     \
  X(void *, getDiagnostic, nf_cx_unit *, unsigned)                                                 \
  X(unsigned, getDiagnosticSeverity, void *)                                                       \
  X(nf_cx_location, getDiagnosticLocation, void *)                                                 \
  X(nf_cx_string, getDiagnosticSpelling, void *)                                                   \
  X(void, getFileLocation, nf_cx_location, void **, unsigned *, unsigned *, unsigned *)            \
  X(int, Location_isInSystemHeader, nf_cx_location)                                                \
  X(unsigned, equalLocations, nf_cx_location, nf_cx_location)                                      \
  X(nf_cx_string, getFileName, void *)                                                             \
  X(nf_cx_cursor, getTranslationUnitCursor, nf_cx_unit *)                                          \
  X(unsigned, visitChildren, nf_cx_cursor, nf_cx_visitor, void *)                                  \
  X(unsigned, equalCursors, nf_cx_cursor, nf_cx_cursor)                                            \
  X(unsigned, isExpression, unsigned)                                                              \
  X(int, Cursor_isNull, nf_cx_cursor)                                                              \
  X(nf_cx_location, getCursorLocation, nf_cx_cursor)                                               \
  X(nf_cx_string, getCursorSpelling, nf_cx_cursor)                                                 \
  X(nf_cx_cursor, getCursorReferenced, nf_cx_cursor)                                               \
  X(nf_cx_cursor, getCursorDefinition, nf_cx_cursor)                                               \
  X(int, Cursor_getNumArguments, nf_cx_cursor)                                                     \
  X(nf_cx_cursor, Cursor_getArgument, nf_cx_cursor, unsigned)                                      \
  X(nf_cx_cursor, Cursor_getVarDeclInitializer, nf_cx_cursor)                                      \
  X(int, Cursor_hasVarDeclGlobalStorage, nf_cx_cursor)                                             \
  X(int, Cursor_hasVarDeclExternalStorage, nf_cx_cursor)                                           \
  X(nf_cx_type, getCursorType, nf_cx_cursor)                                                       \
  X(nf_cx_type, getCursorResultType, nf_cx_cursor)                                                 \
  X(nf_cx_type, getCanonicalType, nf_cx_type)                                                      \
  X(nf_cx_cursor, getTypeDeclaration, nf_cx_type)                                                  \
  X(nf_cx_type, getEnumDeclIntegerType, nf_cx_cursor)                                              \
  X(unsigned, isConstQualifiedType, nf_cx_type)                                                    \
  X(unsigned, isVolatileQualifiedType, nf_cx_type)                                                 \
  X(long long, Type_getSizeOf, nf_cx_type)                                                         \
  X(void *, Cursor_Evaluate, nf_cx_cursor)                                                         \
  X(unsigned, EvalResult_getKind, void *)                                                          \
  X(long long, EvalResult_getAsLongLong, void *)                                                   \
  X(double, EvalResult_getAsDouble, void *)

#define NF_CX_MEMBER(result, name, ...) result (*(name))(__VA_ARGS__);
typedef struct {
  NF_CX_FUNCTIONS(NF_CX_MEMBER)
  char version[128];
  char resource_folder[PATH_MAX]; // the parent of its own headers, such as float.h, or empty
} nf_libclang;

// Opens the newest libclang for good. Without one, writes how to get one and returns false.
bool nf_libclang_open(nf_libclang *clang, char *advice, size_t size);

#endif
