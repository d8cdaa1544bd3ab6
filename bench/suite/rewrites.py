"""The statements as someone who wants speed from eager PyTorch would rewrite them.

They work in place where no gradient is wanted, and stay in 16 bits where an operator can.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .formats import FP8
from .statements import DROPOUT, HEAD


def bert_output(
    x: Tensor, bias: Tensor, residual: Tensor, gamma: Tensor, beta: Tensor, *, training: bool
) -> Tensor:
    total = F.dropout(x + bias.to(x.dtype), DROPOUT, training, inplace=True).add_(residual)
    return F.layer_norm(total, x.shape[-1:], gamma, beta, 1e-12)


def swiglu(x: Tensor, gate: Tensor) -> Tensor:
    return F.silu(gate) * x if x.requires_grad else F.silu(gate).mul_(x)


def flux_block(
    x: Tensor, mod_gate: Tensor, residual: Tensor, mod_scale: Tensor, mod_shift: Tensor
) -> tuple[Tensor, Tensor]:
    total = torch.addcmul(residual, mod_gate[:, None], x)
    if len(x) == 1:
        return F.layer_norm(total, x.shape[-1:], 1 + mod_scale[0], mod_shift[0], 1e-6), total
    normed = F.layer_norm(total, x.shape[-1:], eps=1e-6)
    return torch.addcmul(mod_shift[:, None], normed, 1 + mod_scale[:, None], out=normed), total


def resnet_block(eps: float) -> Callable[..., Tensor]:
    def rewrite(x: Tensor, gamma: Tensor, beta: Tensor, time: Tensor | None = None) -> Tensor:
        x = x if time is None else x + time[:, :, None, None]
        return F.silu(F.group_norm(x, 32, gamma, beta, eps), inplace=not x.requires_grad)

    return rewrite


def wav2vec2_features(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    return F.gelu(F.group_norm(x, 512, gamma, beta))


def _rstd(x: Tensor) -> Tensor:
    length = torch.linalg.vector_norm(x, dim=-1, keepdim=True).float()
    return torch.rsqrt(length.square() / x.shape[-1] + 1e-6)


def qwen3_q_rope(
    x: Tensor, gamma: Tensor, cos: Tensor, sin: Tensor, position_ids: Tensor
) -> Tensor:
    heads = torch.unflatten(x, -1, (-1, HEAD))
    first, second = (heads * _rstd(heads).to(x.dtype)).mul_(gamma).chunk(2, -1)
    cos, sin = (table.index_select(0, position_ids)[:, None] for table in (cos, sin))
    torch.mul(first, cos, out=heads[..., : HEAD // 2]).addcmul_(second, sin, value=-1)
    torch.mul(second, cos, out=heads[..., HEAD // 2 :]).addcmul_(first, sin)
    return x


def deepseek_add_norm_fp8(x: Tensor, residual: Tensor, gamma: Tensor) -> tuple[Tensor, ...]:
    """A row's rstd cancels in its elements, so only the scales need it."""
    stream = x + residual
    blocks = torch.unflatten(stream.float().mul_(gamma.float()), -1, (-1, 128))
    scale = torch.maximum(blocks.amax(-1), -blocks.amin(-1)) / 448
    return blocks.div_(scale[..., None]).to(FP8.dtype).flatten(-2), stream, scale * _rstd(stream)


def convnext_grn(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    x = F.gelu(x)
    length = (x * x).sum((1, 2), keepdim=True).sqrt()
    factor = 1 + gamma * length / (length.mean(-1, keepdim=True) + 1e-6)
    return torch.addcmul(beta, x, factor, out=None if x.requires_grad else x)


def probabilities(x: Tensor, inverse_temperature: Tensor) -> Tensor:
    scaled = x * inverse_temperature[:, None]
    return torch.softmax(scaled, -1, out=scaled)


# By the kernel's name.
REWRITES: dict[str, Callable[..., Any]] = {
    "bert_output": bert_output,
    "swiglu": swiglu,
    "flux_block": flux_block,
    "unet_block": resnet_block(1e-5),
    "unet_time_block": resnet_block(1e-5),
    "vae_block": resnet_block(1e-6),
    "wav2vec2_features": wav2vec2_features,
    "qwen3_q_rope": qwen3_q_rope,
    "deepseek_add_norm_fp8": deepseek_add_norm_fp8,
    "convnext_grn": convnext_grn,
    "probabilities": probabilities,
}
