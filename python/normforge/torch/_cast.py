"""A copy in another dtype, by a generated kernel."""

import torch
from torch import Tensor

from .._definition import key_of_steps
from ._apply import try_apply
from ._checks import uncovered
from ._host import PLAIN_TYPES, SPEC_DTYPES, STORED, is_jit_tracing
from ._layout import order_of, permutations

# x cannot be fp8, so the source is another input. x gives the result its dtype, and is never read.
_CAST = key_of_steps(
    'backward = true, function() return input("source", "sample", "position", "channel") end',
    "cast",
)


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """As `tensor.to(dtype)`."""
    if tensor.dtype is dtype:
        return tensor
    known = tensor.dtype in STORED and dtype in SPEC_DTYPES and type(tensor) in PLAIN_TYPES
    if not known or uncovered((tensor,)) or is_jit_tracing():
        return tensor.to(dtype)
    if not tensor.is_contiguous():
        forth, back = permutations(order_of(tensor.shape, tensor.stride()), tensor.ndim)
        return cast(tensor.permute(forth).contiguous(), dtype).permute(back)
    # Positions are counted at run time, so with one channel a kernel serves every shape.
    source = tensor.view(1, 1, tensor.numel())
    x = torch.empty((), dtype=dtype, device=tensor.device).expand(source.shape)
    y = try_apply(_CAST, [x, source], [], 1, False)
    return tensor.to(dtype) if y is None else y.view(tensor.shape)
