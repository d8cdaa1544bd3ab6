"""LayerNorm, RMSNorm and GroupNorm: PyTorch's modules, with our kernels in their forward."""

from typing import Any

from torch import Tensor, nn

from ._functional import group_norm, layer_norm, rms_norm
from ._layout import group_norm_input


def parameter(module: nn.Module, name: str) -> Any:
    """As getattr, which takes about as long on a module as a small kernel does.

    Pruning and parametrizations move a parameter out of the table.
    """
    table = module._parameters
    return table[name] if name in table else getattr(module, name)


class LayerNorm(nn.LayerNorm):
    """As `torch.nn.LayerNorm`, with its arguments and state_dict."""

    __module__ = "normforge.torch"

    def forward(self, input: Tensor) -> Tensor:
        weight, bias = parameter(self, "weight"), parameter(self, "bias")
        return layer_norm(input, self.normalized_shape, weight, bias, self.eps)


class RMSNorm(nn.RMSNorm):
    """As `torch.nn.RMSNorm`, with its arguments and state_dict."""

    __module__ = "normforge.torch"

    def forward(self, x: Tensor) -> Tensor:
        return rms_norm(x, self.normalized_shape, parameter(self, "weight"), self.eps)


class GroupNorm(nn.GroupNorm):
    """As `torch.nn.GroupNorm`, with its arguments and state_dict."""

    __module__ = "normforge.torch"

    def forward(self, input: Tensor) -> Tensor:
        weight, bias = parameter(self, "weight"), parameter(self, "bias")
        return group_norm(group_norm_input(input), self.num_groups, weight, bias, self.eps)
