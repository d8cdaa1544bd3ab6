"""fairseq's norms that compute in float32 and give the input's dtype, and its quantile."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..torch._checks import check_tensor
from ..torch._modules import parameter
from ..torch._quantiles import order_statistic
from ._norms import cast_norm

__all__ = ["Fp32GroupNorm", "Fp32LayerNorm", "torch_quantile"]


def _widened(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.float()


def _norm(name: str, module: Any, x: Tensor, size: Any) -> Tensor:
    check_tensor("input", x, optional=False)
    parameters = parameter(module, "weight"), parameter(module, "bias")
    return cast_norm(name, x, size, parameters, module.eps, torch.float32, x.dtype)


class Fp32GroupNorm(nn.GroupNorm):
    """As `torch.nn.GroupNorm`, in float32 whatever the dtypes. The result has the input's."""

    def forward(self, input: Tensor) -> Tensor:
        if torch.jit.is_scripting():  # type: ignore[attr-defined]
            weight, bias = _widened(self.weight), _widened(self.bias)
            y = F.group_norm(input.float(), self.num_groups, weight, bias, self.eps)
            return y.to(input.dtype)
        return _norm("group_norm", self, input, self.num_groups)


class Fp32LayerNorm(nn.LayerNorm):
    """As `torch.nn.LayerNorm`, in float32 whatever the dtypes. The result has the input's."""

    def forward(self, input: Tensor) -> Tensor:
        if torch.jit.is_scripting():  # type: ignore[attr-defined]
            weight, bias = _widened(self.weight), _widened(self.bias)
            y = F.layer_norm(input.float(), self.normalized_shape, weight, bias, self.eps)
            return y.to(input.dtype)
        return _norm("layer_norm", self, input, self.normalized_shape)


def torch_quantile(
    input: Tensor,
    q: Any,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "nearest",
    out: Tensor | None = None,
) -> Tensor:
    """The element of rank `q * (n - 1)`, from zero, rounded as `interpolation` says.

    That is "nearest" (ties to even), "lower" or "higher". `dim=None` takes all the elements. NaN
    sorts last, and the gradient reaches one element.
    """
    if out is not None:
        raise ValueError("'out' is not supported: use the tensor that is returned")
    return order_statistic(input, q, dim, keepdim, interpolation)
