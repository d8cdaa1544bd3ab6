"""layer_norm, rms_norm and group_norm, with the signatures of torch.nn.functional."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .. import _core
from .._definition import definition_of, key_of_steps
from .._parameters import number
from . import _plain
from ._apply import try_apply
from ._checks import are_whole, by_torch, checked_groups, checked_shape, is_distributed
from ._eager import plan_call
from ._host import host, is_widened
from ._layout import group_norm_result, keeps_channels_last, rms_norm_result
from ._regroup import must_regroup, regrouped

_FLOAT32_EPS = 2.0**-23


def _eps_follows_input() -> bool:
    """Whether rms_norm's eps=None is the epsilon of a 16-bit input's dtype, and not of float32."""
    small = torch.full((1,), 2.0**-7, dtype=torch.bfloat16, device="cpu")
    return F.rms_norm(small, (1,)).item() < 0.5


_EPS_FOLLOWS_INPUT = _eps_follows_input()


def key_of(name: str, options: str = "", widened: bool = False) -> str:
    """Of the kernel that is one step."""
    settings = 'backward = true, out_dtype = "f32"' if widened else "backward = true"
    return key_of_steps(f"{settings}, {name} {{{options}}}", name)


# ---- From C: plain tensors that need no reshaping


def _plan(name: str, given: tuple[Any, ...], raw: Sequence[Any], threads: int) -> "_core.Outcome":
    """For (normalized_shape or num_groups, input, parameters..., eps). None leaves it to Python."""
    size, x, grouped = given[0], raw[1], name == "group_norm"
    if x is None or len(x[1]) < 1 + grouped:
        return None
    channels = x[1][1:2] if grouped else x[1][-1:]
    if grouped:
        fits = type(size) is int and size > 0 and not channels[0] % size
    else:
        fits = size in (channels, list(channels))
    if not fits or any(view is not None and view[1] != channels for view in raw[2:-1]):
        return None
    if name == "rms_norm" and keeps_channels_last(given[1]):
        return None
    key = key_of(name, f"groups = {size}" if grouped else "", is_widened(name, given[1]))
    return plan_call(definition_of(key), (1, None) if grouped else (-1, True), given, raw, threads)


_try_layer_norm, _try_rms_norm, _try_group_norm = (
    _core.Launcher(host.native, functools.partial(_plan, name)).offer
    for name in ("layer_norm", "rms_norm", "group_norm")
)


# ---- Every other call


def over_last(
    key: str, rank: int, x: Tensor, parameters: Sequence[Tensor | None], eps: Any
) -> Tensor | None:
    """`try_apply`, where the channels are the last `rank` dimensions. The result is contiguous."""
    tensors = [x, *parameters]
    if rank > 1:
        if not all([are_whole(tensor, range(-rank, 0)) for tensor in tensors]):
            return None
        tensors = [None if tensor is None else tensor.flatten(-rank) for tensor in tensors]
    y = try_apply(key, tensors, [number("eps", eps)], -1, True)
    return y.view(x.shape) if y is not None and rank > 1 else y


def _row_norm(
    name: str, x: Tensor, size: Any, parameters: Sequence[Tensor | None], eps: Any
) -> Tensor | None:
    """None leaves the call to PyTorch."""
    if by_torch((x, *parameters)):
        return None
    rank = len(checked_shape(x, size, parameters))
    return over_last(key_of(name, widened=is_widened(name, x)), rank, x, parameters, eps)


def default_eps_of(dtype: torch.dtype) -> float:
    """What rms_norm's eps=None means, once autocast has done its work."""
    return torch.finfo(dtype).eps if dtype is torch.float64 or _EPS_FOLLOWS_INPUT else _FLOAT32_EPS


def default_eps(x: Tensor) -> float:
    is_cast = x.dtype is not torch.float64 and is_widened("rms_norm", x)
    return default_eps_of(torch.float32 if is_cast else x.dtype)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """As `torch.nn.functional.layer_norm`. The parameters need not have the input's dtype."""
    if not is_dynamo_compiling():
        results = _try_layer_norm(normalized_shape, input, weight, bias, eps)
        if results is not None:
            return results[0]  # type: ignore[no-any-return]
    y = _row_norm("layer_norm", input, normalized_shape, (weight, bias), eps)
    return _plain.layer_norm(input, normalized_shape, weight, bias, eps) if y is None else y


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """As `torch.nn.functional.rms_norm`, in the meaning of `eps=None` and the layout too."""
    if not is_dynamo_compiling() and (eps is not None or not _EPS_FOLLOWS_INPUT):
        results = _try_rms_norm(
            normalized_shape, input, weight, _FLOAT32_EPS if eps is None else eps
        )
        if results is not None:
            return results[0]  # type: ignore[no-any-return]
    if eps is None and isinstance(input, Tensor) and input.is_floating_point():
        eps = default_eps(input)
    y = _row_norm("rms_norm", input, normalized_shape, (weight,), eps)
    if y is None:
        return _plain.rms_norm(input, normalized_shape, weight, eps)
    return rms_norm_result(input, y)


def _group_norm(
    x: Tensor, num_groups: Any, weight: Tensor | None, bias: Tensor | None, eps: Any
) -> Tensor | None:
    """None leaves the call to PyTorch."""
    if by_torch((x, weight, bias)):
        return None
    groups, widened = checked_groups(x, num_groups, (weight, bias)), is_widened("group_norm", x)
    key = key_of("group_norm", f"groups = {groups}", widened)
    if not widened and not is_distributed([x, weight, bias]) and must_regroup(key, x, weight, bias):
        return regrouped(x, groups, weight, bias, number("eps", eps))
    return try_apply(key, [x, weight, bias], [number("eps", eps)], 1)


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """As `torch.nn.functional.group_norm`. A channels_last input gives a channels_last result."""
    if not is_dynamo_compiling():
        results = _try_group_norm(num_groups, input, weight, bias, eps)
        if results is not None:
            return results[0]  # type: ignore[no-any-return]
    y = _group_norm(input, num_groups, weight, bias, eps)
    if y is None:
        return group_norm_result(input, _plain.group_norm(input, num_groups, weight, bias, eps))
    return y
