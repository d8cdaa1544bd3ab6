"""The kernels' number formats and layouts of scales, in PyTorch's operations."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ._host import DTYPES

# Halfway between neighbouring magnitudes of e2m1.
_E2M1_TIES = (0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0)


def binade(value: Tensor) -> Tensor:
    """The largest power of two, normal in f32, that a magnitude reaches, or 0."""
    size = value.detach().abs()
    power = torch.where(size < 2.0**-126, 0, size / (2 * torch.frexp(size).mantissa))
    return torch.where(size.isfinite(), power, size)


def _e8m0(power: Tensor) -> Tensor:
    exponent = power.float().view(torch.int32) >> 23 & 0xFF
    return exponent.to(torch.uint8)


def _e2m1_pairs(value: Tensor) -> Tensor:
    """A tie goes to the even code, and NaN to 0."""
    size, code = value.abs(), 8 * (value.signbit() & ~value.isnan())
    for below, tie in enumerate(_E2M1_TIES):
        code = code + (size >= tie if below % 2 else size > tie)
    return (code[..., ::2] + 16 * code[..., 1::2]).to(torch.uint8)


def stored(value: Tensor, dtype: str) -> Tensor:
    """As an output of this dtype holds it. Where x is float64, so is an output of f32.

    For f4e2m1, the last dimension must hold the channels.
    """
    match dtype:
        case "f32":
            return value
        case "f8e8m0":
            return _e8m0(value.detach()).view(DTYPES[dtype])
        case "f4e2m1":
            return _e2m1_pairs(value.detach()).view(DTYPES[dtype])
        case "i8":
            value = value.round().clamp(-128, 127)
        case "f8e4m3":
            value = value.clamp(-448, 448)
    return value.to(DTYPES[dtype])


def rounded(value: Tensor, dtype: str) -> Tensor:
    return stored(value, dtype).to(value.dtype)


def swizzled(scales: Tensor) -> Tensor:
    """From (rows, blocks) to flat tiles of 128 rows by 4 blocks, padded with zeros."""
    rows, blocks = scales.shape
    down, across = (rows + 127) // 128, (blocks + 3) // 4
    padded = F.pad(scales, (0, 4 * across - blocks, 0, 128 * down - rows))
    return padded.reshape(down, 4, 32, across, 4).permute(0, 3, 2, 1, 4).flatten()
