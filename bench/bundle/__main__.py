"""Tests, sanitizes and times the CUDA back end, and writes report.txt, gpu.md and each job's log.

The host needs x86-64 Linux, an NVIDIA driver for CUDA 12 or later, NVRTC, a C compiler, and Python
3.10 or later: python3, or the program that PYTHON names. Most stages need NumPy and PyTorch.
The exit status is 1 if a job failed, timed out or found no time to run.
"""

import argparse
import os
import platform
import re
import signal
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from ..suite.workloads import ROOT
from .jobs import FAILED, PASSED, Job, Outcome, Runner
from .report import Report
from .stages import CHECKS, TIMINGS, WITHOUT_PYTORCH, Stages

USUAL_SECONDS, STANDIN_SECONDS = 570, 3600
CHECKS_SHARE = 0.47  # of the time, if timings follow
MOST_CORES = 16  # each job has a CUDA context

_PROBE = """import normforge.torch, pytest, sys, torch
print("PyTorch", torch.__version__, "on", sys.argv[1] or torch.cuda.get_device_name())"""


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("run.sh", description=__doc__)
    add, stages = parser.add_argument, [*CHECKS, *TIMINGS]
    add("folder", type=Path, nargs="?", default=Path("results"), help="default: ./results")
    add("--stage", choices=stages, action="append", help="run only this stage; repeatable")
    add("--seconds", type=int, help=f"the limit of the whole run; default: {USUAL_SECONDS}")
    add("--standin", action="store_true", help="rehearse on the stand-in driver and the CPU")
    options = parser.parse_args()
    options.stage = options.stage or stages
    if options.seconds is None:
        options.seconds = STANDIN_SECONDS if options.standin else USUAL_SECONDS
    if options.seconds < 1:
        parser.error("--seconds must be positive")
    return options


def set_environment(scratch: Path, standin: bool) -> None:
    """Unpacks the wheel, which needs no pip, and gives every job the same empty caches."""
    with zipfile.ZipFile(next(ROOT.glob("normforge-*.whl"))) as wheel:
        wheel.extractall(scratch / "site")
    (scratch / "site/normforge/bin/normforge").chmod(0o755)
    paths = [str(scratch / "site"), str(ROOT / "pytest"), os.environ.get("PYTHONPATH", "")]
    driver = os.environ.get("NORMFORGE_LIBCUDA", "libcuda.so.1")
    os.environ.pop("NORMFORGE_JIT", None)
    os.environ.update(
        # A driver that is named is the only candidate, so no test can fall back on the stand-in.
        NORMFORGE_LIBCUDA=str(ROOT / "standin/libcuda.so.1") if standin else driver,
        NORMFORGE_CACHE=str(scratch / "normforge"),
        TORCHINDUCTOR_CACHE_DIR=str(scratch / "inductor"),
        TORCHINDUCTOR_COMPILE_THREADS="1",
        TRITON_CACHE_DIR=str(scratch / "triton"),
        OMP_NUM_THREADS="1",
        HF_HUB_OFFLINE="1",
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
        PYTHONPATH=":".join(filter(None, paths)),
    )


def has_gpu(runner: Runner, report: Report, limit: float, deadline: float) -> bool:
    """Whether a kernel runs: with the NVRTC that normforge finds, or else with PyTorch's."""
    wheels = [file for path in sys.path for file in Path(path).glob("nvidia/*/lib/libnvrtc.so.1?")]
    tried: list[Outcome] = []
    for nvrtc in [None, *wheels[:1]]:
        if nvrtc:
            os.environ["NORMFORGE_NVRTC"] = str(nvrtc)
        job = Job("setup", "doctor", ["bin/normforge", "doctor"], limit)
        Runner(runner.folder, 1, tried.append).side_by_side([job], deadline)
        found = dict(reversed(re.findall(r"^ok +(\w+) +(.*)", tried[-1].log, re.MULTILINE)))
        if "cuda" in found:
            report.heading += [f"GPU {found['gpu']}", f"A driver {found['driver']}"]
            report.add(tried[-1]._replace(status=PASSED))
            return True
    report.add(tried[-1]._replace(status=FAILED))
    print(tried[-1].log)
    return False


def has_pytorch(runner: Runner, report: Report, job: Job, deadline: float) -> bool:
    runner.side_by_side([job], deadline)
    outcome = report.outcomes[-1]
    report.heading += [line for line in outcome.log.splitlines() if line.startswith("PyTorch ")]
    return outcome.status == PASSED


def run(options: argparse.Namespace, report: Report, scratch: Path) -> None:
    start, chosen = time.monotonic(), options.stage
    deadline, patience = start + options.seconds, max(1, options.seconds / USUAL_SECONDS)
    cores = min(len(os.sched_getaffinity(0)), MOST_CORES)
    runner = Runner(report.folder, cores, report.add)
    set_environment(scratch, options.standin)
    if not has_gpu(runner, report, 30 * patience, deadline):
        return
    probe = [sys.executable, "-c", _PROBE, "the CPU" if options.standin else ""]
    job = Job("setup", "pytorch", probe, 90 * patience)
    if {*chosen} - {*WITHOUT_PYTORCH} and not has_pytorch(runner, report, job, deadline):
        chosen = [stage for stage in chosen if stage in WITHOUT_PYTORCH]
    stages = Stages(report.folder, cores, patience, options.standin)
    timings = stages.timings(chosen)
    checks_end = start + CHECKS_SHARE * options.seconds if timings else deadline
    runner.side_by_side(stages.checks(chosen), checks_end)
    # torch.compile keeps its code, but not the choices that it timed on a busy GPU.
    for file in scratch.rglob("*.best_config"):
        file.unlink()
    runner.in_turns(timings, 75 * patience, deadline)


def main() -> int:
    options = parse()
    folder = options.folder.resolve()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        sys.exit(f"run.sh: {error}")
    for stage in TIMINGS:  # or a job that fails would show the rows of an earlier run
        for file in folder.glob(f"{stage}-*.json"):
            file.unlink()
    os.chdir(ROOT)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("run.sh: terminated"))
    commit, day = (ROOT / "commit").read_text().strip(), time.strftime("%F", time.gmtime())
    report = Report(folder, f"normforge {commit} on {platform.platform()}, {day}")
    if options.standin:
        report.heading.append("A rehearsal with no GPU, whose times mean nothing")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        run(options, report, Path(scratch))
        print("", report.markdown(), *report.troubles(), f"The reports are in {folder}", sep="\n")
        sys.stdout.flush()
    return int(bool(report.troubles()))


if __name__ == "__main__":
    sys.exit(main())
