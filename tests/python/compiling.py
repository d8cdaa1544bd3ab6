"""Ways to run a function through the backend, and to judge its results against eager PyTorch's."""

import contextlib

import torch
import torch.nn.functional as F
from torch import nn

import normforge

# Errors below these are not told apart: the contract's bound for a sum, or one rounding.
FLOORS = {torch.float32: 1e-5, torch.float16: 2.0**-11, torch.bfloat16: 2.0**-8}
# Two sound ways to round have errors of one size, but neither is always the smaller.
SLACK = 3

C = 32  # tests that use `block` at this one width share its kernels


def block(x, skip, weight):
    return F.silu(F.layer_norm(x + skip, (C,), weight))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(C, C, bias=False), nn.LayerNorm(C, bias=False)

    def forward(self, x):
        return F.silu(self.norm(self.linear(x) + x))


def compiled(function, **options):
    """With nothing kept from earlier calls, since Dynamo keeps graphs by a function's code."""
    torch.compiler.reset()
    return torch.compile(function, backend="normforge", **options)


@contextlib.contextmanager
def counting():
    """Gives a dict, which afterwards holds how much each of normforge.stats() has grown."""
    counts, before = {}, normforge.stats()
    yield counts
    counts.update({key: count - before[key] for key, count in normforge.stats().items()})


def distance(tensor, exact):
    return (tensor.detach().double() - exact.detach()).nan_to_num(0).norm().item()


def assert_as_accurate(found, eager, exact, what, dtype=None, scale=0.0):
    """`found` is about as near to `exact`, a float64 result, as `eager` is.

    `dtype` is the narrowest on the way. `scale` is the size of the terms, where those may cancel.
    """
    assert (found.shape, found.dtype) == (eager.shape, eager.dtype), what
    if not found.is_floating_point():
        assert torch.equal(found, eager), what
        return
    assert torch.equal(found.isnan(), eager.isnan()), what
    floor = FLOORS[dtype or found.dtype] * max(scale, exact.nan_to_num(0, 0, 0).norm().item())
    ours, theirs = distance(found, exact), distance(eager, exact)
    assert ours <= SLACK * theirs + floor, f"{what} is off by {ours:.2e}, and eager by {theirs:.2e}"


def strides_of(tensor):
    """That of an extent of 1 means nothing."""
    return [step for step, extent in zip(tensor.stride(), tensor.shape, strict=True) if extent > 1]
