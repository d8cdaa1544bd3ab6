"""xformers' activations, and its layer that fuses one with a bias and dropout."""

from enum import Enum
from typing import Any

import torch
from torch import Tensor, nn

from .._definition import key_of_steps
from ..torch._apply import apply
from ..torch._checks import check_tensor
from ..torch._host import SPEC_DTYPES
from ..torch._modules import parameter

__all__ = [
    "Activation",
    "FusedBiasActivationDropout",
    "NVFusedBiasActivationDropout",
    "build_activation",
]


class Activation(str, Enum):
    """Each value is also the name of its step in a spec."""

    ReLU = "relu"
    LeakyReLU = "leaky_relu"
    GeLU = "gelu"
    SquaredReLU = "squared_relu"
    StarReLU = "star_relu"
    SmeLU = "smelu"


class SquaredReLU(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        positive = x.relu()
        return positive * positive


class StarReLU(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        positive = x.relu()
        return 0.8944 * positive * positive - 0.4472


class SmeLU(nn.Module):
    """0 below -2, x above 2, and the parabola that joins them."""

    def forward(self, x: Tensor) -> Tensor:
        shifted = x.clamp(-2, 2) + 2
        return torch.where(x >= 2, x, shifted * shifted / 8)


_MODULES: dict[str, type[nn.Module]] = {
    "": nn.Identity,
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "gelu": nn.GELU,
    "squared_relu": SquaredReLU,
    "star_relu": StarReLU,
    "smelu": SmeLU,
}


def _step(activation: Activation | str | None) -> str:
    if activation is None:
        return ""
    if activation not in list(Activation):
        names = ", ".join(each.value for each in Activation)
        raise ValueError(f"'activation' must be None or one of {names}, not {activation!r}")
    return Activation(activation).value


_STEPS = {kind: step for step, kind in _MODULES.items()}


def _fusable_step(module: Any) -> str | None:
    """The step that does all that a call of the module would, if there is one."""
    step = _STEPS.get(type(module))
    if step is None or "forward" in module.__dict__:
        return None
    if (step == "gelu" and module.approximate != "none") or (
        step == "leaky_relu" and module.negative_slope != 0.01
    ):
        return None
    hooked = (
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
    )
    return None if hooked else step


def build_activation(activation: Activation | str | None) -> nn.Module:
    """The activation in PyTorch's operations. None gives the identity."""
    return _MODULES[_step(activation)]()


class FusedBiasActivationDropout(nn.Module):
    """dropout(activation(x + bias)), as one kernel forward and one backward.

    As in xformers, the activation is whatever `pytorch_activation` is at the time of the call. One
    that has hooks, or that `build_activation` does not make, runs by itself before the kernel.
    """

    def __init__(
        self, p: float, activation: Activation | str | None = None, bias_shape: int | None = None
    ) -> None:
        super().__init__()
        self.p = float(p)
        if not self.p < 1:
            raise AssertionError(f"'p' must be below 1, or every value is dropped, not {p}")
        if self.p < 0:
            raise ValueError(f"'p' must be at least 0, not {p}")
        self.activation = activation
        self.pytorch_activation = build_activation(activation)
        self.requires_residual = False
        self.bias = None if bias_shape is None else nn.Parameter(torch.zeros(bias_shape))

    def init_weights(self, *args: Any, **kwargs: Any) -> None:  # noqa: ARG002
        """Sets the bias to zero."""
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        check_tensor("x", x, optional=False)
        bias, p = parameter(self, "bias"), self.p if self.training else 0.0
        if not isinstance(x, Tensor):  # as in torch.fx
            y = self.pytorch_activation(x if bias is None else x + bias)
            return nn.functional.dropout(y, p)
        # The table is quicker to read than the attribute, but lacks a plain function.
        step = _fusable_step(self._modules.get("pytorch_activation"))
        if step is None:
            x, bias = self.pytorch_activation(x if bias is None else x + bias), None
        if bias is not None:
            per_channel = x.ndim > 0 and bias.shape == x.shape[-1:]
            if not (per_channel and x.dtype in SPEC_DTYPES and bias.dtype in SPEC_DTYPES):
                x, bias = x + bias, None
        widens = bias is not None and bias.dtype is not x.dtype
        steps = 'backward = true, out_dtype = "f32"' if widens else "backward = true"
        steps += f", bias, {step}, dropout" if step else ", bias, dropout"
        key = key_of_steps(steps, "bias_activation_dropout")
        (y,) = apply(key, [x if x.ndim else x[None], bias], [p], -1)
        return y if x.ndim else y[0]


NVFusedBiasActivationDropout = FusedBiasActivationDropout
