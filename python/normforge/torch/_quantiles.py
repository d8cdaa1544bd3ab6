"""Exact quantiles, by the selection kernel.

The kernel has no gradient of its own: where one is wanted it gives indices, and PyTorch gathers.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .. import _core
from .._call import integer
from .._errors import UnavailableError
from .._stats import count_fallback
from ._checks import uncovered
from ._host import host, is_transformed, needs_operator, resolved
from ._operators import library

_ROUNDINGS: dict[str, Callable[[float], int]] = {
    "nearest": round,
    "lower": math.floor,
    "higher": math.ceil,
}
_DTYPES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2}  # nf_dtype

_selector = functools.cache(_core.open_selector)

# Of shape [len(q), outer, inner]. Indices that are not wanted are empty.
Selected = tuple[Tensor, Tensor]


def _as_rows(x: Tensor, dim: int | None) -> Tensor:
    """[outer, length, inner], which is a view unless the strides forbid one."""
    if dim is None:
        return x.reshape(1, x.numel(), 1)
    outer, inner = math.prod(x.shape[:dim]), math.prod(x.shape[dim + 1 :])
    return x.reshape(outer, x.shape[dim], inner)


def _ranks(q: Sequence[float], interpolation: str, length: int) -> tuple[int, ...]:
    return tuple(_ROUNDINGS[interpolation](each * (length - 1)) for each in q)


def _allocate(x: Tensor, count: int, dim: int | None, indexed: bool) -> Selected:
    rows = (1, 1) if dim is None else (math.prod(x.shape[:dim]), math.prod(x.shape[dim + 1 :]))
    shape = (count, *rows)
    return x.new_empty(shape), x.new_empty(shape if indexed else (0,), dtype=torch.int64)


def _by_sorting(reason: str, rows: Tensor, ranks: Sequence[int]) -> Selected:
    count_fallback(f"quantiles of {reason}")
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


def _select(
    x: Tensor, q: Sequence[float], interpolation: str, dim: int | None, indexed: bool
) -> Selected:
    if dim is None and not indexed and not x.is_contiguous():
        x = x.permute(sorted(range(x.ndim), key=x.stride, reverse=True))  # may save a copy
    rows = _as_rows(x, dim)
    ranks = _ranks(q, interpolation, rows.shape[1])
    reason = uncovered([x]) if x.dtype in _DTYPES else f"{x.dtype} tensors"
    if not reason:
        try:
            return _launch(rows, ranks, indexed)
        except UnavailableError as error:
            reason = f"{x.dtype} tensors: {error}"
    values, indices = _by_sorting(reason, rows, ranks)
    return values, indices if indexed else indices.new_empty(0)


def _fake_select(x: Tensor, q: Sequence[float], _: str, dim: int | None, indexed: bool) -> Selected:
    return _allocate(x, len(q), dim, indexed)


library.define(
    "quantiles(Tensor x, float[] q, str interpolation, int? dim, bool indexed) -> (Tensor, Tensor)"
)
library.impl("quantiles", _select, "CompositeExplicitAutograd")
torch.library.register_fake("normforge::quantiles", _fake_select, lib=library)


def _fraction(q: Any) -> float:
    try:
        fraction = float(q)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        fraction = math.nan
    if not 0 <= fraction <= 1:
        raise ValueError(f"a quantile 'q' must be one number from 0 to 1, not {q!r}")
    return fraction


def _checked_dim(x: Tensor, dim: int | None) -> int | None:
    if dim is not None:
        dim, count = integer("dim", dim), max(x.ndim, 1)
        if not -count <= dim < count:
            raise IndexError(f"'dim' must be from {-count} to {count - 1}, not {dim}")
        dim = dim % count if x.ndim else None
    if (x.numel() if dim is None else x.shape[dim]) == 0:
        raise ValueError(f"no elements have no quantile: 'input' has the shape {list(x.shape)}")
    return dim


def _dispatch(x: Tensor, q: list[float], interpolation: str, dim: int | None) -> Tensor:
    select: Callable[..., Selected] = torch.ops.normforge.quantiles
    if not is_dynamo_compiling():
        if reason := "torch.func's and dual tensors" if is_transformed() else uncovered([x]):
            rows = _as_rows(x, dim)
            return _by_sorting(reason, rows, _ranks(q, interpolation, rows.shape[1]))[0]
        if not needs_operator([x]):
            select = _select
    if not (x.requires_grad and torch.is_grad_enabled()):
        return select(x.detach(), q, interpolation, dim, False)[0]
    rows = _as_rows(x, dim)
    _, indices = select(rows.detach(), q, interpolation, 1, True)
    return rows.gather(1, indices.transpose(0, 1)).transpose(0, 1).contiguous()


def quantiles(
    input: Tensor,
    q: Iterable[Any],
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "nearest",
) -> Tensor:
    """For each fraction in `q`, the element of rank `q * (n - 1)`, along a new first dimension.

    `interpolation` rounds that rank: "nearest" (ties to even), "lower" or "higher". `dim=None`
    takes all the elements. NaN sorts last, and each result's gradient reaches one element.
    """
    if not isinstance(input, Tensor):
        raise TypeError(f"'input' must be a torch.Tensor, not {type(input).__name__}")
    is_single = isinstance(q, (str, bytes)) or getattr(q, "ndim", 1) == 0
    fractions = [] if is_single or not isinstance(q, Iterable) else [_fraction(each) for each in q]
    if not fractions:
        raise ValueError(f"'q' must be a sequence of one or more numbers from 0 to 1, not {q!r}")
    if not isinstance(interpolation, str) or interpolation not in _ROUNDINGS:
        raise ValueError(
            f"'interpolation' must be 'nearest', 'lower' or 'higher', not {interpolation!r}"
        )
    dim = _checked_dim(input, dim)
    shape = [
        size if dim not in (None, axis) else 1
        for axis, size in enumerate(input.shape)
        if keepdim or dim not in (None, axis)
    ]
    return _dispatch(input, fractions, interpolation, dim).reshape(len(fractions), *shape)
