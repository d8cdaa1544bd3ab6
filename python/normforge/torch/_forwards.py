"""The forward of each kind of patched module.

A patched module's `_normforge` holds what patch found out about it. A fusion skips the calls of its
neighbours, so it asks on every call whether anything has come to watch or replace them.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .._definition import key_of_steps
from ._apply import try_apply
from ._host import SPEC_DTYPES, is_widened, round_step
from ._modules import GroupNorm, LayerNorm, parameter
from ._neighbours import is_watched
from ._reading.runner import Runner


class Patch:
    """What one module's new forward needs, and what unpatch does. Pickles name this class."""

    def __init__(self, kind: str, original: type) -> None:
        self.kind, self.original = kind, original
        self.forward: Callable[..., Any] | None = None  # that the instance had of its own
        self.runners: dict[str, Runner] = {}  # its own under "", or in a block by submodule
        self.names: tuple[str, ...] = ()  # of a norm's arguments, or of a block's submodules
        self.fuses = False  # its activation


def _own_forward(module: Any, *arguments: Any, **named: Any) -> Any:
    patch = module._normforge
    if patch is not None and patch.forward is not None:
        return patch.forward(module, *arguments, **named)
    return module._normforge_base.forward(module, *arguments, **named)


def _is_plain(module: nn.Module, kind: type[nn.Module]) -> bool:
    return type(module) is kind and not is_watched(module)


# ---- Activations

_ACTIVATIONS = {
    nn.ReLU: "relu",
    nn.ReLU6: "relu6",
    nn.SiLU: "silu",
    nn.Mish: "mish",
    nn.Hardswish: "hard_swish",
    nn.Hardsigmoid: "hard_sigmoid",
    nn.SELU: "selu",
    nn.Sigmoid: "sigmoid",
    nn.Tanh: "tanh",
}
_TIMM_ACTIVATIONS = {"GELU": "gelu", "GELUTanh": "gelu_tanh", "Sigmoid": "sigmoid", "Tanh": "tanh"}


def activation_step(module: Any) -> str:
    """The step that does what this module does, or ""."""
    kind = type(module)
    if kind in _ACTIVATIONS:
        return _ACTIVATIONS[kind]
    if kind is nn.GELU:
        return "gelu_tanh" if module.approximate == "tanh" else "gelu"
    if kind is nn.LeakyReLU:
        return "leaky_relu" if module.negative_slope == 0.01 else ""
    if kind is nn.ELU:
        return "elu" if module.alpha == 1 else ""
    if kind.__module__ == "timm.layers.activations":
        return _TIMM_ACTIVATIONS.get(kind.__name__, "")
    return ""


# ---- Norms of other libraries


def _in_order(patch: Patch, arguments: tuple[Any, ...], named: Mapping[str, Any]) -> Any:
    """All the arguments by position, or None if that cannot be done."""
    names = patch.names[len(arguments) : len(arguments) + len(named)]
    if len(names) != len(named) or not all([name in named for name in names]):
        return None
    return (*arguments, *[named[name] for name in names])


def _norm(self: Any, *arguments: Any, **named: Any) -> Any:
    patch, y = self._normforge, None
    if patch is not None:
        given = _in_order(patch, arguments, named) if named else arguments
        if given:
            y = patch.runners[""].run(self, given)
    return _own_forward(self, *arguments, **named) if y is None else y


def _norm_act(self: Any, *arguments: Any, **named: Any) -> Any:
    patch, drop, act = self._normforge, self._modules.get("drop"), self._modules.get("act")
    given = _in_order(patch, arguments, named) if named and patch is not None else arguments
    if patch is not None and given and drop is not None and act is not None:
        may_fuse = patch.fuses and _is_plain(drop, nn.Identity) and not is_watched(act)
        step = activation_step(act) if may_fuse else ""
        y = patch.runners[""].run(self, given, step)
        if y is not None:
            return y if step or (may_fuse and type(act) is nn.Identity) else act(drop(y))
    return _own_forward(self, *arguments, **named)


# ---- Dropout, residual and LayerNorm


def _residual_key(x: torch.dtype, residual: torch.dtype, drops: bool, widened: bool) -> str:
    total = torch.promote_types(x, residual)
    return key_of_steps(
        f'backward = true, out_dtype = "{"f32" if widened else SPEC_DTYPES[total]}", '
        + (f"dropout(), {round_step(x)}" if drops else "")
        + f"residual(), {round_step(total)}layer_norm()",
        "residual_layer_norm",
    )


_RESIDUAL_KEYS = {
    (x, residual, drops, widened): _residual_key(x, residual, drops, widened)
    for x in SPEC_DTYPES
    for residual in SPEC_DTYPES
    for drops in (False, True)
    for widened in (False, True)
}


def _add_and_normalize(x: Any, residual: Any, p: float, norm: LayerNorm) -> Tensor | None:
    if not isinstance(x, Tensor) or not isinstance(residual, Tensor):
        return None
    shape = () if x.is_nested else x.shape
    if not shape or isinstance(shape[-1], Tensor):  # as TorchScript's tracer makes every extent
        return None
    if shape != residual.shape or (shape[-1],) != norm.normalized_shape:
        return None
    tensors = [x, residual, parameter(norm, "weight"), parameter(norm, "bias")]
    scalars = [float(p), float(norm.eps)] if p else [float(norm.eps)]
    key = _RESIDUAL_KEYS.get((x.dtype, residual.dtype, bool(p), is_widened("layer_norm", x)))
    return None if key is None else try_apply(key, tensors, scalars, -1, True)


def _residual(self: Any, hidden_states: Any, input_tensor: Any) -> Any:
    patch, child = self._normforge, self._modules.get
    if patch is None:
        return _own_forward(self, hidden_states, input_tensor)
    dense, dropout, norm = child(patch.names[0]), child(patch.names[1]), child(patch.names[2])
    if dense is None or dropout is None or norm is None:
        return _own_forward(self, hidden_states, input_tensor)
    x = dense(hidden_states)
    if _is_plain(dropout, nn.Dropout) and _is_plain(norm, LayerNorm):
        y = _add_and_normalize(x, input_tensor, dropout.p if dropout.training else 0, norm)
        if y is not None:
            return y
    return norm(dropout(x) + input_tensor)


# ---- GroupNorm and activation in a resnet block


class _Activated(NamedTuple):
    value: Tensor


class _FusedNorm:
    def __init__(self, norm: nn.Module, runner: Runner, activation: str) -> None:
        self.norm, self.runner, self.activation = norm, runner, activation

    def __call__(self, x: Any) -> Any:
        y = self.runner.run(self.norm, (x,), self.activation)
        return self.norm(x) if y is None else _Activated(y)


class _Block:
    """Is `self` to the block's own forward. Its fused norms give results that need no activation.

    The time embedding passes through the same activation module, and still gets it.
    """

    def __init__(self, block: nn.Module, norms: Mapping[str, _FusedNorm]) -> None:
        self._normforge_block, self._normforge_norms = block, norms

    def __getattr__(self, name: str) -> Any:
        norms = self._normforge_norms
        return norms[name] if name in norms else getattr(self._normforge_block, name)

    def nonlinearity(self, x: Any) -> Any:
        block: Any = self._normforge_block
        return x.value if isinstance(x, _Activated) else block.nonlinearity(x)


def is_scale_shift(block: nn.Module) -> bool:
    return bool(block.__dict__.get("time_embedding_norm") == "scale_shift")


def _resnet(self: Any, *arguments: Any, **named: Any) -> Any:
    patch, activation = self._normforge, self._modules.get("nonlinearity")
    step = activation_step(activation)
    if patch is None or not step or is_watched(activation):
        return _own_forward(self, *arguments, **named)
    norms = {}
    for name, runner in patch.runners.items():
        norm = self._modules.get(name)
        if _is_plain(norm, GroupNorm) and (name in patch.names or not is_scale_shift(self)):
            norms[name] = _FusedNorm(norm, runner, step)
    return self._normforge_base.forward(_Block(self, norms), *arguments, **named)


FORWARDS: dict[str, Callable[..., Any]] = {
    "norm": _norm,
    "norm_act": _norm_act,
    "residual": _residual,
    "resnet": _resnet,
}
for _forward in FORWARDS.values():
    _forward.__name__ = "forward"  # a bound method is pickled by this name
