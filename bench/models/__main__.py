"""Races whole models in eager mode, under Inductor, patched, and under normforge's backend.

It writes models.json, models.md and models.svg. The exit status is 1 if a result was wrong.
"""

import argparse
import json
import multiprocessing
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from ..suite.figures import Record
from . import measure, report
from .cases import CASES


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("./dev bench models", description=__doc__)
    add = parser.add_argument
    add("--model", choices=CASES, nargs="+", default=list(CASES))
    add("--without", choices=("inductor", "patch"), nargs="+", default=[])
    add("--rounds", type=int, default=15)
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add("--warm", action="store_true", help="use the usual caches, and time no first call")
    add("--resident", action="store_true", help="keep freed memory, so that none pays page faults")
    add("--folder", type=Path, default=Path("build/bench-results"))
    return parser.parse_args()


def _in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def _row(model: str, options: argparse.Namespace) -> Record:
    names = [name for name in measure.CONTENDERS if name not in options.without]
    with tempfile.TemporaryDirectory() as cache:
        first = {
            name: _in_new_process(measure.first_call, model, options.device, name, cache)
            for name in names
            if name in measure.COMPILED and not options.warm
        }
        settings = options.device, options.rounds, names, options.resident
        row: Record = _in_new_process(
            measure.race, model, *settings, None if options.warm else cache
        )
    print(report.times([row])[2], flush=True)
    return row | {"first": first}


def main() -> int:
    options = parse()
    options.folder.mkdir(parents=True, exist_ok=True)
    rows = [_row(model, options) for model in options.model]
    faults = [
        f"{row['title']}, {name}: {fault}" for row in rows for name, fault in row["faults"].items()
    ]
    text = "\n".join([*report.times(rows), *report.costs(rows), *faults])
    print(f"\n{text}")
    (options.folder / "models.json").write_text(json.dumps(rows, indent=1))
    (options.folder / "models.md").write_text(text)
    report.plot(rows, options.folder / "models.svg")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
