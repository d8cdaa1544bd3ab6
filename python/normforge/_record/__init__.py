"""normforge.record(): which kernels a program runs, as a spec and as a pack.

    kernels    sorts the plans that ran by kernel, and names those
    spec       writes them as a spec file

The pack is made of the very kernels that ran, so it does not depend on that text.
"""

import os
import threading
from collections.abc import Iterable, Sequence

from .. import _core
from .._call import Use
from .._errors import SpecError, log
from .._parameters import number
from .kernels import Used, is_on_gpu, kernels_of, one_of_each_bucket
from .spec import spec_of

_MAX_TUNE_SECONDS = 3600  # NF_MAX_TUNE_SECONDS

_open: list["Recording"] = []
_opening = threading.Lock()


def _checked_targets(targets: Iterable[str]) -> list[str]:
    is_list = isinstance(targets, Iterable) and not isinstance(targets, str | bytes)
    names = list(targets) if is_list else [targets]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"'targets' must be names such as 'cpu' and 'sm_90', not {targets!r}")
    if not names:
        raise ValueError("'targets' must name at least one target, or be None for this machine")
    return list(map(str, names))


def _checked_seconds(tune: float | None) -> float:
    seconds = 0 if tune is None else number("tune", tune)
    if tune is True or not 0 <= seconds <= _MAX_TUNE_SECONDS:
        raise ValueError(
            f"'tune' must be the seconds to spend on each problem, at most {_MAX_TUNE_SECONDS}, "
            f"not {tune}"
        )
    return seconds


def _tune(kernels: Sequence[Used], targets: Sequence[str], seconds: float) -> None:
    """Each problem on the device that it ran on, unless no target is of that kind."""
    kinds = {name.lower().startswith(("sm_", "cuda")) for name in targets}
    decided = [
        kernel.variant.native.tune(problem, seconds)
        for kernel in kernels
        if not kernel.is_twin
        for problem in one_of_each_bucket(kernel.problems)
        if is_on_gpu(problem) in kinds
    ]
    if not decided:
        log.warning("nothing is tuned, since no kernel ran on a device of the targets' kind")
    elif not all(decided):
        message = "%d of %d problems keep their default schedule, for want of time; raise 'tune'"
        log.warning(message, decided.count(False), len(decided))


class Recording:
    """The kernels that ran, on any thread, in the `with` blocks of this object."""

    __module__ = "normforge"

    def __init__(self) -> None:
        self._uses: dict[Use, None] = {}  # in order of first use

    def __enter__(self) -> "Recording":  # noqa: PYI034 (Python 3.10 has no Self)
        with _opening:
            _open.append(self)
            _core.set_recordings(tuple(each._uses for each in _open))
        return self

    def __exit__(self, *_: object) -> None:
        with _opening:
            _open.remove(self)
            _core.set_recordings(tuple(each._uses for each in _open))

    def __repr__(self) -> str:
        names = [kernel.name for kernel in kernels_of(list(self._uses)) if not kernel.is_twin]
        return f"<Recording of {', '.join(names) or 'no kernel'}>"

    def _kernels(self) -> list[Used]:
        if not self._uses:
            raise RuntimeError(
                "no kernel ran inside `with normforge.record():`. A model runs none unless it is "
                "patched or compiled with the backend, and nor does a call that falls back"
            )
        return kernels_of(list(self._uses))

    @property
    def spec(self) -> str:
        """The text of a spec file, with each kernel's dtypes, layout and shapes."""
        return spec_of(self._kernels())

    def export(
        self,
        path: str | os.PathLike[str],
        targets: Iterable[str] | None = None,
        tune: float | None = None,
    ) -> None:
        """Writes a pack for NORMFORGE_PACK. A failure leaves the file as it was.

        `targets` are as for `normforge pack export`, and by default this machine's devices that
        the kernels ran on. `tune` is the seconds to spend on each problem first.
        """
        file, seconds, kernels = os.fsencode(path), _checked_seconds(tune), self._kernels()
        if targets is None:
            targets = {"cuda" if is_on_gpu(use.problem) else "native" for use in list(self._uses)}
        names = _checked_targets(targets)
        encoded = tuple(map(os.fsencode, names))
        try:
            _core.export_pack(file, encoded, ())  # so that a mistake shows before the long part
        except SpecError as error:
            raise ValueError(str(error)) from None
        if seconds:
            _tune(kernels, names, seconds)
        contents = [(k.variant.native, k.name.encode(), k.is_twin, (*k.problems,)) for k in kernels]
        _core.export_pack(file, encoded, tuple(contents))


def record() -> Recording:
    """`with normforge.record() as used:` notes each kernel that runs, whichever way it is called.

    Then `used.spec` is a spec file of them, and `used.export(path)` writes a pack.
    """
    return Recording()
