"""The order of a result's dimensions in memory, on which a later `.view()` depends.

An order lists dimensions from the outermost in, and leaves out those of extent 1. Extents and
strides may be symbolic, so they are only ever compared.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._host import example_view, is_jit_tracing


def _long(dims: Sequence[int], shape: Sequence[int]) -> list[int]:
    return [dim for dim in dims if shape[dim] != 1]


def contiguous_order(shape: Sequence[int]) -> list[int]:
    return _long(range(len(shape)), shape)


def channels_last_order(shape: Sequence[int], channel_dim: int) -> list[int]:
    channel = channel_dim % len(shape)
    return _long([dim for dim in range(len(shape)) if dim != channel] + [channel], shape)


def order_of(shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    """A broadcast dimension stays where it is, as in PyTorch's elementwise operations."""
    order = contiguous_order(shape)
    places = [place for place, dim in enumerate(order) if strides[dim] != 0]
    for index, outer in enumerate(places):
        for inner in places[index + 1 :]:
            if strides[order[outer]] < strides[order[inner]]:
                order[outer], order[inner] = order[inner], order[outer]
    return order


def is_channels_last_image(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """As PyTorch judges it: each dimension steps over all of those inside it."""
    if len(shape) not in (4, 5) or strides[1] == 0:
        return False
    span = 0
    for dim in [1, *range(len(shape) - 1, 1, -1), 0]:
        if strides[dim] < span:
            return False
        span = strides[dim] * shape[dim]
    return True


def permutations(order: Sequence[int], rank: int) -> tuple[list[int], list[int]]:
    """The one that makes a tensor in this order contiguous, and its inverse."""
    forth = [dim for dim in range(rank) if dim not in order] + list(order)
    return forth, [forth.index(dim) for dim in range(rank)]


def arranged(tensor: Tensor, order: Sequence[int]) -> Tensor:
    forth, back = permutations(order, tensor.ndim)
    return tensor.permute(forth).contiguous().permute(back)


def with_strides(tensor: Tensor, strides: Sequence[int]) -> Tensor:
    """A copy. The strides must be those of some order, with gaps along the outermost alone."""
    order = order_of(tensor.shape, strides)
    forth, back = permutations(order, tensor.ndim)
    moved = tensor.permute(forth)
    if order and tensor.numel() != 0:
        lines = tensor.shape[order[0]]
        length = tensor.numel() // lines
        if strides[order[0]] != length:
            gap = (0, strides[order[0]] - length)
            padded = torch.nn.functional.pad(moved.reshape(lines, length), gap).contiguous()
            return padded[:, :length].view(moved.shape).permute(back)
    return moved.clone(memory_format=torch.contiguous_format).permute(back)


def _is_strided(x: Any) -> bool:
    return isinstance(x, Tensor) and not x.is_contiguous() and not x.is_nested


def _is_image(x: Tensor) -> bool:
    if is_jit_tracing():  # whose extents are tensors, which warn when they are compared
        return is_channels_last_image(*example_view(x)[2:4])
    return is_channels_last_image(x.shape, x.stride())


def group_norm_input(x: Tensor) -> Tensor:
    """In the layout that PyTorch's group_norm gives its result."""
    if _is_strided(x) and not (x.is_cpu and _is_image(x)):
        return x.contiguous()
    return x


def group_norm_result(x: Tensor, y: Tensor) -> Tensor:
    """In the layout that a kernel gives it: with its channels innermost if those of x are."""
    if _is_strided(x) and x.stride(1) == 1:
        last = y.ndim - 1  # the ONNX exporter that uses TorchScript mistranslates -1
        return y.movedim(1, last).contiguous().movedim(last, 1)
    return y


def is_batch_norm_channels_last(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether PyTorch's batch_norm gives a result whose channels are innermost."""
    return all([extent == 1 for extent in shape[2:]]) or is_channels_last_image(shape, strides)


def keeps_channels_last(x: Tensor) -> bool:
    """Whether PyTorch's rms_norm gives anything but a contiguous result."""
    return _is_strided(x) and _is_image(x)


def rms_norm_result(x: Tensor, y: Tensor) -> Tensor:
    """In the layout that PyTorch's rms_norm gives it."""
    return arranged(y, channels_last_order(x.shape, 1)) if keeps_channels_last(x) else y
