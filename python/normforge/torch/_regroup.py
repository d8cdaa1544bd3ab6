"""group_norm with any number of groups, on a machine that cannot compile.

A kernel's groups are fixed when it is compiled. But each group of each sample is normalized alone,
so it can pass for a sample with one group, whose parameters vary by sample. The wheel has that
kernel prebuilt.
"""

import functools
import math

import torch
from torch import Tensor

from .._call import View
from .._definition import definition_of, key_of_steps
from .._errors import UnavailableError
from .._frame import lies_channels_last
from .._planning import Argument, plan_forward
from ._apply import apply
from ._host import host

# Parameters in float32 have their gradients summed over the samples before they are rounded.
_KEY = key_of_steps(
    'backward = true, group_norm { groups = 1, axes = { "sample", "channel" }, dtype = "f32" }',
    "regrouped_norm",
)

_Dtypes = tuple[torch.dtype | None, ...]


def _can_plan(key: str, dtypes: _Dtypes, channels: int, channels_last: bool) -> bool:
    """Plans an empty batch, which takes the module that a real one will and is never tuned."""
    strides = (2 * channels, 1, channels) if channels_last else (2 * channels, 2, 1)
    arguments = {}
    for position, (name, dtype) in enumerate(zip(("x", "gamma", "beta"), dtypes, strict=True)):
        layout = ((0, channels, 2), strides) if name == "x" else ((channels,), (1,))
        view = View(str(dtype).removeprefix("torch."), "cpu", *layout) if dtype else None
        arguments[name] = Argument(position, view)
    try:
        plan_forward(host, definition_of(key), arguments, (1, channels_last), False, 1)
    except UnavailableError:
        return False
    return True


@functools.cache
def _is_only_way(key: str, dtypes: _Dtypes, channels: int, channels_last: bool) -> bool:
    return not _can_plan(key, dtypes, channels, channels_last) and _can_plan(
        _KEY, (dtypes[0], None, None), channels, False
    )


def must_regroup(key: str, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> bool:
    """Whether the kernel of `key` cannot be had, though the prebuilt one can."""
    if torch.compiler.is_compiling() or not x.is_cpu or not isinstance(x.shape[1], int):
        return False
    dtypes = (
        x.dtype,
        None if weight is None else weight.dtype,
        None if bias is None else bias.dtype,
    )
    return _is_only_way(key, dtypes, x.shape[1], lies_channels_last(x.shape, x.stride(), 1))


def regrouped(
    x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    """One launch. A channels_last input is copied on the way in, and its result on the way out."""
    samples, channels, *positions = x.shape
    shape = (samples * groups, channels // groups)
    repeated = [p if p is None else p.float().repeat(samples).view(shape) for p in (weight, bias)]
    (y,) = apply(_KEY, [x.reshape(*shape, math.prod(positions)), *repeated], [eps], 1, False)
    y = y.view(x.shape)
    if lies_channels_last(x.shape, x.stride(), 1):
        return y.movedim(1, -1).contiguous().movedim(-1, 1)
    return y
