"""The lines of bench/workloads.txt."""

from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
RAGGED_FROM, EXTRA_ROWS = 1024, 4  # as in bench/gpu.c


class Workload(NamedTuple):
    number: int
    spec: Path
    kernel: str
    shape: tuple[int, ...]  # in memory order
    passes: str
    description: str
    is_ragged: bool = False


def read_workloads() -> list[Workload]:
    workloads = []
    for line in (ROOT / "bench/workloads.txt").read_text().splitlines():
        if line and not line.startswith("#"):
            number, spec, kernel, shape, passes, description = line.split(None, 5)
            extents = tuple(map(int, shape.split("x")))
            workloads.append(
                Workload(int(number), ROOT / spec, kernel, extents, passes, description)
            )
    return workloads


def ragged(workload: Workload) -> Workload | None:
    """The twin of a workload of many rows, with a few more, which no grid divides evenly."""
    rows, *others = workload.shape
    if len(others) != 1 or rows < RAGGED_FROM:
        return None
    return workload._replace(shape=(rows + EXTRA_ROWS, *others), is_ragged=True)
