"""Shows that check.py notices a break and allows an addition, on an edited copy of the sources.

usage: breaks.py BIN_FOLDER
"""

import contextlib
import io
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import SkipTest

from check import HERE, compare, readers

HEADERS, PACKAGE = "runtime/include/normforge", "python/normforge"
SCRIPT, DEFINED = "tests/promises/spec_language.lua", 'local globals = require("sandbox").globals'

# A snapshot, a file, an edit of it, and part of the promise that this breaks, if it breaks one.
EDITS = [
    ("c_abi", f"{HEADERS}/normforge.h", "  NF_OK,", "  NF_OK, NF_NEW,", "NF_ERROR_SPEC: 2"),
    ("c_abi", f"{HEADERS}/normforge.h", "[1024]", "[2048]", "type nf_error: 1024 bytes"),
    ("c_abi", f"{HEADERS}/select.h", "outer, length,", "length, outer,", "strides.outer"),
    ("c_abi", f"{HEADERS}/pack.h", "pack, int index", "pack, long index", "nf_pack_kernel_at"),
    ("c_abi", f"{HEADERS}/normforge.h", "#define NF_VERSION", "#define NF_V", "NF_VERSION"),
    ("c_abi", f"{HEADERS}/pack.h", "#include", "void nf_new(void);\n#include", None),
    ("c_abi", f"{HEADERS}/tune.h", "void *reserved[8]", "void *more, *reserved[7]", None),
    ("c_abi", f"{HEADERS}/abi.h", "} nf_module;", "int32_t more;} nf_module;", None),
    ("c_abi", f"{HEADERS}/abi.h", "} nf_partition;", "int32_t more;} nf_partition;", "phases"),
    ("python", f"{PACKAGE}/__init__.py", '"load",', "", "normforge.load"),
    ("python", f"{PACKAGE}/_kernel.py", "training: bool = True", "training=False", "training"),
    ("python", f"{PACKAGE}/_stats.py", "def stats(", "def stats(new", "stats requires"),
    ("python", f"{PACKAGE}/_stats.py", "def stats(", "def stats(new=0", None),
    ("environment", "runtime/compile/cache.c", '"NORMFORGE_CACHE"', '"NF"', "NORMFORGE_CACHE"),
    ("spec_language", SCRIPT, DEFINED, f"{DEFINED} globals.silu = nil", "name silu"),
    ("spec_language", SCRIPT, DEFINED, f"{DEFINED} globals.new = 1", None),
    ("command_line", "bin/normforge", "/--json/--json/", "/--json/--list/", "bench --json"),
]


def copy_sources(root, programs):
    unwanted = shutil.ignore_patterns("*.so", "__pycache__")
    for folder in ("cli", "generator", "python", "runtime", "tests/frozen", "tests/promises"):
        shutil.copytree(HERE.parents[1] / folder, root / folder, ignore=unwanted)
    (root / "bin").mkdir()
    (root / "bin/promised_spec_language").symlink_to(programs / "promised_spec_language")
    (root / "bin/real").symlink_to(programs / "normforge")
    filtered = '#!/bin/sh\n"$(dirname "$0")/real" "$@" 2>&1 | sed s/--json/--json/\n'
    (root / "bin/normforge").write_text(filtered)
    (root / "bin/normforge").chmod(0o700)


@contextlib.contextmanager
def edited(path, old, new):
    text = path.read_text()
    assert old in text, f"{path} no longer holds {old!r}; choose another edit"
    path.write_text(text.replace(old, new, 1))
    try:
        yield
    finally:
        path.write_text(text)


def try_edits(root):
    for name, file, old, new, promise in EDITS:
        with contextlib.suppress(SkipTest), edited(root / file, old, new):
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                broken = compare(HERE / f"{name}.txt", readers(root, root / "bin")[name]())
            if promise:
                assert any(promise in line for line in broken), (new, broken)
            else:
                assert not broken, (new, broken)
                assert "./dev promise" in printed.getvalue(), new


def try_recording(root):
    """Recording does not mend a break."""
    with (root / "tests/promises/environment.txt").open("a") as snapshot:
        snapshot.write("NORMFORGE_GONE\n")
    for flags in (["--record"], []):
        command = [sys.executable, root / "tests/promises/check.py", root / "bin", *flags]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 1, done
        assert "- NORMFORGE_GONE" in done.stdout, done


if __name__ == "__main__":
    binaries = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory(dir=binaries.parent) as scratch:
        copy_sources(Path(scratch), binaries)
        try_edits(Path(scratch))
        try_recording(Path(scratch))
