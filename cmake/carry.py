"""Copies a shared library under a name of normforge's own, with its licence notice.

usage: carry.py LIBRARY HEADER FOLDER NOTICE_FILE

The loader takes two libraries with one soname for the same, so a copy that kept its soname could
stand in for Python's or PyTorch's, or they for it. The new soname has "nf_" in place of "lib": it
is no longer than the old, so nothing in the file moves. The copy's path is printed.
"""

import re
import struct
import sys
from pathlib import Path

_DYNAMIC_SECTION, _SONAME = 6, 14


def soname_offset(image: bytes) -> int:
    if not image.startswith(b"\x7fELF\x02\x01"):
        raise ValueError("it is not a 64-bit, little-endian shared library")
    table, entry_size, count = struct.unpack_from("<Q10xHH", image, 0x28)
    sections = [
        struct.unpack_from("<4xI16xQQI", image, table + i * entry_size) for i in range(count)
    ]
    for kind, start, size, strings in sections:
        if kind == _DYNAMIC_SECTION:
            for tag, value in struct.iter_unpack("<qQ", image[start : start + size]):
                if tag == _SONAME and image.startswith(b"lib", sections[strings][1] + value):
                    return int(sections[strings][1] + value)
    raise ValueError("it has no soname that starts with 'lib'")


def notice_in(header: Path) -> str:
    text = header.read_text(errors="replace")
    comments: list[str] = re.findall(r"/\*.*?\*/|(?://[^\n]*\n)+", text, re.DOTALL)
    for comment in comments:
        if re.search("hereby granted|Redistribution and use|disclaims copyright|SPDX", comment):
            return comment + "\n"
    raise ValueError(f"{header} has no licence notice")


def carry(library: Path, header: Path, folder: Path, notice: Path) -> Path:
    image = bytearray(library.read_bytes())
    start = soname_offset(bytes(image))
    image[start : start + 3] = b"nf_"
    copy = folder / image[start : image.index(0, start)].decode()
    for path, content in ((copy, bytes(image)), (notice, notice_in(header).encode())):
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists() or path.read_bytes() != content:  # or all would be linked again
            path.write_bytes(content)
    return copy


if __name__ == "__main__":
    try:
        sys.stdout.write(str(carry(*map(Path, sys.argv[1:]))))
    except (OSError, ValueError) as error:
        sys.exit(f"The wheel cannot carry {sys.argv[1]}: {error}")
