"""The jobs of each stage. Commands are relative to the top of the bundle."""

import importlib.util
import itertools
import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..models.cases import CASES
from ..suite.workloads import ROOT, Workload, ragged, read_workloads
from .jobs import Job

CHECKS = ("native", "sanitizer", "python", "capture")
TIMINGS = ("workloads", "host", "vae", "models", "suite")
WITHOUT_PYTORCH = ("native", "sanitizer", "workloads")

_ALLOCATORS = {
    "native": "backend:native",
    "expandable": "expandable_segments:True",
    "cudaMallocAsync": "backend:cudaMallocAsync",
}
_OPTIONAL_LIBRARIES = ("diffusers", "onnx", "onnxruntime", "paddle", "timm", "transformers")
_REHEARSED = (2, 7)  # the workloads of the timed stages, on the stand-in
_REHEARSED_MODEL = "qwen"


def _imports_of(file: Path) -> set[str]:
    """Those at its top, and those of the modules beside it that it imports."""
    names = set(re.findall(r"^(?:import|from) (\w+)", file.read_text(), re.MULTILINE))
    siblings = [file.with_stem(name) for name in names]
    return names.union(*[_imports_of(each) for each in siblings if each.exists()])


class Stages:
    """`patience` multiplies each limit. With `standin`, PyTorch's jobs run small, on the CPU."""

    def __init__(self, results: Path, cores: int, patience: float, standin: bool) -> None:
        self.results, self.cores, self.patience, self.standin = results, cores, patience, standin
        self.device = "cpu" if standin else "cuda"
        self.timed = [w for w in read_workloads() if not standin or w.number in _REHEARSED]

    def checks(self, chosen: Sequence[str]) -> list[Job]:
        """The longest come first. The other stages alternate, so that none gets all the time."""
        stages = {
            "suite": self._suite("warm", 120),
            "python": self._python(),
            "capture": self._capture(),
            "sanitizer": self._sanitizer(),
        }
        rounds = itertools.zip_longest(*(jobs for name, jobs in stages.items() if name in chosen))
        native = self._native() if "native" in chosen else ()
        return [*native, *filter(None, itertools.chain.from_iterable(rounds))]

    def timings(self, chosen: Sequence[str]) -> list[Job]:
        jobs = [
            *(self._workload(workload) for workload in self.timed),
            self._case("host", "calls", 30),
            self._case("vae", "decode", 45),
            *self._models(),
            *self._suite("suite", 30),
        ]
        return [job for job in jobs if job.stage in chosen]

    def _native(self) -> Iterator[Job]:
        """Criterion gives each test a process."""
        few = max(1, self.cores // 8)
        for name, cores, pattern in (
            ("kernels", max(2, self.cores // 2), "*/*_cuda"),
            ("property", few, "property/*cuda*"),
            ("cuda", few, "*"),
            ("select", few, "cuda/*"),
        ):
            options = "--verbose", "--color=never", f"--jobs={cores}", f"--filter={pattern}"
            yield Job("native", name, [f"bin/test_{name}", *options], float("inf"), cores)

    def _sanitizer(self) -> Iterator[Job]:
        """The stand-in makes such checks itself."""
        toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
        places = [os.environ["PATH"], str(toolkit / "bin"), str(toolkit / "compute-sanitizer")]
        program, limit = (
            shutil.which("compute-sanitizer", path=":".join(places)),
            60 * self.patience,
        )
        if not program and not self.standin:
            absent = "there is no compute-sanitizer on the PATH or in CUDA_HOME"
            yield Job("sanitizer", "all", [], limit, absent=absent)
            return
        for workload in read_workloads():
            for tool in ("standin",) if self.standin else ("memcheck", "racecheck"):
                under = [] if self.standin else [str(program), "--tool", tool, "--error-exitcode=1"]
                command = [*under, "bin/bench_gpu", "--check", str(workload.number)]
                yield Job("sanitizer", f"{tool}-{workload.number}", command, limit)

    def _pytest(self, stage: str, name: str, file: Path, selection: str) -> Job:
        command = [sys.executable, "-m", "pytest", "-v", "-p", "no:cacheprovider", "-k", selection]
        return Job(stage, name, [*command, str(file)], 180 * self.patience)

    def _python(self) -> Iterator[Job]:
        for file in sorted((ROOT / "tests/python").glob("test_*.py")):
            text = file.read_text()
            if file.stem == "test_capture" or not re.search(r"\bdevice\b|cuda", text):
                continue
            wanted = sorted(_imports_of(file).intersection(_OPTIONAL_LIBRARIES))
            missing = [name for name in wanted if not importlib.util.find_spec(name)]
            job = self._pytest("python", file.stem.removeprefix("test_"), file, "cuda")
            yield job._replace(absent=f"it needs {missing[0]}") if missing else job

    def _capture(self) -> Iterator[Job]:
        for name, setting in _ALLOCATORS.items():
            job = self._pytest("capture", name, ROOT / "tests/python/test_capture.py", self.device)
            yield job._replace(environment={"PYTORCH_CUDA_ALLOC_CONF": setting})

    def _workload(self, workload: Workload) -> Job:
        number = str(workload.number)
        return Job("workloads", number, ["bin/bench_gpu", "--wait", number], 20 * self.patience)

    def _case(self, stage: str, name: str, limit: float) -> Job:
        file = self.results / f"{stage}-{name}.json"
        command = [sys.executable, "-m", "bench.bundle.case", stage, name, self.device, str(file)]
        return Job(stage, name, command, limit * self.patience)

    def _models(self) -> Iterator[Job]:
        for name, model in CASES.items():
            if not self.standin or name == _REHEARSED_MODEL:
                is_there = importlib.util.find_spec(model.library)
                yield self._case("models", name, 30)._replace(
                    absent="" if is_there else f"it needs {model.library}"
                )

    def _suite(self, stage: str, limit: float) -> Iterator[Job]:
        """There is time only for the twins with a backward pass. `workloads` times them all."""
        names = [str(workload.number) for workload in self.timed]
        names += [f"{w.number}-ragged" for w in self.timed if w.passes == "FB" and ragged(w)]
        return (self._case(stage, name, limit) for name in names)
