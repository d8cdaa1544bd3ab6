"""The benchmark's tables and its plot."""

import statistics
from collections.abc import Sequence
from pathlib import Path

from ..suite.figures import Record
from ..suite.report import number, table

TITLES = {"inductor": "Inductor", "patch": "`patch`", "backend": "Backend"}


def _ratios(row: Record, name: str, other: str) -> list[float]:
    return [
        theirs / own for own, theirs in zip(row["times"][name], row["times"][other], strict=True)
    ]


def speed_up(row: Record, name: str, other: str = "eager") -> float:
    """The median over the rounds."""
    return statistics.median(_ratios(row, name, other))


def _names(rows: Sequence[Record]) -> list[str]:
    return [name for name in TITLES if name in rows[0]["times"]]


def times(rows: Sequence[Record]) -> list[str]:
    names = _names(rows)
    pairs = [(name, "eager") for name in names] + [("backend", "inductor")] * ("inductor" in names)
    columns = [[speed_up(row, *pair) for row in rows] for pair in pairs]
    columns.insert(len(names), [row["ceiling"] for row in rows])
    head = ["Model", "Eager, ms", *map(TITLES.__getitem__, names), "Ceiling"]
    head += ["Backend over Inductor"] * ("inductor" in names)
    lines = []
    for row, figures in zip(rows, zip(*columns, strict=True), strict=True):
        cells = [
            "wrong" if name in row["faults"] else number(each)
            for name, each in zip(names, figures, strict=False)
        ]
        eager = number(statistics.median(row["times"]["eager"]), 1e-3)
        lines.append([row["title"], eager, *cells, *map(number, figures[len(names) :])])
    means = [f"**{number(statistics.geometric_mean(column))}**" for column in columns]
    return table(head, [*lines, ["Geometric mean", "", *means]], 1)


def costs(rows: Sequence[Record]) -> list[str]:
    head = ["Model", "First call, s: backend", "Inductor", "Peak, MB: backend", "Eager", "Inductor"]
    lines = [
        [
            row["title"],
            *(number(row.get("first", {}).get(name)) for name in ("backend", "inductor")),
            *(number(row["peak"].get(name), 1e6) for name in ("backend", "eager", "inductor")),
        ]
        for row in rows
    ]
    if all("inductor" in row.get("first", ()) for row in rows):
        means = [
            statistics.geometric_mean(row["first"][name] for row in rows)
            for name in ("backend", "inductor")
        ]
        lines.append(["Geometric mean", *(f"**{number(mean)}**" for mean in means), "", "", ""])
    return table(head, lines, 1)


def plot(rows: Sequence[Record], path: Path) -> None:
    import matplotlib as mpl
    from matplotlib.figure import Figure

    from ..suite.plot import COLOURS, INK, STYLE

    names = _names(rows)
    height = 0.8 / len(names)
    with mpl.rc_context(STYLE):
        figure = Figure(figsize=(9, 1.2 + 0.5 * len(rows)), layout="constrained")
        axes = figure.subplots()
        for index, name in enumerate(reversed(names)):
            places = [place - 0.4 + (index + 0.5) * height for place in range(len(rows))]
            gains = [speed_up(row, name) for row in rows]
            style = {"color": COLOURS[index], "label": TITLES[name].strip("`")}
            bars = axes.barh(places, [gain - 1 for gain in gains], 0.9 * height, 1, **style)
            axes.bar_label(bars, [f"{gain:.2f}" for gain in gains], padding=2, fontsize=7)
        ceilings = [row["ceiling"] for row in rows]
        axes.plot(ceilings, range(len(rows)), "|", color=INK, ms=26, mew=2, label="Ceiling")
        axes.axvline(1, color=INK, linewidth=1)
        axes.use_sticky_edges = False
        axes.set(
            xlabel="Times the speed of eager PyTorch", ylim=(len(rows) - 0.5, -0.5), xmargin=0.06
        )
        axes.set_yticks(range(len(rows)), [row["title"] for row in rows])
        axes.tick_params(axis="y", length=0)
        figure.legend(loc="outside upper right", ncols=4, frameon=False, markerscale=0.4)
        figure.savefig(path, transparent=True, metadata={"Date": None, "Creator": None})
