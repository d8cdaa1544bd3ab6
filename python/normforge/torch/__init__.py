"""normforge for PyTorch: functions, fused kernels and modules, with autograd and torch.compile."""

from ._functional import group_norm, layer_norm, rms_norm
from ._kernel import Kernel, kernel, load
from ._linear import FusedLinearWithGradAdd
from ._modules import GroupNorm, LayerNorm, RMSNorm
from ._patch import PatchReport, patch, unpatch
from ._quantiles import quantiles

__all__ = [
    "FusedLinearWithGradAdd",
    "GroupNorm",
    "Kernel",
    "LayerNorm",
    "PatchReport",
    "RMSNorm",
    "group_norm",
    "kernel",
    "layer_norm",
    "load",
    "patch",
    "quantiles",
    "rms_norm",
    "unpatch",
]
