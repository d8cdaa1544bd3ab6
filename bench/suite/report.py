"""Makes the tables and the plot from the suite's JSON: `python -m bench.suite.report FILE`."""

import argparse
import importlib.util
import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from . import figures
from .figures import TITLES, Record

FORMAT = 1
PARTS = ("times", "memory", "start", "scale")


def read(path: Path) -> Record:
    try:
        results = json.loads(path.read_text())
    except (OSError, ValueError) as error:
        raise SystemExit(f"cannot read {path}: {error}") from None
    if not isinstance(results, dict) or results.get("format") != FORMAT:
        raise SystemExit(f"{path} does not hold the suite's results; ./dev bench writes them")
    return results


def number(value: float | None, unit: float = 1) -> str:
    """To three digits, or to the nearest whole."""
    if value is None:
        return ""
    value /= unit
    return f"{value:.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f}"


def table(head: Sequence[str], lines: Iterable[Sequence[object]], words: int) -> list[str]:
    """The first `words` columns go to the left."""
    rule = ["---" if index < words else "---:" for index in range(len(head))]
    return [*(f"| {' | '.join(map(str, line))} |" for line in (head, rule, *lines)), ""]


def verdict(row: Record) -> list[str]:
    """The lead, the peer that it is over, and the share of the floor."""
    lead, share = figures.lead_of(row), figures.share_of(row)
    if share is None:
        return ["wrong", "", ""]
    return [*((number(lead.ratio), TITLES[lead.peer]) if lead else ("", "")), f"{share:.0%}"]


def times_table(rows: Sequence[Record]) -> list[str]:
    names = [name for name in TITLES if any(name in row["seconds"] for row in rows)]
    head = ["#", "Workload", "Shape", "Pass", *map(TITLES.__getitem__, names)]
    lines = [
        [
            row["workload"],
            *(
                ("forward alone", "")
                if row["forward_alone"]
                else (row["description"], row["shape"])
            ),
            row["pass"],
            *(number(row["seconds"].get(name), 1e-6) for name in names),
            *verdict(row),
        ]
        for row in rows
    ]
    text = table([*head, "Lead", "Over", "Share of the floor"], lines, 4)
    for summary in filter(None, map(figures.summary_of, figures.by_set(rows))):
        numbers, behind = summary.numbers, ", ".join(map(str, summary.behind)) or "none"
        mean = (
            f"Geometric mean lead over {len(numbers)} of workloads {min(numbers)} to {max(numbers)}"
        )
        least = f"Least: {summary.least_lead:.2f}"
        text += [f"{mean}: {summary.mean_lead:.2f}. {least}. Behind: {behind}.", ""]
    return text


def untimed(rows: Sequence[Record]) -> list[str]:
    reasons: dict[str, dict[int, None]] = defaultdict(dict)
    for row in rows:
        for kind, verb in (("faults", "failed"), ("absent", "is absent")):
            for name, reason in row[kind].items():
                first_line = reason.partition("\n")[0]
                reasons[f"{TITLES[name]} {verb}: {first_line}"][row["workload"]] = None
    lines = [f"- {what} ({', '.join(map(str, reasons[what]))})." for what in sorted(reasons)]
    return ["## Not timed", "", *lines, ""] if lines else []


def _pairs(rows: Sequence[Record], kinds: Sequence[str], peer: str, unit: float) -> list[list[str]]:
    columns = [(kind, name) for kind in kinds for name in ("normforge", peer)]
    return [
        [row["workload"], row["pass"], *(number(row.get(k, {}).get(n), unit) for k, n in columns)]
        for row in rows
    ]


def markdown(results: Record) -> str:
    setting = results["setting"]
    text = [", ".join(f"{name} {value}" for name, value in setting.items()), ""]
    for threads, rows in figures.by_threads(results["times"]).items():
        where = figures.threads_in_words(threads) if setting["device"] == "cpu" else "the GPU"
        text += [f"## Microseconds on {where}", "", *times_table(rows)]
    text += untimed(results["times"])
    if rows := results["memory"]:
        head = ["#", "Pass", "Peak of a call", "eager's", "Kept for backward", "eager's"]
        text += [
            "## Memory, in MB",
            "",
            *table(head, _pairs(rows, ("peak", "kept"), "eager", 1e6), 2),
        ]
    if rows := results["start"]:
        head = ["#", "Pass", "Cold cache", "torch.compile's", "Warm cache", "torch.compile's"]
        lines = _pairs(rows, ("cold", "warm"), "compile", 1e-3)
        text += ["## The first call, in milliseconds", "", *table(head, lines, 2)]
    if rows := results["scale"]:
        lines = []
        for row in rows:
            usual, larger = row["seconds"]["usual"], row["seconds"]["larger"]
            times = number(usual, 1e-3), number(larger, 1e-3), number(larger / usual)
            lines.append([row["workload"], row["pass"], row["threads"], *times])
        head = ["#", "Pass", "Threads", "Usual rows", "Ten times the rows", "Ratio"]
        text += ["## Ten times the rows, in milliseconds", "", *table(head, lines, 2)]
    return "\n".join(text)


def write(results: Record, path: Path) -> None:
    """Prints the tables, and puts them and the plot beside the JSON at `path`."""
    text, written = markdown(results), [path.with_suffix(".md")]
    written[0].write_text(text)
    if results["times"] and importlib.util.find_spec("matplotlib"):
        from .plot import plot

        written.append(path.with_suffix(".svg"))
        plot(results, written[-1])
    print(f"{text}\nFrom {path}: {' and '.join(map(str, written))}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    file = parser.parse_args().file
    write(read(file), file)
