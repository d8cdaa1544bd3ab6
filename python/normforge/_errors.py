"""The package's exceptions, and the way from the C library's statuses to them."""

import logging
import re

log = logging.getLogger("normforge")


class SpecError(ValueError):
    """A spec is wrong. `line` is where, counted from 1, if the fault has a place."""

    __module__ = "normforge"  # in tracebacks and pickles, as for each public class

    def __init__(self, message: str) -> None:
        super().__init__(message)
        place = re.match(r".*?:(\d+): ", message)
        self.line = int(place[1]) if place else None


class UnavailableError(RuntimeError):
    """This machine cannot build or run a kernel: it has no compiler, say, or too old a GPU."""

    __module__ = "normforge"


# By nf_status.
_EXCEPTIONS: dict[int, type[Exception]] = {
    1: ValueError,
    2: SpecError,
    4: UnavailableError,
    5: UnavailableError,
    6: MemoryError,
}


def from_status(status: int, message: bytes) -> Exception:
    return _EXCEPTIONS.get(status, RuntimeError)(message.decode(errors="replace"))


def warn(message: bytes) -> None:
    log_once(message.decode(errors="replace"))


_logged: set[str] = set()


def log_once(message: str) -> None:
    if message not in _logged:
        _logged.add(message)
        log.warning("%s", message)
