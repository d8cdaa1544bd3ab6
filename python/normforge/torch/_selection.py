"""The operator `normforge::quantiles`: the elements at some ranks of each row, with NaN last.

Exported programs hold it, so its schema and that order are fixed. It has no gradient of its own:
where one is wanted it gives indices, for PyTorch to gather.

Each fraction of `q` has the rank `q * (n - 1)`. `interpolation` names how that is rounded: one
name for all the fractions, or one for each with spaces between.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._errors import UnavailableError
from .._stats import count_fallback
from ._checks import uncovered
from ._host import host, resolved
from ._operators import library

# For a number, and for a tensor.
ROUNDINGS: dict[str, tuple[Callable[[float], int], Callable[[Tensor], Tensor]]] = {
    "nearest": (round, torch.round),
    "lower": (math.floor, torch.floor),
    "higher": (math.ceil, torch.ceil),
}
_DTYPES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2}  # nf_dtype

_selector = functools.cache(_core.open_selector)

# Of shape [len(q), outer, inner]. Indices that are not wanted are empty.
Selected = tuple[Tensor, Tensor]


def as_rows(x: Tensor, dim: int | None) -> Tensor:
    """[outer, length, inner], which is a view unless the strides forbid one."""
    if dim is None:
        return x.reshape(1, x.numel(), 1)
    outer, inner = math.prod(x.shape[:dim]), math.prod(x.shape[dim + 1 :])
    return x.reshape(outer, x.shape[dim], inner)


def _roundings(interpolation: str, count: int) -> list[str]:
    names = interpolation.split()
    return names * count if len(names) == 1 else names


def _ranks(q: Sequence[float], interpolation: str, length: int) -> tuple[int, ...]:
    pairs = zip(q, _roundings(interpolation, len(q)), strict=True)
    return tuple([ROUNDINGS[name][0](each * (length - 1)) for each, name in pairs])


def positions(q: Sequence[float], length: int) -> Tensor:
    """The ranks before rounding, on the CPU. A graph that holds this serves every length."""
    return torch.tensor(q, dtype=torch.float64, device="cpu") * (length - 1)


def _allocate(x: Tensor, count: int, dim: int | None, indexed: bool) -> Selected:
    rows = (1, 1) if dim is None else (math.prod(x.shape[:dim]), math.prod(x.shape[dim + 1 :]))
    shape = (count, *rows)
    return x.new_empty(shape), x.new_empty(shape if indexed else (0,), dtype=torch.int64)


def by_sorting(reason: str, rows: Tensor, q: Sequence[float], interpolation: str) -> Selected:
    count_fallback(f"quantiles of {reason}")
    ranks = _ranks(q, interpolation, rows.shape[1])
    values, indices = rows.sort(dim=1, stable=True)
    return torch.stack([values[:, k] for k in ranks]), torch.stack([indices[:, k] for k in ranks])


def _launch(rows: Tensor, ranks: tuple[int, ...], indexed: bool) -> Selected:
    rows = resolved(rows)  # first, as a copy has strides of its own
    values, indices = _allocate(rows, len(ranks), 1, indexed)
    _core.select(
        _selector(),
        host.native,
        _DTYPES[rows.dtype],
        tuple(rows.shape),
        rows.stride(),
        torch.get_num_threads(),
        (int(rows.is_cuda), rows.device.index or 0),
        ranks,
        (rows, values, indices if indexed else None),
        functools.partial(rows.new_empty, dtype=torch.uint8),
    )
    return values, indices


def select(
    x: Tensor, q: Sequence[float], interpolation: str, dim: int | None, indexed: bool
) -> Selected:
    if dim is None and not indexed and not x.is_contiguous():
        x = x.permute(sorted(range(x.ndim), key=x.stride, reverse=True))  # may save a copy
    rows = as_rows(x, dim)
    reason = uncovered([x]) if x.dtype in _DTYPES else f"{x.dtype} tensors"
    if not reason:
        try:
            return _launch(rows, _ranks(q, interpolation, rows.shape[1]), indexed)
        except UnavailableError as error:
            reason = f"{x.dtype} tensors: {error}"
    values, indices = by_sorting(reason, rows, q, interpolation)
    return values, indices if indexed else indices.new_empty(0)


def select_portably(
    x: Tensor, q: Sequence[float], interpolation: str, dim: int | None, indexed: bool
) -> Selected:
    """`select` in operations that ONNX has, for any extents.

    ONNX does not say where NaN sorts, so each is sorted as infinity and restored by counting.
    """
    rows = as_rows(x, dim)
    length, unrounded = rows.shape[1], positions(q, rows.shape[1])
    names = _roundings(interpolation, len(q))
    ranks = torch.cat([ROUNDINGS[name][1](unrounded[i : i + 1]) for i, name in enumerate(names)])
    ranks = ranks.to(x.device, torch.int64)
    keys = rows.float() if x.dtype in _DTYPES else rows  # ONNX runtimes sort few narrow types
    is_nan = keys != keys  # noqa: PLR0124 (unlike IsNaN, it takes integers)
    floats = x.is_floating_point()
    ordered = (keys.masked_fill(is_nan, math.inf) if floats else keys).sort(dim=1).values
    found = ordered.index_select(1, ranks).transpose(0, 1)
    found_nan = ranks.view(-1, 1, 1) >= length - is_nan.long().sum(1)
    values = (found.masked_fill(found_nan, math.nan) if floats else found).to(x.dtype).contiguous()
    if not indexed:
        return values, ranks.new_zeros(0)
    holds = torch.where(found_nan[:, :, None], is_nan.int(), (keys == found[:, :, None]).int())
    return values, holds.argmax(2)


def _fake_select(x: Tensor, q: Sequence[float], _: str, dim: int | None, indexed: bool) -> Selected:
    return _allocate(x, len(q), dim, indexed)


library.define(
    "quantiles(Tensor x, float[] q, str interpolation, int? dim, bool indexed) -> (Tensor, Tensor)"
)
library.impl("quantiles", select, "CompositeExplicitAutograd")
torch.library.register_fake("normforge::quantiles", _fake_select, lib=library)


# Only tracers consult this, so it costs a call nothing. A registered decomposition would also
# replace the fake function, and makes Inductor refuse the operator where $CI is set.
@torch.ops.normforge.quantiles.default.py_impl(torch._C.DispatchKey.Autograd)
def _trace(*arguments: Any) -> Selected:
    if torch.onnx.is_in_onnx_export():
        return select_portably(*arguments)
    with torch._C._AutoDispatchBelowAutograd():
        selected: Selected = torch.ops.normforge.quantiles.default(*arguments)
    return selected
