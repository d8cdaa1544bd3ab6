"""The suite's plot. Its background is clear, and its colours suit a light page and a dark one."""

from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, NullLocator, PercentFormatter

from . import figures
from .figures import Record

INK, COLOURS = "#7d8590", ("#2f81f7", "#d9822b", "#3fa66b")
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "normforge",  # the same results give the same file
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    **dict.fromkeys(("text.color", "axes.edgecolor", "axes.labelcolor"), INK),
    **dict.fromkeys(("xtick.color", "ytick.color", "grid.color"), INK),
}


def plot(results: Record, path: Path) -> None:
    rows = [row for row in results["times"] if not row["forward_alone"]]
    labels = {r["workload"]: f"{r['description']} ({r['pass']}) {r['workload']:2}" for r in rows}
    groups = figures.by_threads(rows)
    with mpl.rc_context(STYLE):
        figure = Figure(figsize=(11.5, 1.2 + 0.3 * len(labels)), layout="constrained")
        leads, shares = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
        height = 0.8 / len(groups)
        for index, (threads, group) in enumerate(groups.items()):
            style = {"height": height * 0.9, "color": COLOURS[index % len(COLOURS)]}
            for row in group:
                place = list(labels).index(row["workload"]) - 0.4 + (index + 0.5) * height
                if lead := figures.lead_of(row):
                    bar = leads.barh(place, lead.ratio - 1, left=1, **style)
                    leads.bar_label(bar, [f"{lead.ratio:.1f}"], padding=2, fontsize=7)
                shares.barh(place, figures.share_of(row) or 0, **style)
            if results["setting"]["device"] == "cpu":
                shares.plot([], "s", color=style["color"], label=figures.threads_in_words(threads))
                figure.legends.clear()
                figure.legend(loc="outside upper right", ncols=len(groups), frameon=False)
        for later in figures.by_set(rows)[1:]:
            for axes in (leads, shares):
                axes.axhline(list(labels).index(later[0]["workload"]) - 0.5, color=INK, lw=0.5)
        _label(leads, shares, list(labels.values()))
        figure.savefig(path, transparent=True, metadata={"Date": None, "Creator": None})


def _label(leads: Any, shares: Any, labels: list[str]) -> None:
    leads.use_sticky_edges = False
    leads.set(xscale="log", xmargin=0.1, xlabel="Times the speed of the fastest peer")
    leads.xaxis.set_major_locator(FixedLocator([0.25, 0.5, 1, 2, 3, 5, 10, 20, 50]))
    leads.xaxis.set_minor_locator(NullLocator())
    leads.xaxis.set_major_formatter("{x:g}")
    leads.set_yticks(range(len(labels)), labels)
    leads.set_ylim(len(labels) - 0.5, -0.5)
    shares.set_xlabel("Share of the floor")
    shares.xaxis.set_major_formatter(PercentFormatter(1))
    for axes in (leads, shares):
        axes.axvline(1, color=INK, linewidth=1)
        axes.grid(axis="x", alpha=0.25)
        axes.set_axisbelow(True)
        axes.tick_params(axis="y", length=0)
