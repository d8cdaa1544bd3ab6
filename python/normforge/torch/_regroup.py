"""group_norm with any number of groups, on a machine that cannot compile.

A kernel's groups are fixed when it is compiled. But each group of each sample is normalized alone,
so it can pass for a sample with one group, whose parameters vary by sample. The wheel has that
kernel prebuilt.
"""

import math

import torch
from torch import Tensor

from .._definition import key_of_steps
from .._frame import lies_channels_last
from ._apply import apply
from ._availability import why_unavailable
from ._layout import group_norm_result

# Parameters in float32 have their gradients summed over the samples before they are rounded.
_KEY = key_of_steps(
    'backward = true, group_norm { groups = 1, axes = { "sample", "channel" }, dtype = "f32" }',
    "regrouped_norm",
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
    channels, last = x.shape[1], lies_channels_last(x.shape, x.stride(), 1)
    if not why_unavailable(key, dtypes, "cpu", channels, last):
        return False
    return not why_unavailable(_KEY, (x.dtype, None, None), "cpu", channels, False)


def regrouped(
    x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    """One launch. A channels_last input is copied on the way in, and its result on the way out."""
    samples, channels, *positions = x.shape
    shape = (samples * groups, channels // groups)
    repeated = [p if p is None else p.float().repeat(samples).view(shape) for p in (weight, bias)]
    (y,) = apply(_KEY, [x.reshape(*shape, math.prod(positions)), *repeated], [eps], 1, False)
    return group_norm_result(x, y.view(x.shape))
