"""The functions, layouts, constants and macros of the public headers, as libclang reads them."""

import ctypes
import re
from ctypes import POINTER, byref, c_char_p, c_int, c_longlong, c_uint, c_void_p
from pathlib import Path
from unittest import SkipTest

STRUCT, UNION, ENUM, FIELD, FUNCTION, VARIABLE, TYPEDEF, MACRO = 2, 3, 5, 6, 8, 9, 20, 501
CONTINUE, ERROR, WITH_MACROS, EXTERNAL = 1, 3, 1, 4


def _struct(*types):
    fields = [(f"field{index}", each) for index, each in enumerate(types)]
    return type("Opaque", (ctypes.Structure,), {"_fields_": fields})


Cursor = _struct(c_int, c_int, c_void_p * 3)
Type = _struct(c_int, c_void_p * 2)
String = _struct(c_void_p, c_uint)
Location = _struct(c_void_p * 2, c_uint)
Range = _struct(c_void_p * 2, c_uint, c_uint)
Visitor = ctypes.CFUNCTYPE(c_int, Cursor, Cursor, c_void_p)

# Each function's result, and then its parameters.
FUNCTIONS = {
    "createIndex": (c_void_p, c_int, c_int),
    "parseTranslationUnit": (
        *(c_void_p, c_void_p, c_char_p, POINTER(c_char_p)),
        *(c_int, c_void_p, c_uint, c_uint),
    ),
    "getNumDiagnostics": (c_uint, c_void_p),
    "getDiagnostic": (c_void_p, c_void_p, c_uint),
    "getDiagnosticSeverity": (c_int, c_void_p),
    "formatDiagnostic": (String, c_void_p, c_uint),
    "getTranslationUnitCursor": (Cursor, c_void_p),
    "visitChildren": (c_uint, Cursor, Visitor, c_void_p),
    "getCString": (c_char_p, String),
    "getCursorKind": (c_int, Cursor),
    "getCursorSpelling": (String, Cursor),
    "getCursorType": (Type, Cursor),
    "getCursorLinkage": (c_int, Cursor),
    "getCursorExtent": (Range, Cursor),
    "getRangeStart": (Location, Range),
    "getRangeEnd": (Location, Range),
    "getFileLocation": (None, Location, c_void_p, c_void_p, c_void_p, c_void_p),
    "getFileName": (String, c_void_p),
    "getTypeSpelling": (String, Type),
    "getTypedefDeclUnderlyingType": (Type, Cursor),
    "getEnumConstantDeclValue": (c_longlong, Cursor),
    "Type_getSizeOf": (c_longlong, Type),
    "Type_getAlignOf": (c_longlong, Type),
    "Type_getOffsetOf": (c_longlong, Type, c_char_p),
    "Cursor_isAnonymousRecordDecl": (c_uint, Cursor),
}


class Clang:
    """libclang's functions, without their prefix. Those that give a string give Python's."""

    def __init__(self):
        found = sorted(Path("/usr/lib").glob("llvm-*/lib/clang/[1-9][0-9]/include/stdint.h"))
        found = [header for header in found if (header.parents[3] / "libclang.so").exists()]
        if not found:
            raise SkipTest("needs libclang 17 or later, such as Debian's libclang-19-dev")
        self.resources = found[-1].parents[1]
        library = ctypes.CDLL(str(found[-1].parents[3] / "libclang.so"))
        for name, (result, *parameters) in FUNCTIONS.items():
            function = library[f"clang_{name}"]
            function.restype, function.argtypes = result, parameters
            if result is String:
                function.errcheck = lambda text, *_: (self.getCString(text) or b"").decode()
            setattr(self, name, function)

    def parse(self, header):
        # The layouts are the same on AArch64, so one snapshot serves every host.
        words = f"-xc -std=c11 -ffreestanding --target=x86_64-linux-gnu -I{self.resources}/include"
        options = [word.encode() for word in words.split()]
        array = (c_char_p * len(options))(*options)
        unit = self.parseTranslationUnit(
            self.createIndex(0, 0), bytes(header), array, len(options), None, 0, WITH_MACROS
        )
        for index in range(self.getNumDiagnostics(unit)):
            diagnostic = self.getDiagnostic(unit, index)
            if self.getDiagnosticSeverity(diagnostic) >= ERROR:
                raise ValueError(self.formatDiagnostic(diagnostic, 1))
        return self.getTranslationUnitCursor(unit)

    def children(self, cursor):
        found = []

        def visit(child, *_):
            found.append(Cursor.from_buffer_copy(child))
            return CONTINUE

        self.visitChildren(cursor, Visitor(visit), None)
        return found

    def place(self, location):
        file, offset = c_void_p(), c_uint()
        self.getFileLocation(location, byref(file), None, None, byref(offset))
        return self.getFileName(file), offset.value

    def source(self, cursor, header):
        """The text of a declaration, if it is the header's own."""
        extent = self.getCursorExtent(cursor)
        file, start = self.place(self.getRangeStart(extent))
        if file != str(header):
            return None
        return header.read_bytes()[start : self.place(self.getRangeEnd(extent))[1]].decode()

    def spelling(self, of):
        return self.getTypeSpelling(of).replace("_Bool", "bool")


def _fields(clang, record):
    for child in clang.children(record):
        if clang.getCursorKind(child) == FIELD:
            yield child
        elif clang.Cursor_isAnonymousRecordDecl(child):
            yield from _fields(clang, child)


def _layout(clang, record):
    of = clang.getCursorType(record)
    name = clang.spelling(of).split()[-1]
    if clang.Type_getSizeOf(of) < 0:
        return
    yield f"type {name}: {clang.Type_getSizeOf(of)} bytes, aligned to {clang.Type_getAlignOf(of)}"
    for field in _fields(clang, record):
        member = clang.getCursorSpelling(field)
        if member != "reserved":  # which is there to be used
            offset = clang.Type_getOffsetOf(of, member.encode()) // 8
            yield f"field {name}.{member}: {clang.spelling(clang.getCursorType(field))} at {offset}"


def _declaration(clang, cursor, source):
    kind, name = clang.getCursorKind(cursor), clang.getCursorSpelling(cursor)
    if kind in (STRUCT, UNION):
        yield from _layout(clang, cursor)
    elif kind == ENUM:
        for each in clang.children(cursor):
            value = clang.getEnumConstantDeclValue(each)
            yield f"constant {clang.getCursorSpelling(each)}: {value}"
    elif kind in (FUNCTION, VARIABLE):
        word = "symbol" if clang.getCursorLinkage(cursor) == EXTERNAL else "inline"
        yield f"{word} {name}: {clang.spelling(clang.getCursorType(cursor))}"
    elif kind == TYPEDEF:
        yield f"typedef {name}: {clang.spelling(clang.getTypedefDeclUnderlyingType(cursor))}"
    elif kind == MACRO and not re.fullmatch(r"NORMFORGE\w*_H", name):
        yield f"macro {name if name == 'NF_VERSION' else ' '.join(source.split())}"


def c_abi(root):
    clang = Clang()
    for header in sorted(root.glob("runtime/include/normforge/*.h")):
        if header.name == "fields.h":  # lists of what abi.h declares
            continue
        for cursor in clang.children(clang.parse(header)):
            source = clang.source(cursor, header)
            for fact in _declaration(clang, cursor, source) if source else ():
                # Stored modules rest on the layouts of abi.h, and on none of its functions.
                if header.name != "abi.h" or not fact.startswith("inline "):
                    yield f"{header.name} {fact}"
