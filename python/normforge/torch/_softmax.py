"""softmax and log_softmax, with the signatures of torch.nn.functional."""

import functools
import math
import warnings
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .. import _core
from .._definition import definition_of
from .._parameters import integer
from ._apply import try_apply
from ._checks import are_whole, by_torch
from ._eager import plan_call
from ._functional import key_of
from ._host import SPEC_DTYPES, host, is_widened


def _kernel_layout(shape: Sequence[int], dim: int) -> bool | None:
    """The `channels_last` whose result is contiguous, as PyTorch's is, if either's is."""
    if dim == len(shape) - 1 or math.prod(shape[dim + 1 :]) == 1:
        return True
    return False if dim < 2 else None


def _plan(name: str, given: tuple[Any, ...], raw: Sequence[Any], threads: int) -> "_core.Outcome":
    """For (dim, input). None leaves it to Python."""
    dim, x = given
    if raw[1] is None or type(dim) is not int or not -x.ndim <= dim < x.ndim:
        return None
    channels_last = _kernel_layout(x.shape, dim % x.ndim)
    if channels_last is None:
        return None
    definition = definition_of(key_of(name, widened=is_widened(name, x)))
    return plan_call(definition, (dim, channels_last), given, raw, threads)


_try_softmax, _try_log_softmax = (
    _core.Launcher(host.native, functools.partial(_plan, name)).offer
    for name in ("softmax", "log_softmax")
)


def _by_kernel(name: str, x: Tensor, dim: int, widened: bool) -> Tensor | None:
    """None leaves the call to PyTorch."""
    shape = tuple(x.shape) or (1,)
    if not -len(shape) <= dim < len(shape):
        raise IndexError(f"'dim' must be from {-len(shape)} to {len(shape) - 1}, not {dim}")
    key, dim = key_of(name, widened=widened), dim % len(shape)
    channels_last = _kernel_layout(shape, dim)
    if x.ndim and channels_last is not None:
        return try_apply(key, [x], [], dim, channels_last)
    if not are_whole(x, range(x.ndim)):
        return None
    planes = x.reshape(math.prod(shape[:dim]), shape[dim], math.prod(shape[dim + 1 :]))
    y = try_apply(key, [planes], [], 1, bool(channels_last))
    return None if y is None else y.view(x.shape)


def _softmax(
    name: str, x: Any, dim: int | None, stacklevel: int, dtype: torch.dtype | None
) -> Tensor:
    is_tensor = isinstance(x, Tensor)
    if dim is None and is_tensor:
        message = f"Implicit dimension choice for {name} has been deprecated. Pass dim."
        warnings.warn(message, stacklevel=stacklevel)
        dim = 0 if x.ndim in (0, 1, 3) else 1
    # A kernel widens as it reads, where PyTorch would first make a copy.
    widens = is_tensor and dtype is torch.float32 and x.dtype in SPEC_DTYPES
    if is_tensor and dtype is not None and not widens:
        x = x.to(dtype)
    if not by_torch((x,)):
        widened = is_widened(name, x) if dtype is None else x.dtype is not dtype
        y = _by_kernel(name, x, integer("dim", dim), widened)
        if y is not None:
            return y
    return (F.softmax if name == "softmax" else F.log_softmax)(x, dim, dtype=dtype)


def softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None
) -> Tensor:
    """As `torch.nn.functional.softmax`."""
    if dtype is None and not is_dynamo_compiling() and (results := _try_softmax(dim, input)):
        return results[0]  # type: ignore[no-any-return]
    return _softmax("softmax", input, dim, _stacklevel, dtype)


def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None
) -> Tensor:
    """As `torch.nn.functional.log_softmax`."""
    if dtype is None and not is_dynamo_compiling() and (results := _try_log_softmax(dim, input)):
        return results[0]  # type: ignore[no-any-return]
    return _softmax("log_softmax", input, dim, _stacklevel, dtype)
