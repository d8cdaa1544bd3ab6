"""Puts the fused layers in the place of Paddle's, as environment variables say."""

import os
from typing import Any

import paddle
import paddle.incubate.nn.functional
from paddle.nn.functional.common import linear as plain_linear

from .._stats import count_fallback
from ._diversion import divert_to_main_grad
from ._linear import FusedLinearWithGradAdd, TransposedLinearWithGradAdd
from ._norms import FastLayerNorm, FusedLayerNorm, FusedRMSNorm

_YES, _NO = ("y", "yes", "t", "true", "on", "1"), ("n", "no", "f", "false", "off", "0")
_NORMS = {  # by priority
    "USE_FAST_LN": FastLayerNorm,
    "USE_FUSED_LN": FusedLayerNorm,
    "USE_FUSED_RMS_NORM": FusedRMSNorm,
}


def _is_set(name: str) -> bool:
    value = os.environ.get(name, "no")
    if value.lower() not in _YES + _NO:
        raise ValueError(f"{name} must be one of {', '.join(_YES + _NO)}, not {value!r}")
    return value.lower() in _YES


def _fused_linear(
    x: Any, weight: Any, bias: Any = None, transpose_weight: bool = False, name: str | None = None
) -> Any:
    columns = 0 if transpose_weight else 1
    if not paddle.in_dynamic_mode():
        reason = "static graphs"
    elif weight.ndim != 2 or (bias is not None and list(bias.shape) != [weight.shape[columns]]):
        reason = "a linear layer whose parameters broadcast"
    else:
        layer = TransposedLinearWithGradAdd if transpose_weight else FusedLinearWithGradAdd
        return layer.apply(x, weight, bias, name)
    count_fallback(reason)
    divert_to_main_grad([weight] if bias is None else [weight, bias])
    return plain_linear(x, weight.t() if transpose_weight else weight, bias, name)


def _linear(x: Any, weight: Any, bias: Any = None, name: str | None = None) -> Any:
    return _fused_linear(x, weight, bias, False, name)


def mock_layers() -> None:
    """Reads USE_FAST_LN, USE_FUSED_LN, USE_FUSED_RMS_NORM and USE_LINEAR_WITH_GRAD_ADD.

    A bad value changes nothing.
    """
    norms = [layer for name, layer in _NORMS.items() if _is_set(name)]
    if _is_set("USE_LINEAR_WITH_GRAD_ADD"):
        paddle.nn.functional.linear = _linear
        paddle.incubate.nn.functional.fused_linear = _fused_linear
    if norms:
        paddle.nn.LayerNorm = norms[0]
