"""The suite's arithmetic: from a row's times to its lead, and from the rows to a summary."""

import bisect
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

Record = dict[str, Any]

TITLES = {
    "normforge": "normforge",
    "eager": "eager",
    "compile": "torch.compile",
    "onnxruntime": "ONNX Runtime",
    "normforge_c": "normforge in C",
    "onednn": "oneDNN",
    "copy": "copy",
    "arithmetic": "arithmetic",
}

# Each peer, and the call of ours that is like it.
RIVALS = {
    "eager": "normforge",
    "compile": "normforge",
    "onnxruntime": "normforge",
    "onednn": "normforge_c",
}

# The first workload of each set that has a mean of its own.
SETS = (1, 21)


class Lead(NamedTuple):
    ratio: float  # the peer's time over ours
    peer: str


class Summary(NamedTuple):
    numbers: list[int]
    mean_lead: float  # geometric
    least_lead: float
    behind: list[int]


def is_wrong(row: Record) -> bool:
    return any(name in row["faults"] for name in RIVALS.values())


def lead_of(row: Record) -> Lead | None:
    """The smallest like-for-like ratio. A row that we got wrong has none."""
    seconds = row["seconds"]
    pairs = [(peer, ours) for peer, ours in RIVALS.items() if peer in seconds and ours in seconds]
    leads = [Lead(seconds[peer] / seconds[ours], peer) for peer, ours in pairs]
    return None if is_wrong(row) else min(leads, default=None)


def share_of(row: Record) -> float | None:
    """Of the higher floor: from the C call, except on a GPU, where there is none."""
    seconds = row["seconds"]
    ours = seconds.get("normforge_c", seconds.get("normforge"))
    return (
        None if is_wrong(row) else float(max(seconds["copy"], seconds.get("arithmetic", 0)) / ours)
    )


def summary_of(rows: Sequence[Record]) -> Summary | None:
    """Over each workload's own pass, so forward alone does not count."""
    leads = {
        row["workload"]: lead.ratio
        for row in rows
        if not row["forward_alone"] and (lead := lead_of(row))
    }
    behind = [number for number, ratio in leads.items() if ratio < 1]
    if not leads:
        return None
    return Summary(
        list(leads), statistics.geometric_mean(leads.values()), min(leads.values()), behind
    )


def by_set(rows: Sequence[Record]) -> list[list[Record]]:
    """The sets that have any of the rows."""
    sets: dict[int, list[Record]] = {}
    for row in rows:
        sets.setdefault(bisect.bisect(SETS, row["workload"]), []).append(row)
    return list(sets.values())


def by_threads(rows: Sequence[Record]) -> dict[int, list[Record]]:
    """From the most threads to the fewest."""
    counts = sorted({row["threads"] for row in rows}, reverse=True)
    return {count: [row for row in rows if row["threads"] == count] for count in counts}


def threads_in_words(count: int) -> str:
    return f"{count} thread{'s' * (count != 1)}"
