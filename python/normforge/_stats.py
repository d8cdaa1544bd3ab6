"""What this process has run, compiled and left to the framework."""

from . import _core
from ._errors import log_once

_fallbacks = 0


def stats() -> dict[str, int]:
    """Counts since the process began.

    `launches` are runs of a kernel, forward or backward. `compiles` leaves out kernels that came
    from the cache or a pack. `fallbacks` are calls that went to the framework's own operations.
    """
    launches, compiles = _core.counters()
    return {"launches": launches, "compiles": compiles, "fallbacks": _fallbacks}


def count_fallback(reason: str) -> None:
    global _fallbacks  # noqa: PLW0603
    _fallbacks += 1
    log_once(f"normforge uses the framework's own operations for {reason}")
