"""Runs jobs before a deadline, each in its own process, so that a fault or a hang costs one job."""

import contextlib
import math
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

PASSED, FAILED, TIMED_OUT, NOT_RUN, SKIPPED = "passed", "FAILED", "TIMED OUT", "NOT RUN", "skipped"
READY = "ready"  # the line that a job prints before it waits for its turn
_POLL_SECONDS, _DYING_SECONDS = 0.02, 2


class Job(NamedTuple):
    stage: str
    name: str
    command: Sequence[str]
    limit: float  # seconds; for a job that takes a turn, those of the turn
    cores: int = 1
    environment: Mapping[str, str] = {}
    absent: str = ""  # why it cannot run on this host

    @property
    def label(self) -> str:
        return f"{self.stage}-{self.name}"


class Outcome(NamedTuple):
    job: Job
    status: str
    seconds: float = 0
    log: str = ""
    code: int | None = None  # the exit status


class _Process:
    def __init__(self, job: Job, folder: Path) -> None:
        self.job, self.path, self.start = job, folder / f"{job.label}.log", time.monotonic()
        with self.path.open("w") as log:
            self.child = subprocess.Popen(
                ["/usr/bin/env", *job.command],  # which logs a program that is missing
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=subprocess.STDOUT,
                env={**os.environ, **job.environment},
                start_new_session=True,
            )

    def log(self) -> str:
        return self.path.read_text(errors="replace")

    def has_ended(self) -> bool:
        return self.child.poll() is not None

    def is_over(self) -> bool:
        return self.has_ended() or time.monotonic() > self.start + self.job.limit

    def is_waiting(self) -> bool:
        return not self.has_ended() and READY in self.log().splitlines()

    def release(self) -> None:
        """Ends its input, and starts its clock again."""
        assert self.child.stdin
        self.child.stdin.close()
        self.start = time.monotonic()

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.child.pid, signal.SIGKILL)


class Runner:
    """Writes each job's log into `folder`, and gives `report` each outcome as it comes."""

    def __init__(self, folder: Path, cores: int, report: Callable[[Outcome], None]) -> None:
        self.folder, self.report = folder, report
        self._room = cores + cores // 2  # a job often waits for the GPU or the disk
        self._live: list[_Process] = []

    def _start(self, job: Job, deadline: float) -> None:
        if job.absent or time.monotonic() >= deadline:
            self.report(Outcome(job, SKIPPED if job.absent else NOT_RUN))
        else:
            self._live.append(_Process(job, self.folder))

    def _finish(self, processes: Sequence[_Process], unfinished: str = TIMED_OUT) -> None:
        """A process that is stuck in the driver may outlive its kill, and is left behind."""
        codes, now = [process.child.poll() for process in processes], time.monotonic()
        for process in processes:
            process.kill()
        _wait_until(lambda: all(each.has_ended() for each in processes), now + _DYING_SECONDS)
        for process, code in zip(processes, codes, strict=True):
            status = unfinished if code is None else FAILED if code else PASSED
            outcome = Outcome(process.job, status, now - process.start, process.log(), code)
            process.release()
            self._live.remove(process)
            self.report(outcome)

    @contextlib.contextmanager
    def _leaving_no_process(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._finish(list(self._live))

    def side_by_side(self, jobs: Sequence[Job], deadline: float) -> None:
        """Starts them in order, as there is room."""
        waiting = list(jobs)
        with self._leaving_no_process():
            while (waiting or self._live) and time.monotonic() < deadline:
                used = sum(process.job.cores for process in self._live)
                if waiting and (not used or used + waiting[0].cores <= self._room):
                    self._start(waiting.pop(0), deadline)
                else:
                    time.sleep(_POLL_SECONDS)
                    self._finish([process for process in self._live if process.is_over()])
        for job in waiting:
            self.report(Outcome(job, NOT_RUN))

    def in_turns(self, jobs: Sequence[Job], preparation: float, deadline: float) -> None:
        """For timing. A batch prepares side by side, and then each has the machine to itself.

        A job prints READY when it is prepared, and goes on when its input ends.
        """
        batches = math.ceil(len(jobs) / self._room)
        for batch in range(batches):
            with self._leaving_no_process():
                for job in jobs[len(jobs) * batch // batches : len(jobs) * (batch + 1) // batches]:
                    self._start(job, deadline)
                _wait_until(
                    lambda: all(each.has_ended() or each.is_waiting() for each in self._live),
                    min(time.monotonic() + preparation, deadline),
                )
                self._finish([process for process in self._live if not process.is_waiting()])
                while self._live and time.monotonic() < deadline:
                    self._live[0].release()
                    _wait_until(self._live[0].is_over, deadline)
                    self._finish(self._live[:1])
                self._finish(list(self._live), NOT_RUN)


def _wait_until(condition: Callable[[], bool], deadline: float) -> None:
    while not condition() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
