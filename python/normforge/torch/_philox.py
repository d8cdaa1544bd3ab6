"""The kernels' random numbers in PyTorch's operations, so that both drop the same elements."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._frame import ALL_AXES

_LOW = 0xFFFFFFFF


def _philox(seed: Tensor, block: Tensor, step: int) -> Tensor:
    """Philox4x32-10. Words are held in int64, whose products wrap to the right 64 bits."""
    words = [block & _LOW, block >> 32, torch.full_like(block, step), torch.zeros_like(block)]
    keys = [seed & _LOW, seed >> 32 & _LOW]
    for _ in range(10):
        first, second = words[0] * 0xD2511F53, words[2] * 0xCD9E8D57
        words = [
            (second >> 32 & _LOW) ^ words[1] ^ keys[0],
            second & _LOW,
            (first >> 32 & _LOW) ^ words[3] ^ keys[1],
            first & _LOW,
        ]
        keys = [keys[0] + 0x9E3779B9 & _LOW, keys[1] + 0xBB67AE85 & _LOW]
    return torch.stack(words, -1)


def draw(seed: Tensor, step: int, shape: Sequence[int], axes: int, channels_last: bool) -> Tensor:
    """16 bits for each index of a shape of samples, positions, groups and members."""
    samples, positions, groups, members = shape
    if axes != ALL_AXES:
        lines, length = 1, samples
    elif channels_last:
        lines, length = samples * positions, groups * members
    else:
        lines, length = samples * groups * members, positions
    blocks = (length + 7) // 8
    words = _philox(seed, torch.arange(lines * blocks, device=seed.device), step)
    halves = torch.stack([words & 0xFFFF, words >> 16], -1).reshape(lines, 8 * blocks)[:, :length]
    if channels_last or axes != ALL_AXES:
        return halves.reshape(shape).float()
    return halves.reshape(samples, groups, members, positions).permute(0, 3, 1, 2).float()
