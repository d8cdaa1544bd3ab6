"""ComfyUI's layers that skip initialisation, and those that cast their weights to the input."""

# ruff: noqa: N801

from collections.abc import Callable, Sequence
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


_Convert = Callable[[Tensor, torch.dtype], Tensor]


def _parameter(module: nn.Module, name: str, x: Tensor, convert: _Convert) -> Any:
    """It moves as it is stored, which is seldom wider than x."""
    stored = getattr(module, name, None)
    if stored is None:
        return None
    functions = getattr(module, f"{name}_function", None) or ()
    if callable(functions):  # as older releases of ComfyUI set it
        functions = (functions,)
    if not isinstance(x, Tensor):  # as in torch.fx
        value = stored.to(x, copy=True) if functions else stored.to(x)
    else:
        value = (cast if functions else convert)(stored.to(x.device), x.dtype)
    if functions and value is stored:
        value = value.clone()  # a LoRA adds in place
    for function in functions:
        value = function(value)
    return value


def _parameters(module: nn.Module, x: Tensor, convert: _Convert) -> list[Any]:
    """The weight and the bias."""
    check_tensor("input", x, optional=False)
    if isinstance(x, Tensor) and not (x.is_floating_point() or x.is_complex()):
        raise TypeError(f"'input' must have a floating-point dtype, not {x.dtype}")
    return [_parameter(module, "weight", x, convert), _parameter(module, "bias", x, convert)]


def cast_bias_weight(module: nn.Module, input: Tensor) -> tuple[Tensor | None, Tensor | None]:
    """(weight, bias), with the input's dtype and device. One that the module lacks is None.

    Each has been through the module's `weight_function` or `bias_function`.
    """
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


class _Layer:
    """The attributes by which ComfyUI offloads a layer's weights, or applies a LoRA to them.

    Each function takes the weight or the bias, as a copy that is already cast, and gives the one to
    use. The defaults are tuples, as a list here would be shared by every layer.
    """

    comfy_cast_weights = False
    weight_function: Sequence[Callable[[Tensor], Tensor]] = ()
    bias_function: Sequence[Callable[[Tensor], Tensor]] = ()

    def reset_parameters(self) -> None:
        """Leaves the weights as they were allocated, for a checkpoint to fill."""

    def _casts(self) -> bool:
        return bool(self.comfy_cast_weights or self.weight_function or self.bias_function)


class disable_weight_init:
    """PyTorch's layers, with weights that hold no values until a checkpoint is loaded."""

    class Linear(_Layer, nn.Linear):
        def forward(self, input: Tensor) -> Tensor:
            if self._casts():
                return F.linear(input, *_parameters(self, input, cast))
            return super().forward(input)

    class Conv2d(_Layer, nn.Conv2d):
        def forward(self, input: Tensor) -> Tensor:
            if self._casts():
                return self._conv_forward(input, *_parameters(self, input, cast))  # type: ignore[no-any-return]
            return super().forward(input)

    class Conv3d(_Layer, nn.Conv3d):
        def forward(self, input: Tensor) -> Tensor:
            if self._casts():
                return self._conv_forward(input, *_parameters(self, input, cast))  # type: ignore[no-any-return]
            return super().forward(input)

    class GroupNorm(_Layer, nft.GroupNorm):
        def forward(self, input: Tensor) -> Tensor:
            if self._casts():
                return _norm("group_norm", self, input, self.num_groups)
            return super().forward(input)

    class LayerNorm(_Layer, nft.LayerNorm):
        def forward(self, input: Tensor) -> Tensor:
            if self._casts():
                return _norm("layer_norm", self, input, self.normalized_shape)
            return super().forward(input)

    class RMSNorm(_Layer, nft.RMSNorm):
        bias = None

        def forward(self, x: Tensor) -> Tensor:
            if self._casts():
                return _norm("rms_norm", self, x, self.normalized_shape)
            return super().forward(x)

    @classmethod
    def conv_nd(cls, dims: int, *args: Any, **kwargs: Any) -> nn.Conv2d | nn.Conv3d:
        """This namespace's Conv2d or Conv3d."""
        if dims not in (2, 3):
            raise ValueError(f"'dims' must be 2 or 3, not {dims!r}")
        return (cls.Conv2d if dims == 2 else cls.Conv3d)(*args, **kwargs)


class manual_cast(disable_weight_init):
    """The same layers, run at the dtype and device of the input, whatever the weights are."""

    class Linear(disable_weight_init.Linear):
        comfy_cast_weights = True

    class Conv2d(disable_weight_init.Conv2d):
        comfy_cast_weights = True

    class Conv3d(disable_weight_init.Conv3d):
        comfy_cast_weights = True

    class GroupNorm(disable_weight_init.GroupNorm):
        comfy_cast_weights = True

    class LayerNorm(disable_weight_init.LayerNorm):
        comfy_cast_weights = True

    class RMSNorm(disable_weight_init.RMSNorm):
        comfy_cast_weights = True
