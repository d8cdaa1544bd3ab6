"""LayerNorm, RMSNorm and GroupNorm: PyTorch's modules, with our kernels in their forward."""

from typing import Any

from torch import Tensor, nn

from ._functional import group_norm, layer_norm, rms_norm
from ._layout import arranged, channels_last_order, is_channels_last_image


def parameter(module: nn.Module, name: str) -> Any:
    """As getattr, which takes about as long on a module as a small kernel does.

    Pruning and parametrizations move a parameter out of the table.
    """
    table = module._parameters
    return table[name] if name in table else getattr(module, name)


def _is_strided(x: Any) -> bool:
    return isinstance(x, Tensor) and not x.is_contiguous() and not x.is_nested


def group_norm_input(x: Tensor) -> Tensor:
    """In the layout that PyTorch's group_norm gives its result."""
    if _is_strided(x) and not (x.is_cpu and is_channels_last_image(x.shape, x.stride())):
        return x.contiguous()
    return x


def rms_norm_result(x: Tensor, y: Tensor) -> Tensor:
    """In the layout that PyTorch's rms_norm gives it."""
    if _is_strided(x) and is_channels_last_image(x.shape, x.stride()):
        return arranged(y, channels_last_order(x.shape, 1))
    return y


class LayerNorm(nn.LayerNorm):
    """As `torch.nn.LayerNorm`, with its arguments and state_dict."""

    def forward(self, input: Tensor) -> Tensor:
        weight, bias = parameter(self, "weight"), parameter(self, "bias")
        return layer_norm(input, self.normalized_shape, weight, bias, self.eps)


class RMSNorm(nn.RMSNorm):
    """As `torch.nn.RMSNorm`, with its arguments and state_dict."""

    def forward(self, x: Tensor) -> Tensor:
        y = rms_norm(x, self.normalized_shape, parameter(self, "weight"), self.eps)
        return rms_norm_result(x, y)


class GroupNorm(nn.GroupNorm):
    """As `torch.nn.GroupNorm`, with its arguments and state_dict."""

    def forward(self, input: Tensor) -> Tensor:
        weight, bias = parameter(self, "weight"), parameter(self, "bias")
        return group_norm(group_norm_input(input), self.num_groups, weight, bias, self.eps)
