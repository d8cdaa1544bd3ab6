"""The formats of quantised results: how plain PyTorch writes them, and how a check reads them."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

TILE_ROWS, TILE_BLOCKS = 128, 4  # of swizzled scales
E2M1 = 0, 0.5, 1, 1.5, 2, 3, 4, 6


def to_e2m1(x: Tensor) -> Tensor:
    """Two values a byte. A code is linear in the magnitude up to 2, up to 4, and beyond."""
    size = x.abs()
    codes = torch.minimum(torch.minimum(2 * size, size + 2), size / 2 + 4).clamp(max=7).round()
    codes = torch.where(x < 0, codes + 8, codes).to(torch.uint8)
    return codes[..., 0::2] | codes[..., 1::2] << 4


def from_e2m1(packed: Tensor) -> Tensor:
    values = torch.tensor([*E2M1, *[-each for each in E2M1]], device=packed.device)
    pairs = torch.stack([values.repeat(16), values.repeat_interleave(16)], -1)
    return pairs[packed.view(torch.uint8).int()].flatten(-2)


def padded(rows: int, blocks: int) -> tuple[int, int]:
    return rows + -rows % TILE_ROWS, blocks + -blocks % TILE_BLOCKS


def in_tiles(scales: Tensor) -> Tensor:
    """A view of padded scales, whose order is the swizzled one."""
    tiles = scales.view(len(scales) // TILE_ROWS, TILE_ROWS // 32, 32, -1, TILE_BLOCKS)
    return tiles.transpose(1, 3)


def swizzle(scales: Tensor) -> Tensor:
    rows, blocks = padded(*scales.shape)
    return in_tiles(F.pad(scales, (0, blocks - scales.shape[1], 0, rows - len(scales)))).flatten()


def unswizzle(swizzled: Tensor, rows: int, blocks: int) -> Tensor:
    scales = swizzled.new_empty(padded(rows, blocks))
    in_tiles(scales).copy_(swizzled.reshape_as(in_tiles(scales)))
    return scales[:rows, :blocks]


class Format(NamedTuple):
    dtype: torch.dtype  # uint8 stands for two e2m1
    block: int | None = None  # None: a row
    scale_dtype: torch.dtype = torch.float32
    swizzled: bool = False

    def empty(self, rows: int, channels: int, device: str) -> dict[str, Tensor]:
        blocks = channels // (self.block or channels)
        scales = padded(rows, blocks) if self.swizzled else (rows, blocks)
        width = channels // 2 if self.dtype is torch.uint8 else channels
        return {
            "y": torch.empty(rows, width, dtype=self.dtype, device=device),
            "y_scale": torch.empty(scales, dtype=self.scale_dtype, device=device),
        }

    def values(self, y: Tensor, y_scale: Tensor) -> dict[str, Tensor]:
        """The elements and the scales as numbers, a row of each for each row."""
        y, y_scale = from_e2m1(y) if self.dtype is torch.uint8 else y.float(), y_scale.float()
        if self.swizzled and self.block:
            y_scale = unswizzle(y_scale, len(y), y.shape[1] // self.block)
        return {"y": y, "y_scale": y_scale}


INT8 = Format(torch.int8)
FP8 = Format(torch.float8_e4m3fn, 128)
NVFP4 = Format(torch.uint8, 16, torch.float8_e4m3fn, swizzled=True)
