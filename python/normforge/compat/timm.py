"""timm's fast norms: under autocast they work at the autocast dtype, and not in float32."""

import importlib
import sys
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..torch._checks import check_tensor
from ._norms import cast_norm, plain_rms_norm2d, plain_simple_norm

__all__ = [
    "fast_group_norm",
    "fast_layer_norm",
    "fast_rms_norm",
    "fast_rms_norm2d",
    "fast_simple_norm",
    "install",
    "is_fast_norm",
    "set_fast_norm",
]

# Where the flag is kept. After install() that is timm's module, so that there is only one flag.
_settings: dict[str, Any] = {"_USE_FAST_NORM": False}


def is_fast_norm() -> bool:
    """The flag that timm's layers read as they are made. The functions here ignore it."""
    return bool(_settings["_USE_FAST_NORM"])


def set_fast_norm(enable: bool = True) -> None:
    """Sets whether the layers that are made from now on call the functions here."""
    _settings["_USE_FAST_NORM"] = enable


def _norm(
    name: str, x: Tensor, size: Any, parameters: Sequence[Tensor | None], eps: float
) -> Tensor:
    check_tensor("x", x, optional=False)
    if isinstance(x, Tensor) and not x.is_meta and torch.is_autocast_enabled(x.device.type):
        dtype = torch.get_autocast_dtype(x.device.type)
        return cast_norm(name, x, size, parameters, eps, dtype, dtype)
    common = x.dtype
    for parameter in parameters:
        if isinstance(parameter, Tensor) and parameter.dtype is not common:
            common = torch.promote_types(common, parameter.dtype)
    promotes = name in ("rms_norm2d", "simple_norm")  # timm's end with a plain product
    return cast_norm(name, x, size, parameters, eps, common, common if promotes else x.dtype)


def fast_layer_norm(
    x: Tensor,
    normalized_shape: list[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """LayerNorm over the last dimensions."""
    if torch.jit.is_scripting():  # type: ignore[attr-defined]
        return F.layer_norm(x, normalized_shape, weight, bias, eps)
    return _norm("layer_norm", x, normalized_shape, (weight, bias), eps)


def fast_group_norm(
    x: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """GroupNorm of [N, C, ...]."""
    if torch.jit.is_scripting():  # type: ignore[attr-defined]
        return F.group_norm(x, num_groups, weight, bias, eps)
    return _norm("group_norm", x, num_groups, (weight, bias), eps)


def fast_rms_norm(
    x: Tensor, normalized_shape: list[int], weight: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """RMSNorm over the last dimensions."""
    if torch.jit.is_scripting():  # type: ignore[attr-defined]
        return torch.rms_norm(x, normalized_shape, weight, eps)
    return _norm("rms_norm", x, normalized_shape, (weight,), eps)


def fast_rms_norm2d(
    x: Tensor, normalized_shape: list[int], weight: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """RMSNorm over the channels of [N, C, H, W]."""
    if torch.jit.is_scripting():  # type: ignore[attr-defined]
        return plain_rms_norm2d(x, normalized_shape, weight, eps)
    return _norm("rms_norm2d", x, normalized_shape, (weight,), eps)


def fast_simple_norm(
    x: Tensor, normalized_shape: list[int], weight: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """x, uncentred, over the sample deviation of its last dimensions."""
    if torch.jit.is_scripting():  # type: ignore[attr-defined]
        return plain_simple_norm(x, normalized_shape, weight, eps)
    return _norm("simple_norm", x, normalized_shape, (weight,), eps)


def install() -> None:
    """Puts these functions in place of timm's, in each of its modules that has imported one.

    The flag stays off unless it, or timm's, was set. Calling this twice is harmless.
    """
    global _settings
    enabled, _settings = is_fast_norm(), vars(importlib.import_module("timm.layers.fast_norm"))
    set_fast_norm(enabled or is_fast_norm())
    original = _settings.copy()
    for module_name, module in sys.modules.copy().items():
        if module is not None and module_name.partition(".")[0] == "timm":
            for name in original.keys() & __all__:
                if vars(module).get(name) is original[name]:
                    setattr(module, name, globals()[name])
