"""The decoder of Stable Diffusion's VAE in plain PyTorch.

Its modules have the names that they have in diffusers, so it loads the same weights, and `patch`
finds the same norms and activations in it.
"""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

WIDTHS = (512, 512, 256, 128)
LATENT_CHANNELS = 4


def _norm(width: int) -> nn.GroupNorm:
    return nn.GroupNorm(32, width, eps=1e-6)


def _convolution(before: int, after: int) -> nn.Conv2d:
    return nn.Conv2d(before, after, 3, padding=1)


class Resnet(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.norm1, self.conv1 = _norm(before), _convolution(before, after)
        self.norm2, self.conv2 = _norm(after), _convolution(after, after)
        self.nonlinearity = nn.SiLU()
        self.conv_shortcut = nn.Identity() if before == after else nn.Conv2d(before, after, 1)

    def forward(self, x: Tensor) -> Tensor:
        y = self.norm1(x)
        y = self.nonlinearity(y)
        y = self.norm2(self.conv1(y))
        y = self.nonlinearity(y)
        total: Tensor = self.conv_shortcut(x) + self.conv2(y)
        return total


class Attention(nn.Module):
    """With one head, over all the pixels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.group_norm = _norm(width)
        self.to_q, self.to_k, self.to_v = (nn.Linear(width, width) for _ in range(3))
        self.to_out = nn.Sequential(nn.Linear(width, width))

    def forward(self, x: Tensor) -> Tensor:
        pixels = self.group_norm(x.flatten(2)).mT[:, None]
        mixed = F.scaled_dot_product_attention(
            self.to_q(pixels), self.to_k(pixels), self.to_v(pixels)
        )
        y: Tensor = self.to_out(mixed[:, 0])
        return x + y.mT.reshape(x.shape)


class Middle(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.resnets = nn.ModuleList([Resnet(width, width), Resnet(width, width)])
        self.attentions = nn.Sequential(Attention(width))

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.resnets[1](self.attentions(self.resnets[0](x)))
        return y


class Upsample(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.nearest, self.conv = nn.Upsample(scale_factor=2), _convolution(width, width)


class Up(nn.Sequential):
    def __init__(self, before: int, after: int, doubles: bool) -> None:
        super().__init__()
        self.resnets = nn.Sequential(*(Resnet(width, after) for width in (before, after, after)))
        self.upsamplers = nn.Sequential(*([Upsample(after)] if doubles else []))


class Decoder(nn.Sequential):
    """From latents to an image eight times as high and wide."""

    def __init__(self, widths: Sequence[int] = WIDTHS) -> None:
        super().__init__()
        self.conv_in = _convolution(LATENT_CHANNELS, widths[0])
        self.mid_block = Middle(widths[0])
        self.up_blocks = nn.Sequential(
            *(Up(widths[max(i - 1, 0)], w, i < len(widths) - 1) for i, w in enumerate(widths))
        )
        self.conv_norm_out, self.conv_act = _norm(widths[-1]), nn.SiLU()
        self.conv_out = _convolution(widths[-1], 3)
