"""The kernels that normforge makes for sm_90, as a pack holds them."""

import contextlib
import re
import sqlite3
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from . import sass


class Launch(NamedTuple):
    backward: bool
    counts: sass.Counts  # of the aligned form
    threads: tuple[int, int]
    blocks: int
    cubin: bytes


def _run(*words: object) -> str:
    return subprocess.check_output(list(map(str, words)), text=True)


def launches_of(program: Path, spec: Path, kernel: str, shape: tuple[int, ...]) -> list[Launch]:
    """Forward's and then backward's, without the folding kernels."""
    options = spec, "--kernel", kernel, "--shape", "x".join(map(str, shape)), "--target", "sm_90"
    explained = _run(program, "explain", *options)
    grids = re.findall(r"^launch \d+, grid of (\d+) block", explained, re.MULTILINE)
    channels = re.findall(r", (\d+) channels", explained)[0]
    with tempfile.TemporaryDirectory() as folder:
        pack = Path(folder, "kernel.pack")
        _run(program, "pack", "export", *options, "-o", pack)
        with contextlib.closing(sqlite3.connect(pack)) as tables:
            phases = tables.execute(
                "SELECT direction, function, block_x, block_y, binary FROM module"
                " JOIN phase ON phase.module = module.id JOIN code ON code.module = module.id"
                " WHERE channels = ? AND NOT absent AND NOT accumulate AND NOT flexible"
                " AND NOT finishing ORDER BY direction DESC, phase.id",
                (int(channels),),
            ).fetchall()
    return [
        Launch(way == "backward", sass.count(cubin)[f"{name}_aligned"], (x, y), int(grid), cubin)
        for (way, name, x, y, cubin), grid in zip(phases, grids, strict=True)
    ]


def per_element(counts: sass.Counts, threads: int, width: int) -> float:
    """The instructions for each element of a row that so many threads take in one trip."""
    return counts.instructions * threads / width
