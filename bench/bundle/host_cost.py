"""What a call costs the host: the time to queue small kernels, beside PyTorch's own operations."""

import statistics
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F

import normforge
import normforge.torch as nft

from ..suite.figures import Record

WIDTH = 4096
CALLS = 100  # in a round: too few to fill the GPU's queue, which would make the host wait

Call = Callable[[], object]


def _pairs(device: str) -> dict[str, tuple[Call, Call]]:
    """Ours and PyTorch's."""

    def random(*shape: int) -> torch.Tensor:
        return torch.randn(shape, device=device, dtype=torch.bfloat16)

    x, r, w, b, shape = random(1, WIDTH), random(1, WIDTH), random(WIDTH), random(WIDTH), (WIDTH,)
    image, leaves = random(1, 64, 8, 8), [each.clone().requires_grad_() for each in (x, w, b)]
    tracked, grad = (leaves[0], shape, leaves[1], leaves[2]), torch.autograd.grad
    add_norm = nft.kernel('residual(), output "sum", rms_norm()')
    drop_norm = nft.kernel("dropout(0.1), residual(), layer_norm()")
    return {
        "RMSNorm": (lambda: nft.rms_norm(x, shape, w), lambda: F.rms_norm(x, shape, w)),
        "LayerNorm": (lambda: nft.layer_norm(x, shape, w, b), lambda: F.layer_norm(x, shape, w, b)),
        "Residual and RMSNorm": (
            lambda: add_norm(x, residual=r, gamma=w),
            lambda: F.rms_norm(x + r, shape, w),
        ),
        "Dropout, residual and LayerNorm": (
            lambda: drop_norm(x, residual=r, gamma=w, beta=b),
            lambda: F.layer_norm(F.dropout(x, 0.1) + r, shape, w, b),
        ),
        "GroupNorm": (lambda: nft.group_norm(image, 8), lambda: F.group_norm(image, 8)),
        "LayerNorm, recording a gradient": (
            lambda: nft.layer_norm(*tracked),
            lambda: F.layer_norm(*tracked),
        ),
        "LayerNorm, forward and backward": (
            lambda: grad(nft.layer_norm(*tracked), leaves, [r]),
            lambda: grad(F.layer_norm(*tracked), leaves, [r]),
        ),
    }


def _seconds(call: Call, device: str) -> float:
    if device == "cuda":
        torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) / CALLS


def _measure(title: str, pair: tuple[Call, Call], device: str) -> Record:
    before = normforge.stats()["fallbacks"]
    rounds = [
        [_seconds(call, device) for call in pair] for _ in range(31 if device == "cuda" else 1)
    ]
    ours, theirs = (statistics.median(each) for each in zip(*rounds, strict=True))
    fell_back = normforge.stats()["fallbacks"] != before
    return {
        "title": title,
        "seconds": {"normforge": ours, "eager": theirs},
        "faults": {"normforge": "it fell back on PyTorch's operations"} if fell_back else {},
    }


def prepare(device: str) -> Callable[[], list[Record]]:
    pairs = _pairs(device)
    for ours, theirs in pairs.values():
        ours()
        theirs()
    return lambda: [_measure(title, pair, device) for title, pair in pairs.items()]
