"""layer_norm, rms_norm and group_norm, with the signatures of torch.nn.functional."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .. import _core
from .._call import integer, number, view_of
from .._definition import definition_of, key_of_steps
from .._engine import Argument, plan_forward
from .._errors import UnavailableError
from .._stats import count_fallback
from ._apply import apply, uncovered
from ._host import host
from ._kernel import check_tensor
from ._regroup import must_regroup, regrouped

_FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)

# The norms that autocast runs in float32, which depends on the device and on PyTorch's release.
_WIDENED = frozenset(
    (name, device)
    for name in ("layer_norm", "rms_norm", "group_norm")
    for device in ("cpu", "cuda")
    if torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", f"Autocast{device.upper()}")
)

# Before PyTorch 2.8, eps=None was the epsilon of the input's dtype, and not of float32.
_EPS_FOLLOWS_INPUT = torch.__version__ < "2.8"


def _key(name: str, options: str = "", widened: bool = False) -> str:
    settings = 'backward = true, out_dtype = "f32"' if widened else "backward = true"
    return key_of_steps(f"{settings}, {name} {{{options}}}", name)


# ---- Straight to C: no gradient, no tracer, and tensors that need no reshaping


def _plan(name: str, given: tuple[Any, ...], raw: Sequence[Any], threads: int) -> _core.Plan | None:
    """For (normalized_shape or num_groups, eps, input, parameters...). None leaves it to Python."""
    size, views = given[0], [view_of(each) for each in raw]
    x, grouped = views[2], name == "group_norm"
    if x is None or len(x.shape) < 1 + grouped or not isinstance(given[1], float):
        return None
    channels = x.shape[1:2] if grouped else x.shape[-1:]
    if not (isinstance(size, int) and size > 0 if grouped else size == channels):
        return None
    if any(
        t is not None and (v is None or v.shape != channels)
        for t, v in zip(given[3:], views[3:], strict=True)
    ):
        return None
    names = ("eps", "x", "gamma", "beta")[: len(given) - 1]
    arguments = {slot: Argument(i, views[i]) for i, slot in enumerate(names, 1)}
    try:
        definition = definition_of(_key(name, f"groups = {size}" if grouped else ""))
        plan = plan_forward(
            host, definition, arguments, (1, None) if grouped else (-1, True), False, threads
        )
    except (TypeError, ValueError, UnavailableError):
        return None
    return plan if isinstance(plan, _core.Plan) else None


_attempt_layer_norm, _attempt_rms_norm, _attempt_group_norm = (
    _core.Launcher(host.native, functools.partial(_plan, name)).attempt
    for name in ("layer_norm", "rms_norm", "group_norm")
)


# ---- Every other call


def _check_floats(tensors: Sequence[Tensor | None]) -> None:
    for name, tensor in zip(("input", "weight", "bias"), tensors, strict=False):
        check_tensor(name, tensor, optional=name != "input")
        if (
            tensor is not None
            and tensor.dtype not in _FLOATS
            and not (name == "input" and tensor.is_complex())
        ):
            raise TypeError(
                f"'{name}' must be float32, bfloat16, float16 or float64, not {tensor.dtype}"
            )


def _check_parameters(
    x: Tensor, parameters: Sequence[Tensor | None], shape: tuple[int, ...]
) -> None:
    for name, tensor in zip(("weight", "bias"), parameters, strict=False):
        if tensor is not None and tuple(tensor.shape) != shape:
            raise ValueError(f"'{name}' must have shape {shape}, not {tuple(tensor.shape)}")
        if tensor is not None and tensor.device != x.device:
            raise ValueError(
                f"'{name}' must be on {x.device}, as the input is, not on {tensor.device}"
            )


def _by_torch(tensors: Sequence[Any]) -> bool:
    """Whether to call PyTorch's own function. What stands in for a tensor, as in torch.fx, does too."""
    if any(not isinstance(t, Tensor) and hasattr(t, "__torch_function__") for t in tensors):
        reason: str | None = "torch.fx and other stand-ins for tensors"
    elif isinstance(tensors[0], Tensor) and tensors[0].is_complex():
        reason = "complex tensors"
    else:
        _check_floats(tensors)
        reason = uncovered(tensors)
    if reason and not is_dynamo_compiling():
        count_fallback(reason)
    return reason is not None


def _is_widened(name: str, x: Tensor) -> bool:
    if x.dtype is torch.float32:
        return False
    return (name, x.device.type) in _WIDENED and torch.is_autocast_enabled(x.device.type)


def _row_norm(
    name: str, x: Tensor, size: Any, parameters: Sequence[Tensor | None], eps: Any
) -> Tensor:
    if not isinstance(size, list | tuple):
        raise TypeError(f"'normalized_shape' must be a tuple of ints, not {type(size).__name__}")
    shape = tuple(size)
    if not shape or tuple(x.shape[-len(shape) :]) != shape:
        raise ValueError(
            f"'normalized_shape' must be the last dimensions of the input's shape {tuple(x.shape)}, not {shape}"
        )
    _check_parameters(x, parameters, shape)
    tensors = [x, *parameters]
    if len(shape) > 1:
        tensors = [None if tensor is None else tensor.flatten(-len(shape)) for tensor in tensors]
    (y,) = apply(_key(name, widened=_is_widened(name, x)), tensors, [number("eps", eps)], -1, True)
    return y.view(x.shape) if len(shape) > 1 else y


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """As `torch.nn.functional.layer_norm`. The parameters may have any float dtype."""
    if not is_dynamo_compiling():
        results = _attempt_layer_norm(normalized_shape, eps, input, weight, bias)
        if results is not None:
            return results[0]  # type: ignore[no-any-return]
    if _by_torch((input, weight, bias)):
        return F.layer_norm(input, normalized_shape, weight, bias, eps)
    return _row_norm("layer_norm", input, normalized_shape, (weight, bias), eps)


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """As `torch.nn.functional.rms_norm`, in the meaning of `eps=None` too."""
    if not is_dynamo_compiling() and (eps is not None or not _EPS_FOLLOWS_INPUT):
        results = _attempt_rms_norm(
            normalized_shape, 2.0**-23 if eps is None else eps, input, weight
        )
        if results is not None:
            return results[0]  # type: ignore[no-any-return]
    if _by_torch((input, weight)):
        return F.rms_norm(input, normalized_shape, weight, eps)  # type: ignore[arg-type]
    if eps is None:
        eps = torch.finfo(input.dtype if _EPS_FOLLOWS_INPUT else torch.float32).eps
    return _row_norm("rms_norm", input, normalized_shape, (weight,), eps)


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """As `torch.nn.functional.group_norm`. A channels_last input gives a channels_last result."""
    if not is_dynamo_compiling():
        results = _attempt_group_norm(num_groups, eps, input, weight, bias)
        if results is not None:
            return results[0]  # type: ignore[no-any-return]
    if _by_torch((input, weight, bias)):
        return F.group_norm(input, num_groups, weight, bias, eps)
    groups = integer("num_groups", num_groups)
    if input.ndim < 2:
        raise ValueError(f"'input' must have shape (N, C, ...), not {tuple(input.shape)}")
    if groups < 1 or input.shape[1] % groups:
        raise ValueError(
            f"'num_groups' must divide the input's {input.shape[1]} channels, and {groups} does not"
        )
    _check_parameters(input, (weight, bias), (input.shape[1],))
    widened = _is_widened("group_norm", input)
    key = _key("group_norm", f"groups = {groups}", widened)
    if not widened and must_regroup(key, input, weight, bias):
        return regrouped(input, groups, weight, bias, number("eps", eps))
    return apply(key, [input, weight, bias], [number("eps", eps)], 1)[0]
