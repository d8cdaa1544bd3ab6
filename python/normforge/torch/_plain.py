"""PyTorch's own functions, made to take every call that ours take. They stand in for kernels."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ._checks import is_distributed
from ._host import is_jit_tracing, is_widened


def _in_one_dtype(
    function: Callable[..., Tensor],
    name: str,
    x: Tensor,
    size: Any,
    parameters: Sequence[Tensor | None],
    eps: float | None,
) -> Tensor:
    """PyTorch refuses most mixes of dtypes, and ONNX refuses all of them."""
    is_real = isinstance(x, Tensor) and x.is_floating_point()
    if not is_real or not any([isinstance(p, Tensor) and p.dtype != x.dtype for p in parameters]):
        return function(x, size, *parameters, eps)
    wide = torch.promote_types(x.dtype, torch.float32)
    y = function(x.to(wide), size, *[p if p is None else p.to(wide) for p in parameters], eps)
    return y if is_widened(name, x) else y.to(x.dtype)


def layer_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    return _in_one_dtype(F.layer_norm, "layer_norm", x, shape, (weight, bias), eps)


def _rms_norm_in_parts(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, eps: float
) -> Tensor:
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    y = wide * torch.rsqrt(wide.pow(2).mean(list(range(-len(shape), 0)), keepdim=True) + eps)
    y = y if weight is None else y * weight.to(y.dtype)
    return y if is_widened("rms_norm", x) else y.to(x.dtype)


def rms_norm(x: Tensor, shape: Sequence[int], weight: Tensor | None, eps: float | None) -> Tensor:
    # The ONNX exporter that traces with TorchScript has no translation of PyTorch's operator.
    # Nor does that operator take a DTensor that is sharded along its channels.
    if (is_jit_tracing() or is_distributed([x])) and eps is not None:
        return _rms_norm_in_parts(x, shape, weight, eps)
    return _in_one_dtype(F.rms_norm, "rms_norm", x, shape, (weight,), eps)


def with_running_statistics(
    function: Callable[..., Tensor], x: Tensor, tensors: Sequence[Any], *options: Any
) -> Tensor:
    """F.batch_norm or F.instance_norm. `tensors` are the mean, the variance, weight and bias."""
    is_real = isinstance(x, Tensor) and x.is_floating_point()
    if not is_real or not any([isinstance(t, Tensor) and t.dtype != x.dtype for t in tensors]):
        return function(x, *tensors, *options)
    dtype = torch.promote_types(x.dtype, torch.float32)
    wide = [t if t is None else t.to(dtype) for t in tensors]
    y = function(x.to(dtype), *wide, *options)
    for state, updated in zip(tensors[:2], wide[:2], strict=True):
        if options[0] and state is not None and state.dtype != dtype:
            state.copy_(updated)
    return y.to(x.dtype)


def group_norm(
    x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    if weight is None and isinstance(bias, Tensor):  # PyTorch cannot differentiate a bias alone
        weight = torch.ones_like(bias)
    # F.group_norm adds nothing to this but a refusal of a single element in each group.
    return _in_one_dtype(torch.group_norm, "group_norm", x, groups, (weight, bias), eps)
