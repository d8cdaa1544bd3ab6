"""Kernels with reductions and pairs, each beside its meaning in PyTorch's operations.

A formula takes x as (samples, positions, channels), and then the tensors that its case names.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

N, S, C, G = 3, 5, 24, 4


class Case(NamedTuple):
    spec: str
    formula: Any
    tensors: tuple[str, ...] = ()
    width: int = C


def heads(x):
    return x.unflatten(-1, (G, -1))


def rms(x):
    return x * (x.square().mean(-1, keepdim=True) + 1e-5).rsqrt()


def nested(x, w):
    centred = x - x.mean(1, keepdim=True)
    peak = (centred * w).amax(2, keepdim=True)
    return centred * (peak.square().sum(0, keepdim=True) + 1).rsqrt() + x.amin((0, 1))


def side_by_side(x):
    split = heads(x)
    across = split.logsumexp(2, keepdim=True)
    by_head = split.square().mean((1, 3), keepdim=True)
    return (split * by_head - across).flatten(2), by_head[:, 0, :, 0], across[:, :, 0], x.sum()


def counted(x):
    channel, position = torch.arange(x.shape[2]), torch.arange(x.shape[1])[:, None]
    return x * channel / x.shape[2] + position * x.detach() / (x.shape[0] * x.shape[1])


def response(x, gamma, beta):
    length = torch.linalg.vector_norm(x, dim=1, keepdim=True)
    return x + beta + gamma * x * length / (length.mean(2, keepdim=True) + 1e-6)


def batch(x, gamma, beta):
    return F.silu(F.batch_norm(x.mT, None, None, gamma, beta, training=True).mT)


def sandwich(x, gamma, residual, post_gamma):
    total = rms(x) * gamma + residual
    return F.layer_norm(total, x.shape[-1:]) * post_gamma, total


def swapped(x):
    a, b, rest = heads(x).split([2, 2, C // G - 4], -1)
    halves = torch.cat([b, a, rest], -1).flatten(2)
    return (halves * x).unflatten(-1, (-1, 2)).flip(-1).flatten(2)


def gated(x):
    a, b = x.chunk(2, -1)
    return F.gelu(a) * b


CASES = {
    "nested": Case(
        """function(x)
          local centred = x - reduce_mean(x, "position")
          local peak = reduce_max(centred * input("w", "channel"))
          return centred * rsqrt(reduce_sum(peak * peak, "sample") + 1)
            + reduce_min(x, "sample", "position")
        end""",
        nested,
        ("w",),
    ),
    "side_by_side": Case(
        """groups = 4, function(x)
          local by_head = output "by_head" (reduce_mean(x * x, "position", "member"))
          local across = output "across" (log_sum_exp(x, "group"))
          output "total" (reduce_sum(x, "sample", "position", "channel"))
          return x * by_head - across
        end""",
        side_by_side,
    ),
    "counted": Case(
        """function(x)
          return x * index() / size() + index "position" * detach(x) / size("sample", "position")
        end""",
        counted,
    ),
    "global_response_norm": Case("global_response_norm()", response, ("gamma", "beta")),
    "batch_norm": Case("batch_norm(), silu()", batch, ("gamma", "beta")),
    "two_norms": Case(
        'rms_norm(), residual(), output "sum", layer_norm { name = "post" }',
        sandwich,
        ("gamma", "residual", "post_gamma"),
    ),
    "l2_norm": Case("l2_norm { clamp = true, eps = 4.5 }", lambda x: F.normalize(x, 2, -1, 4.5)),
    "softmaxes": Case(
        "softmax { groups = 4 }, log_softmax()",
        lambda x: heads(x).softmax(-1).flatten(2).log_softmax(-1),
    ),
    "swap": Case(
        'groups = 4, function(x) return swap(swap(x, "halves", { dim = 4 }) * x, "pairs") end',
        swapped,
    ),
    "glu": Case("glu(gelu)", gated, width=2 * C),
}


def tensors_for(case, device="cpu"):
    shapes = [(N, S, C) if name == "residual" else (C,) for name in case.tensors]
    return [torch.randn(shape, device=device) for shape in [(N, S, case.width), *shapes]]


def rotated(x, cos, sin, groups, interleaved=False):
    """By complex multiplication. `cos` and `sin` broadcast against the rows of x."""
    dim, split = 2 * cos.shape[-1], x.unflatten(-1, (groups, -1))
    front, rest = split[..., :dim], split[..., dim:]
    a, b = (front[..., ::2], front[..., 1::2]) if interleaved else front.chunk(2, -1)
    turned = torch.complex(a, b) * torch.complex(cos.to(x.dtype), sin.to(x.dtype)).unsqueeze(-2)
    parts = torch.stack([turned.real, turned.imag], -1 if interleaved else -2).flatten(-2)
    return torch.cat([parts, rest], -1).flatten(-2)
