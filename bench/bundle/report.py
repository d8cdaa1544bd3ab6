"""The bundle's two reports: report.txt says how each job went, and gpu.md has the tables."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ..models.report import times as models_table
from ..suite.figures import Record, is_wrong
from ..suite.report import number, table, times_table, untimed
from .jobs import FAILED, NOT_RUN, PASSED, SKIPPED, Outcome

_NO_TESTS = 5  # pytest's exit status
_TOTALS = r"(?:Tested|ERROR SUMMARY|RACECHECK SUMMARY):.*|\d+ [a-z][\w ,]* in [\d.]+s"
_NOTABLE_TEST = r"^\[FAIL\] \S+|^\[SKIP\](?!.*is disabled).*|^\S+::.* (?:FAILED|ERROR)\b"
_MOST_NAMED = 10  # of one job's tests


def _judged(outcome: Outcome) -> Outcome:
    """Running no test is no success."""
    if "pytest" in outcome.job.command and outcome.code in (0, _NO_TESTS):
        return outcome._replace(status=PASSED if " PASSED" in outcome.log else SKIPPED)
    if outcome.status == PASSED and "| Passing: 0 " in outcome.log:
        return outcome._replace(status=FAILED)
    return outcome


def _is_sound(outcome: Outcome) -> bool:
    return outcome.status in (PASSED, SKIPPED)


def _lines(outcome: Outcome) -> list[str]:
    """Its verdict with its totals or last words, and then tests that failed or were skipped."""
    totals = re.findall(_TOTALS, outcome.log)
    if not totals and (passed := len(re.findall(r"\[PASS\]| PASSED", outcome.log))):
        totals = [f"{passed} tests had passed"]
    if not totals and not _is_sound(outcome) and outcome.status != NOT_RUN:
        totals = outcome.log.strip().splitlines()
    note = outcome.job.absent or (totals[-1][:200] if totals else "")
    line = f"{outcome.status:10} {outcome.job.label:26} {outcome.seconds:4.0f} s  {note}".rstrip()
    tests = list(dict.fromkeys(re.findall(_NOTABLE_TEST, outcome.log, re.MULTILINE)))
    more = [f"and {len(tests) - _MOST_NAMED} more"] * (len(tests) > _MOST_NAMED)
    return [line, *(f"    {test}" for test in tests[:_MOST_NAMED] + more)]


def _beside_eager(rows: Sequence[Record], unit: float) -> list[list[str]]:
    lines = []
    for row in rows:
        ours, theirs = row["seconds"]["normforge"], row["seconds"]["eager"]
        lead = "wrong" if is_wrong(row) else number(theirs / ours)
        errors = [f"{error:.1e}" for error in row.get("errors", {}).values()]
        lines.append([row["title"], number(ours, unit), number(theirs, unit), lead, *errors])
    return lines


class Report:
    """Both files are written again after each job, so a run that is killed leaves them."""

    def __init__(self, folder: Path, heading: str) -> None:
        self.folder, self.heading = folder, [heading]
        self.outcomes: list[Outcome] = []

    def add(self, outcome: Outcome) -> None:
        self.outcomes.append(_judged(outcome))
        verdicts = [line for each in self.outcomes for line in _lines(each)]
        (self.folder / "report.txt").write_text("\n".join([*self.heading, "", *verdicts, ""]))
        (self.folder / "gpu.md").write_text(self.markdown())
        print(_lines(self.outcomes[-1])[0], flush=True)

    def troubles(self) -> list[str]:
        return [line for each in self.outcomes if not _is_sound(each) for line in _lines(each)]

    def stages(self) -> list[str]:
        counts: dict[str, Counter[str]] = {}
        for outcome in self.outcomes:
            counts.setdefault(outcome.job.stage, Counter())[outcome.status] += 1
        lines = [
            [stage, ", ".join(f"{count} {status}" for status, count in statuses.items())]
            for stage, statuses in counts.items()
        ]
        return table(["Stage", "Jobs"], lines, 2)

    def _rows(self, stage: str) -> list[Record]:
        """Of the jobs that ended by themselves. Another may have left half a file."""
        jobs = [
            each.job for each in self.outcomes if each.job.stage == stage and each.code in (0, 1)
        ]
        files = [self.folder / f"{job.label}.json" for job in jobs]
        return [row for file in files if file.exists() for row in json.loads(file.read_text())]

    def _workloads(self) -> list[str]:
        """Each job printed the head of the table, and its own rows."""
        logs = [each.log for each in self.outcomes if each.job.stage == "workloads"]
        lines = [line for log in logs for line in re.findall(r"^\|.*\|$", log, re.MULTILINE)]
        return [*dict.fromkeys(lines), ""] if lines else []

    def markdown(self) -> str:
        suite, host, vae, models = map(self._rows, ("suite", "host", "vae", "models"))
        even, ragged = ([row for row in suite if row["ragged"] == r] for r in (False, True))
        calls = ["Call, bf16", "normforge", "eager", "Lead"]
        images = ["Image", "Patched", "Not patched", "Lead", "Error, patched", "Error, not patched"]
        sections = {
            "Checks": self.stages(),
            "From C, beside a device copy": self._workloads(),
            "From PyTorch, in microseconds": even and times_table(even),
            "With ragged row counts": ragged and times_table(ragged),
            "The host's cost for a call, in microseconds": host
            and table(calls, _beside_eager(host, 1e-6), 1),
            "A VAE decode in bf16, in milliseconds": vae
            and table(images, _beside_eager(vae, 1e-3), 1),
            "Whole models in f32, as speed-ups over eager": models and models_table(models),
        }
        text = [". ".join(self.heading) + ".", ""]
        for title, lines in sections.items():
            text += [f"## {title}", "", *map(str, lines)] if lines else []
        return "\n".join(text + untimed(suite))
