"""The parts of a linear layer's gradients that are not matrix products, for any host.

These raise UnavailableError where no kernel can be had, and have then changed nothing.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from . import _core
from ._call import COMPUTED, View, check, view_of
from ._definition import definition_of, key_of_steps
from ._planning import Argument, Copies, Host, Planning

# Widened blocks hold about this many values together, but never so few rows that a product is
# limited by reading and writing its accumulator.
_BLOCK_VALUES = 1 << 20
_BLOCK_ROWS = 256


def check_accumulator(name: str, view: View, shape: Sequence[int], device: str) -> None:
    """That f32 sums of this shape can be added into the tensor where it lies."""
    if view.dtype != "float32":
        raise TypeError(f"'{name}' must be float32, not {view.dtype}")
    if view.shape != tuple(shape):
        raise ValueError(f"'{name}' must have shape {tuple(shape)}, not {view.shape}")
    if view.device != device:
        raise ValueError(f"'{name}' must be on {device}, not on {view.device}")
    step = 1
    for extent, stride in zip(reversed(view.shape), reversed(view.strides), strict=True):
        if extent > 1 and stride != step and 0 not in view.shape:
            raise ValueError(f"'{name}' must be contiguous, but has strides {view.strides}")
        step *= extent


def check_restored(name: str, saved: Sequence[Any], restored: Sequence[Any]) -> None:
    """That backward got the dtype, shape and device that forward saved, given in that order."""
    if saved != restored:
        raise RuntimeError(
            f"'{name}' was saved for backward as {saved}, and came back as {restored}: "
            "a hook on saved tensors must unpack what it packed"
        )


class _ColumnSums:
    """The gradient of `bias()`. The launcher takes the rows, an accumulator or None, and the
    result's place in COMPUTED."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self.launcher = _core.Launcher(host.native, self._plan)

    def _plan(
        self, given: tuple[Any, ...], raw: Sequence[Any], threads: int
    ) -> _core.Plan | Callable[..., Any]:
        rows, into = view_of(raw[0]), view_of(raw[1])
        if rows is None or len(rows.shape) != 2:
            raise ValueError("'rows' must be a tensor with two dimensions")
        sums = View(COMPUTED[given[2]], rows.device, rows.shape[1:], (1,))
        # The gradient reads neither x nor the bias, so any arguments may stand for them.
        arguments = {"x": Argument(0, rows), "bias": Argument(2, sums), "grad_y": Argument(0, rows)}
        if into:
            check_accumulator("into", into, sums.shape, rows.device)
            arguments["grad_bias"] = Argument(1, into)
        definition = definition_of(key_of_steps("bias()", "column_sums"))
        call = check(definition, [rows, sums], -1, True, backward=True)
        results = {} if into else {"grad_bias": sums}
        outcome = Planning(self.host, call, arguments, results).finish(True, threads)
        if isinstance(outcome, Copies):
            dense = outcome.views[0]
            return lambda tensor, *rest: self.launcher.run(self.host.copy(tensor, dense), *rest)
        return outcome


_column_sums_of = functools.cache(_ColumnSums)


def column_sums(host: Host, rows: Any, dtype: str) -> Any:
    """Of a [rows, C] tensor, summed in f32 and rounded once to `dtype`, one of COMPUTED."""
    return _column_sums_of(host).launcher.run(rows, None, COMPUTED.index(dtype))[0]


def add_column_sums(host: Host, rows: Any, into: Any) -> None:
    """Writes to the memory of `into`, an f32 tensor of shape [C], unknown to its library."""
    _column_sums_of(host).launcher.run(rows, into, 0)


def row_blocks(*matrices: Any) -> Iterator[list[Any]]:
    """The same few rows of each matrix at a time. There are no blocks without rows.

    x^T grad_y is the sum of its blocks' products, and needs no f32 copy of either as a whole.
    """
    width = sum(matrix.shape[1] for matrix in matrices)
    rows = max(_BLOCK_ROWS, _BLOCK_VALUES // max(width, 1))
    for start in range(0, matrices[0].shape[0], rows):
        yield [matrix[start : start + rows] for matrix in matrices]
