"""The workloads of workloads.txt in plain PyTorch, as a model's author would write them.

A statement's arguments have the names of its kernel's tensors. Images are [N, C, ...] in either
layout. Given float64 tensors, a statement computes in float64, and so is its own reference.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, bfloat16, float16, float32

from .formats import FP8, INT8, NVFP4, Format, swizzle, to_e2m1

HEAD = 128  # Qwen3's channels in a head
QKV = (32 + 8 + 8) * HEAD
DROPOUT = MOMENTUM = 0.1


def wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, float32))


def layer_norm(eps: float) -> Callable[..., Tensor]:
    def statement(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], gamma, beta, eps)

    return statement


def rms_norm(x: Tensor, gamma: Tensor) -> Tensor:
    return F.rms_norm(x, x.shape[-1:], gamma, 1e-5)


def llama_norm(x: Tensor, gamma: Tensor) -> Tensor:
    return gamma * F.rms_norm(x, x.shape[-1:], None, 1e-5)


def llama_add_norm(x: Tensor, residual: Tensor, gamma: Tensor) -> tuple[Tensor, Tensor]:
    total = x + residual
    return llama_norm(total, gamma), total


def bert_output(
    x: Tensor, bias: Tensor, residual: Tensor, gamma: Tensor, beta: Tensor, *, training: bool
) -> Tensor:
    total = F.dropout(x + bias, DROPOUT, training) + residual
    return F.layer_norm(total, x.shape[-1:], gamma, beta, 1e-12).to(x.dtype)


def bert_mlp(x: Tensor, bias: Tensor, *, training: bool) -> Tensor:
    return F.dropout(F.gelu(x + bias), DROPOUT, training)


def qwen3_q_norm(x: Tensor, gamma: Tensor) -> Tensor:
    return (gamma * F.rms_norm(torch.unflatten(x, -1, (-1, HEAD)), (HEAD,), None, 1e-6)).flatten(-2)


def swiglu(x: Tensor, gate: Tensor) -> Tensor:
    return x * F.silu(gate)


def mamba2_gated_norm(x: Tensor, gate: Tensor, gamma: Tensor) -> Tensor:
    return F.rms_norm(wide(x) * F.silu(wide(gate)), x.shape[-1:], wide(gamma), 1e-5).to(x.dtype)


def flux_block(
    x: Tensor, mod_gate: Tensor, residual: Tensor, mod_scale: Tensor, mod_shift: Tensor
) -> tuple[Tensor, Tensor]:
    total = residual + mod_gate[:, None] * x
    normed = F.layer_norm(total, x.shape[-1:], eps=1e-6)
    return normed * (1 + mod_scale[:, None]) + mod_shift[:, None], total


def convnext_norm(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    return F.layer_norm(x.movedim(1, -1), gamma.shape, gamma, beta, 1e-6).movedim(-1, 1)


def resnet_block(eps: float) -> Callable[..., Tensor]:
    def statement(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
        return F.silu(F.group_norm(x, 32, gamma, beta, eps))

    return statement


def unet_time_block(x: Tensor, time: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    return F.silu(F.group_norm(x + time[:, :, None, None], 32, gamma, beta))


def wav2vec2_features(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    return F.gelu(F.group_norm(wide(x), 512, gamma, beta)).to(x.dtype)


def llama_add_norm_int8(x: Tensor, residual: Tensor, gamma: Tensor) -> tuple[Tensor, Tensor]:
    normed = rms_norm(wide(x) + residual, wide(gamma))
    scale = normed.abs().amax(-1, keepdim=True) / 127
    return (normed / scale).round().to(torch.int8), scale.squeeze(-1)


def qwen3_q_rope(
    x: Tensor, gamma: Tensor, cos: Tensor, sin: Tensor, position_ids: Tensor
) -> Tensor:
    """As vLLM's native code, which makes a new tensor."""
    first, second = F.rms_norm(torch.unflatten(x, -1, (-1, HEAD)), (HEAD,), gamma, 1e-6).chunk(
        2, -1
    )
    cos, sin = (table.index_select(0, position_ids)[:, None] for table in (cos, sin))
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).flatten(-2)


def gemma3_sandwich(
    x: Tensor, post_gamma: Tensor, residual: Tensor, gamma: Tensor
) -> tuple[Tensor, Tensor]:
    def norm(x: Tensor, gamma: Tensor) -> Tensor:
        return F.rms_norm(wide(x), x.shape[-1:], 1 + wide(gamma), 1e-6).to(x.dtype)

    stream = residual + norm(x, post_gamma)
    return norm(stream, gamma), stream


def deepseek_add_norm_fp8(x: Tensor, residual: Tensor, gamma: Tensor) -> tuple[Tensor, ...]:
    stream = x + residual
    normed = F.rms_norm(wide(stream), x.shape[-1:], wide(gamma), 1e-6)
    blocks = torch.unflatten(normed, -1, (-1, 128))
    scale = blocks.abs().amax(-1, keepdim=True) / 448
    return (blocks / scale).to(FP8.dtype).flatten(-2), stream, scale.squeeze(-1)


def swiglu_nvfp4(x: Tensor) -> tuple[Tensor, Tensor]:
    gate, up = wide(x).chunk(2, -1)
    blocks = torch.unflatten(F.silu(gate) * up, -1, (-1, 16))
    scale = (blocks.abs().amax(-1) / 6).clamp(2**-6, 448).to(NVFP4.scale_dtype)
    return to_e2m1((blocks / scale.to(blocks.dtype)[..., None]).flatten(-2)), swizzle(scale)


def efficientnet_norm(
    x: Tensor, running_mean: Tensor, running_var: Tensor, gamma: Tensor, beta: Tensor
) -> Tensor:
    normed = F.batch_norm(x, running_mean, running_var, gamma, beta, True, MOMENTUM)
    return F.silu(normed, inplace=not x.requires_grad)


def resnet_block_end(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    gamma: Tensor,
    beta: Tensor,
    residual: Tensor,
) -> Tensor:
    normed = F.batch_norm(x, running_mean, running_var, gamma, beta, True, MOMENTUM)
    return normed.add_(residual).relu_()


def convnext_grn(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    x = F.gelu(x)
    length = torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True)
    return x + torch.addcmul(beta, gamma, x * (length / (length.mean(-1, keepdim=True) + 1e-6)))


def probabilities(x: Tensor, inverse_temperature: Tensor) -> Tensor:
    return F.softmax(x * inverse_temperature[:, None], -1)


# ---- What two workloads need of their random inputs


def keep_lengths(tensors: dict[str, Tensor]) -> None:
    """Makes a call keep the length of each pair, or calls in place would shrink some to subnormals.

    So gamma is 1 or -1, and the angles are those whose rounded cos and sin lie on the unit circle.
    """
    tensors["gamma"].sign_()
    cos, sin = tensors["cos"], tensors["sin"]
    points = torch.view_as_real(torch.exp(2j * torch.pi * torch.rand(1 << 16))).to(cos)
    points = points[(points.float().square().sum(1) - 1).abs() < 2**-14]
    cos[:], sin[:] = points[torch.randint(len(points), cos.shape)].unbind(-1)


def avoid_kink(tensors: dict[str, Tensor]) -> None:
    """Moves ReLU's inputs off 0, where rounding would decide a whole element of the gradient."""
    normed = F.batch_norm(tensors["x"], None, None, tensors["gamma"], tensors["beta"], True)
    tensors["residual"].add_((normed + tensors["residual"]).abs() < 1e-3, alpha=1e-2)


class Statement(NamedTuple):
    function: Callable[..., Any]
    dtype: torch.dtype
    parameter_dtype: torch.dtype | None = None  # None: that of x
    layout: str = "rows"  # or NCHW, or NHWC
    parameter_width: int | None = None  # None: the channels
    row_width: int | None = None  # x is the start of rows this wide
    outputs: tuple[str, ...] = ("y",)
    quantized: Format | None = None  # of y and y_scale
    doubled: bool = False  # x has twice the channels
    in_place: bool = False  # normforge writes y over x, and a peer may
    adjust: Callable[[dict[str, Tensor]], None] | None = None  # changes the random inputs


# By the kernel's name.
STATEMENTS = {
    "gpt2_norm": Statement(layer_norm(1e-5), float32),
    "llama_norm": Statement(llama_norm, bfloat16),
    "llama_add_norm": Statement(llama_add_norm, bfloat16, outputs=("y", "sum")),
    "bert_norm": Statement(layer_norm(1e-12), float32),
    "layer_norm_f32": Statement(layer_norm(1e-5), float32),
    "rms_norm_bf16": Statement(rms_norm, bfloat16),
    "bert_output": Statement(bert_output, bfloat16, float32),
    "bert_mlp": Statement(bert_mlp, float32),
    "vit_norm": Statement(layer_norm(1e-6), float32),
    "qwen3_q_norm": Statement(qwen3_q_norm, bfloat16, parameter_width=HEAD, row_width=QKV),
    "swiglu": Statement(swiglu, bfloat16),
    "mamba2_gated_norm": Statement(mamba2_gated_norm, bfloat16),
    "flux_block": Statement(flux_block, bfloat16, outputs=("y", "sum")),
    "convnext_norm": Statement(convnext_norm, float32, layout="NCHW"),
    "unet_block": Statement(resnet_block(1e-5), float32, layout="NCHW"),
    "unet_time_block": Statement(unet_time_block, float16, layout="NHWC"),
    "vae_block": Statement(resnet_block(1e-6), bfloat16, layout="NHWC"),
    "wav2vec2_features": Statement(wav2vec2_features, float16, float32, "NCHW"),
    "llama_add_norm_int8": Statement(
        llama_add_norm_int8, bfloat16, outputs=("y", "y_scale"), quantized=INT8
    ),
    "qwen3_q_rope": Statement(
        qwen3_q_rope,
        bfloat16,
        parameter_width=HEAD,
        row_width=QKV,
        in_place=True,
        adjust=keep_lengths,
    ),
    "gemma3_sandwich": Statement(gemma3_sandwich, bfloat16, outputs=("y", "stream")),
    "deepseek_add_norm_fp8": Statement(
        deepseek_add_norm_fp8, bfloat16, outputs=("y", "stream", "y_scale"), quantized=FP8
    ),
    "swiglu_nvfp4": Statement(
        swiglu_nvfp4, bfloat16, outputs=("y", "y_scale"), quantized=NVFP4, doubled=True
    ),
    "efficientnet_norm": Statement(efficientnet_norm, float32, layout="NHWC"),
    "resnet_block_end": Statement(resnet_block_end, float32, layout="NCHW", adjust=avoid_kink),
    "convnext_grn": Statement(convnext_grn, float32),
    "probabilities": Statement(probabilities, float32),
}
