"""The parts of a linear layer's gradients that are not matrix products, for any host.

These raise UnavailableError where no kernel can be had, and have then changed nothing.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from . import _core
from ._call import COMPUTED, Call, Host, Launch, View, view_of
from ._definition import definition_of, key_of_steps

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


def _plan_column_sums(host: Host, given: Sequence[Any], raw: Sequence[Any], threads: int) -> Launch:
    """The gradient of `bias()`, for the arguments x, bias, grad_y and an accumulator or None.

    It reads neither x nor the bias. So the rows stand for x, and for the bias the place of its
    dtype in COMPUTED.
    """
    rows, into = view_of(raw[0]), view_of(raw[3])
    if rows is None or len(rows.shape) != 2:
        raise ValueError("'rows' must be a tensor with two dimensions")
    bias = View(COMPUTED[given[1]], rows.device, rows.shape[1:], (1,))
    if into:
        check_accumulator("into", into, bias.shape, rows.device)
    views = {"x": rows, "bias": bias, "grad_y": rows, "grad_bias": into}
    definition = definition_of(key_of_steps("bias()", "column_sums"))
    call = Call(definition, views, -1, True, backward=True)
    return call.plan(host, {} if into else {"grad_bias": bias}, call.places(0), threads)


@functools.cache
def _column_sums_of(host: Host) -> _core.Launcher:
    return _core.Launcher(host.native, functools.partial(_plan_column_sums, host))


def column_sums(host: Host, rows: Any, dtype: str) -> Any:
    """Of a [rows, C] tensor, summed in f32 and rounded once to `dtype`, one of COMPUTED."""
    return _column_sums_of(host).run(rows, COMPUTED.index(dtype), rows, None)[0]


def add_column_sums(host: Host, rows: Any, into: Any) -> None:
    """Writes to the memory of `into`, an f32 tensor of shape [C], unknown to its library."""
    _column_sums_of(host).run(rows, 0, rows, into)


def row_blocks(*matrices: Any) -> Iterator[list[Any]]:
    """The same few rows of each matrix at a time. There are no blocks without rows.

    x^T grad_y is the sum of its blocks' products, and needs no f32 copy of either as a whole.
    """
    width = sum(matrix.shape[1] for matrix in matrices)
    rows = max(_BLOCK_ROWS, _BLOCK_VALUES // max(width, 1))
    for start in range(0, matrices[0].shape[0], rows):
        yield [matrix[start : start + rows] for matrix in matrices]
