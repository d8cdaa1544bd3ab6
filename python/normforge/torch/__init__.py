"""normforge for PyTorch: functions, fused kernels and modules, with autograd and torch.compile."""

from ._functional import group_norm, layer_norm, rms_norm
from ._kernel import Kernel, kernel, load
from ._modules import GroupNorm, LayerNorm, RMSNorm

__all__ = [
    "GroupNorm",
    "Kernel",
    "LayerNorm",
    "RMSNorm",
    "group_norm",
    "kernel",
    "layer_norm",
    "load",
    "rms_norm",
]
