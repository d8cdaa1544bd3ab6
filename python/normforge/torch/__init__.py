"""normforge for PyTorch: functions, fused kernels and modules, with autograd and torch.compile."""

from ._batch_norm import batch_norm, instance_norm
from ._explain import explain
from ._functional import group_norm, layer_norm, rms_norm
from ._kernel import Kernel, kernel, load
from ._linear import FusedLinearWithGradAdd
from ._modules import (
    BatchNorm1d,
    BatchNorm2d,
    BatchNorm3d,
    GroupNorm,
    InstanceNorm1d,
    InstanceNorm2d,
    InstanceNorm3d,
    LayerNorm,
    RMSNorm,
)
from ._patch import PatchReport, patch, unpatch
from ._quantiles import quantiles
from ._softmax import log_softmax, softmax

__all__ = [
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "FusedLinearWithGradAdd",
    "GroupNorm",
    "InstanceNorm1d",
    "InstanceNorm2d",
    "InstanceNorm3d",
    "Kernel",
    "LayerNorm",
    "PatchReport",
    "RMSNorm",
    "batch_norm",
    "explain",
    "group_norm",
    "instance_norm",
    "kernel",
    "layer_norm",
    "load",
    "log_softmax",
    "patch",
    "quantiles",
    "rms_norm",
    "softmax",
    "unpatch",
]
