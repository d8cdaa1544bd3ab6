"""Exact quantiles, from the elements that the selection kernel finds."""

import math
from collections.abc import Callable, Collection, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._parameters import integer
from ._checks import uncovered
from ._host import is_transformed, needs_operator
from ._selection import ROUNDINGS, Selected, as_rows, by_sorting, positions, select, select_portably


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


def _check(
    x: Tensor, q: Iterable[Any], dim: int | None, interpolation: str, offered: Collection[str]
) -> tuple[list[float], int | None]:
    """The fractions, and the dimension counted from the first."""
    if not isinstance(x, Tensor):
        raise TypeError(f"'input' must be a torch.Tensor, not {type(x).__name__}")
    is_single = isinstance(q, (str, bytes)) or getattr(q, "ndim", 1) == 0
    fractions = [] if is_single or not isinstance(q, Iterable) else [_fraction(each) for each in q]
    if not fractions:
        raise ValueError(f"'q' must be a sequence of one or more numbers from 0 to 1, not {q!r}")
    if not isinstance(interpolation, str) or interpolation not in offered:
        raise ValueError(f"'interpolation' must be one of {list(offered)}, not {interpolation!r}")
    return fractions, _checked_dim(x, dim)


def _elements(x: Tensor, q: list[float], interpolation: str, dim: int | None) -> Tensor:
    """The operator's values, with their gradient."""
    choose: Callable[..., Selected] = torch.ops.normforge.quantiles
    if not is_dynamo_compiling():
        if torch._C._is_tracing():  # whose graphs, ONNX's among them, are to run without Python
            return select_portably(x, q, interpolation, dim, False)[0]
        if reason := "torch.func's and dual tensors" if is_transformed() else uncovered([x]):
            return by_sorting(reason, as_rows(x, dim), q, interpolation)[0]
        if not needs_operator([x]):
            choose = select
    if not (x.requires_grad and torch.is_grad_enabled()):
        return choose(x.detach(), q, interpolation, dim, False)[0]
    rows = as_rows(x, dim)
    _, indices = choose(rows.detach(), q, interpolation, 1, True)
    return rows.gather(1, indices.transpose(0, 1)).transpose(0, 1).contiguous()


def _interpolate(lower: Tensor, higher: Tensor, q: list[float], length: int) -> Tensor:
    """By `lerp`, as in `torch.quantile`, so that infinities give what they do there."""
    wide = torch.promote_types(lower.dtype, torch.float32)
    unrounded = positions(q, length)
    weights = (unrounded - unrounded.floor()).to(lower.device, wide).view(-1, 1, 1)
    return torch.lerp(lower.to(wide), higher.to(wide), weights).to(lower.dtype)


def _shaped(found: Tensor, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    shape = [
        size if dim not in (None, axis) else 1
        for axis, size in enumerate(x.shape)
        if keepdim or dim not in (None, axis)
    ]
    return found.reshape(found.shape[0], *shape)


def order_statistic(x: Tensor, q: Any, dim: int | None, keepdim: bool, rounding: str) -> Tensor:
    """One quantile in the order of `torch.kthvalue`, where NaN is the largest value."""
    fractions, dim = _check(x, [q], dim, rounding, ROUNDINGS)
    return _shaped(_elements(x, fractions, rounding, dim), x, dim, keepdim).squeeze(0)


def quantiles(
    input: Tensor,
    q: Iterable[Any],
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "nearest",
) -> Tensor:
    """For each fraction in `q`, the value at rank `q * (n - 1)`, along a new first dimension.

    `interpolation` rounds that rank, as "nearest" (ties to even), "lower" or "higher", or is
    "linear" between the elements on each side. `dim=None` takes all the elements. Every quantile of
    a row that holds a NaN is NaN. Of equal elements, one gets the gradient.
    """
    fractions, dim = _check(input, q, dim, interpolation, (*ROUNDINGS, "linear"))
    count = len(fractions)
    # Each row's last element comes too, since it is NaN if any is.
    if interpolation == "linear":
        if not input.is_floating_point():
            raise TypeError(f"'input' must be floating-point to interpolate, not {input.dtype}")
        roundings = "lower " * count + "higher " * (count + 1)
        found = _elements(input, [*fractions, *fractions, 1.0], roundings, dim)
        length = input.numel() if dim is None else input.shape[dim]
        values = _interpolate(found[:count], found[count:-1], fractions, length)
    else:
        found = _elements(input, [*fractions, 1.0], interpolation, dim)
        values = found[:count]
    last = found[-1]
    return _shaped(torch.where(last == last, values, last), input, dim, keepdim)  # noqa: PLR0124
