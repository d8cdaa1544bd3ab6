"""ComfyUI's layers that skip initialisation, and those that cast their weights to the input."""

# ruff: noqa: N801

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import torch as nft
from ..torch._cast import cast
from ..torch._checks import check_tensor
from ..torch._functional import default_eps
from ..torch._host import STORED, is_widened
from ._norms import cast_norm

__all__ = ["cast_bias_weight", "disable_weight_init", "manual_cast"]


def _parameters(
    module: nn.Module, x: Tensor, convert: Callable[[Tensor, torch.dtype], Tensor]
) -> list[Any]:
    """The weight and the bias. Each moves as it is stored, which is seldom wider than x."""
    check_tensor("input", x, optional=False)
    stored = [getattr(module, "weight", None), getattr(module, "bias", None)]
    if not isinstance(x, Tensor):  # as in torch.fx
        return [None if each is None else each.to(x) for each in stored]
    if not (x.is_floating_point() or x.is_complex()):
        raise TypeError(f"'input' must have a floating-point dtype, not {x.dtype}")
    return [None if each is None else convert(each.to(x.device), x.dtype) for each in stored]


def cast_bias_weight(module: nn.Module, input: Tensor) -> tuple[Tensor | None, Tensor | None]:
    """(weight, bias), with the input's dtype and device. One that the module lacks is None."""
    weight, bias = _parameters(module, input, cast)
    return weight, bias


def _loadable(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor if tensor.dtype in STORED else tensor.to(dtype)


def _norm(name: str, module: Any, x: Tensor, size: Any) -> Tensor:
    parameters = _parameters(module, x, _loadable)[: 1 if name == "rms_norm" else 2]
    eps, result = module.eps, x.dtype
    if isinstance(x, Tensor):
        eps = default_eps(x) if eps is None else eps
        result = torch.float32 if x.dtype in STORED and is_widened(name, x) else result
    return cast_norm(name, x, size, parameters, eps, x.dtype, result)


class _Uninitialized:
    def reset_parameters(self) -> None:
        """Leaves the weights as they were allocated, for a checkpoint to fill."""


class disable_weight_init:
    """PyTorch's layers, with weights that hold no values until a checkpoint is loaded."""

    class Linear(_Uninitialized, nn.Linear):
        pass

    class Conv2d(_Uninitialized, nn.Conv2d):
        pass

    class Conv3d(_Uninitialized, nn.Conv3d):
        pass

    class GroupNorm(_Uninitialized, nft.GroupNorm):
        pass

    class LayerNorm(_Uninitialized, nft.LayerNorm):
        pass

    class RMSNorm(_Uninitialized, nft.RMSNorm):
        bias = None

    @classmethod
    def conv_nd(cls, dims: int, *args: Any, **kwargs: Any) -> nn.Conv2d | nn.Conv3d:
        """This namespace's Conv2d or Conv3d."""
        if dims not in (2, 3):
            raise ValueError(f"'dims' must be 2 or 3, not {dims!r}")
        return (cls.Conv2d if dims == 2 else cls.Conv3d)(*args, **kwargs)


class manual_cast(disable_weight_init):
    """The same layers, run at the dtype and device of the input, whatever the weights are."""

    class Linear(disable_weight_init.Linear):
        def forward(self, input: Tensor) -> Tensor:
            return F.linear(input, *_parameters(self, input, cast))

    class Conv2d(disable_weight_init.Conv2d):
        def forward(self, input: Tensor) -> Tensor:
            weight, bias = _parameters(self, input, cast)
            return self._conv_forward(input, weight, bias)  # type: ignore[no-any-return]

    class Conv3d(disable_weight_init.Conv3d):
        def forward(self, input: Tensor) -> Tensor:
            weight, bias = _parameters(self, input, cast)
            return self._conv_forward(input, weight, bias)  # type: ignore[no-any-return]

    class GroupNorm(disable_weight_init.GroupNorm):
        def forward(self, input: Tensor) -> Tensor:
            return _norm("group_norm", self, input, self.num_groups)

    class LayerNorm(disable_weight_init.LayerNorm):
        def forward(self, input: Tensor) -> Tensor:
            return _norm("layer_norm", self, input, self.normalized_shape)

    class RMSNorm(disable_weight_init.RMSNorm):
        def forward(self, x: Tensor) -> Tensor:
            return _norm("rms_norm", self, x, self.normalized_shape)
