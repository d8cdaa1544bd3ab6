"""fairseq's norms that compute in float32 and give the input's dtype."""

import torch
from torch import Tensor, nn

from ..torch import group_norm, layer_norm
from ._quantile import torch_quantile

__all__ = ["Fp32GroupNorm", "Fp32LayerNorm", "torch_quantile"]


class Fp32GroupNorm(nn.GroupNorm):
    """As `torch.nn.GroupNorm`, in float32 whatever the dtypes. The result has the input's."""

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False):
            return group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class Fp32LayerNorm(nn.LayerNorm):
    """As `torch.nn.LayerNorm`, in float32 whatever the dtypes. The result has the input's."""

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False):
            return layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)
