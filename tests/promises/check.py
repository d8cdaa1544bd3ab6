"""Holds the public interfaces against their snapshots, which have one promise on each line.

usage: check.py BIN_FOLDER [--record]

A line that is no longer true fails. --record adds the new lines, and never takes one away.
"""

import re
import subprocess
import sys
from pathlib import Path
from unittest import SkipTest

from c_abi import c_abi
from python_names import python_names

HERE = Path(__file__).resolve().parent


def output(*command):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.stdout + done.stderr


def command_line(root, programs):
    program = programs / "normforge"
    listed = output(program, "--help").partition("commands:\n")[2].partition("\n\n")[0]
    for command in re.findall(r"^  (\w+)", listed, re.MULTILINE):
        yield f"normforge {command}"
        text = output(program, command, "--help")
        for short, flag, value in re.findall(
            r"^  (?:(-\w), )?(--[\w-]+)( \S)?", text, re.MULTILINE
        ):
            for each in filter(None, (short, flag)):
                yield f"normforge {command} {each}{' VALUE' if value else ''}"
    # These list what they take when they are given something else.
    for command in ("cache", "pack"):
        actions = output(program, command, "?").partition(" takes ")[2].partition(", not ")[0]
        yield from (f"normforge {command} {each}" for each in re.split(", | or ", actions))
    explain = program, "explain", root / "tests/frozen/format1.lua"
    targets = output(*explain, "--target", "?").partition("use one of ")[2].partition(", or ")[0]
    yield from (f"--target {each}" for each in targets.split(", "))
    for target in ("scalar", "sm_80"):
        choices = re.findall(r"(\w+)=", output(*explain, "--target", target))
        yield from (f"--schedule {each}=" for each in choices)


def environment(root):
    """Each name that stands alone in a string."""
    for folder in ("cli", "generator", "python", "runtime"):
        for path in (root / folder).rglob("*"):
            if path.suffix in (".c", ".py"):
                yield from re.findall(r'"((?:NORMFORGE|USE)_[A-Z_]+)"', path.read_text())


def spec_language(root, programs):
    command = programs / "promised_spec_language", root / "tests/promises/spec_language.lua"
    return subprocess.check_output(command, text=True).splitlines()


def readers(root, programs):
    return {
        "c_abi": lambda: c_abi(root),
        "python": lambda: python_names(root),
        "command_line": lambda: command_line(root, programs),
        "spec_language": lambda: spec_language(root, programs),
        "environment": lambda: environment(root),
    }


def has_grown(promise, found):
    """A module's tables may gain fields at the end, with a higher ABI version: see fields.h."""
    form = r"(abi.h \w+ (?:NF_ABI_VERSION|nf_(?:module|geometry|phase|buffer_shape))): (\d+)"
    old = re.match(form, promise)
    now = filter(None, (re.match(form, line) for line in found))
    return old and any(new[1] == old[1] and int(new[2]) > int(old[2]) for new in now)


def compare(snapshot, found, *, record=False):
    """Prints the differences, and gives the promises that are broken."""
    promised, found = set(snapshot.read_text().splitlines()), set(found)
    broken, added = sorted(promised - found), sorted(found - promised)
    broken = [promise for promise in broken if not has_grown(promise, found)]
    if record:
        snapshot.write_text("".join(f"{line}\n" for line in sorted(promised | found)))
    elif added:
        print(f"{snapshot.name} lacks these; `./dev promise` records them:", *added, sep="\n  + ")
    if broken:
        print(f"{snapshot.name} promises these, and users rely on them:", *broken, sep="\n  - ")
    return broken


def main(programs, *flags):
    broken = []
    for name, read in readers(HERE.parents[1], Path(programs)).items():
        snapshot = HERE / f"{name}.txt"
        try:
            broken += compare(snapshot, read(), record="--record" in flags)
        except SkipTest as reason:
            print(f"Skipped: {name} {reason}")
    return bool(broken)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
