"""Whether a call's tensors are right, and whether a kernel can take them."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._parameters import integer
from .._stats import count_fallback
from ._host import ONNX_EXPORT, is_jit_tracing, is_onnx_export

_FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
_TAKES_SHARDS = torch.__version__ >= "2.5"  # when DTensor became public

# As a reason to fall back.
MISPLACED = "distributed tensors that are not sharded as a kernel needs"


def is_stand_in(value: object) -> bool:
    """Whether it takes a tensor's place without being one, as torch.fx's proxies do."""
    return not (value is None or isinstance(value, Tensor)) and hasattr(value, "__torch_function__")


def check_tensor(name: str, tensor: object, optional: bool = True) -> None:
    if not (isinstance(tensor, Tensor) or (optional and tensor is None) or is_stand_in(tensor)):
        raise TypeError(f"'{name}' must be a torch.Tensor, not {type(tensor).__name__}")


def is_distributed(tensors: Sequence[Tensor | None]) -> bool:
    """Whether one of them is a DTensor, of a release whose shards a kernel can take."""
    return _TAKES_SHARDS and any([type(tensor).__name__ == "DTensor" for tensor in tensors])


def uncovered(tensors: Sequence[Tensor | None], shards: bool = False) -> str | None:
    """What about these tensors no kernel handles, if anything.

    With `shards` a DTensor passes, for a caller that hands it to `try_outputs` as it is.
    """
    for tensor in tensors:
        if tensor is None:
            continue
        if tensor.dtype is torch.float64:
            return "float64 tensors"
        if not (tensor.is_cpu or tensor.is_meta or (tensor.is_cuda and not torch.version.hip)):
            return f"tensors on {tensor.device.type}"
        if tensor.is_nested or tensor.layout is not torch.strided:
            return "nested, sparse and mkldnn tensors"
        if type(tensor).__name__ == "DTensor" and not (shards and _TAKES_SHARDS):
            return "distributed tensors"
    return None


def are_whole(tensor: Any, dims: Sequence[int]) -> bool:
    """Whether these dimensions can be reshaped where they are, as a DTensor's sharded ones cannot.

    If not, the caller falls back, which this counts.
    """
    placements = tensor.placements if is_distributed([tensor]) else ()
    sharded = [each.dim % tensor.ndim for each in placements if hasattr(each, "dim")]
    whole = not any([dim % tensor.ndim in sharded for dim in dims]) if sharded else True
    if not whole and not is_dynamo_compiling():
        count_fallback(MISPLACED)
    return whole


def portable_trace() -> str | None:
    """Which tool is recording a graph that must run without this package, if one is."""
    if is_onnx_export():
        return ONNX_EXPORT
    return (
        "torch.jit.trace, whose graphs are meant to run without Python"
        if is_jit_tracing()
        else None
    )


# Of the functions' tensors, in the order that the checks here take them.
_NAMES = ("input", "weight", "bias", "running_mean", "running_var")


def _check_floats(tensors: Sequence[Any], stored: Collection[torch.dtype]) -> None:
    for name, tensor in zip(_NAMES[: len(tensors)], tensors, strict=True):
        check_tensor(name, tensor, optional=name != "input")
        allowed = _FLOATS if tensors[0].dtype is torch.float64 else _FLOATS[:-1]
        if tensor is None or (name != "input" and tensor.dtype in stored):
            continue
        if tensor.dtype not in allowed:
            raise TypeError(
                f"'{name}' must be float32, bfloat16 or float16, or float64 if the input is, "
                f"not {tensor.dtype}"
            )


def check_parameters(
    x: Tensor, parameters: Sequence[Tensor | None], shape: tuple[int, ...]
) -> None:
    for name, tensor in zip(_NAMES[1 : 1 + len(parameters)], parameters, strict=True):
        if tensor is not None and tuple(tensor.shape) != shape:
            raise ValueError(f"'{name}' must have shape {shape}, not {tuple(tensor.shape)}")
        if tensor is not None and tensor.device != x.device:
            raise ValueError(
                f"'{name}' must be on {x.device}, as the input is, not on {tensor.device}"
            )


def by_torch(tensors: Sequence[Any], stored: Collection[torch.dtype] = ()) -> bool:
    """Whether to call PyTorch's own function. Parameters may also have a dtype of `stored`."""
    if any(is_stand_in(tensor) for tensor in tensors):
        reason: str | None = "torch.fx and other stand-ins for tensors"
    elif tool := portable_trace():
        reason = tool
    elif isinstance(tensors[0], Tensor) and tensors[0].is_complex():
        reason = "complex tensors"
    else:
        _check_floats(tensors, stored)
        reason = uncovered(tensors, shards=True)
    if reason and not is_dynamo_compiling():
        count_fallback(reason)
    return reason is not None


def checked_shape(x: Tensor, size: Any, parameters: Sequence[Tensor | None]) -> tuple[int, ...]:
    if not isinstance(size, (list, tuple)):
        raise TypeError(f"'normalized_shape' must be a tuple of ints, not {type(size).__name__}")
    shape = tuple(size)
    if not shape or tuple(x.shape[-len(shape) :]) != shape:
        raise ValueError(
            "'normalized_shape' must be the last dimensions of the input's shape "
            f"{tuple(x.shape)}, not {shape}"
        )
    check_parameters(x, parameters, shape)
    return shape


def checked_groups(x: Tensor, num_groups: Any, parameters: Sequence[Tensor | None]) -> int:
    groups = integer("num_groups", num_groups)
    if x.ndim < 2:
        raise ValueError(f"'input' must have shape (N, C, ...), not {tuple(x.shape)}")
    if groups < 1 or x.shape[1] % groups:
        raise ValueError(
            f"'num_groups' must divide the input's {x.shape[1]} channels, and {groups} does not"
        )
    check_parameters(x, parameters, (x.shape[1],))
    return groups
