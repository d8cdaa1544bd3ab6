"""PaddleNLP's fused layers for PaddlePaddle 3.3 or later, with autograd and without PyTorch."""

from ._linear import FusedLinearWithGradAdd
from ._mock import mock_layers
from ._norms import FastLayerNorm, FusedLayerNorm, FusedRMSNorm, fast_ln, fused_ln, fused_rms_norm

__all__ = [
    "FastLayerNorm",
    "FusedLayerNorm",
    "FusedLinearWithGradAdd",
    "FusedRMSNorm",
    "fast_ln",
    "fused_ln",
    "fused_rms_norm",
    "mock_layers",
]
