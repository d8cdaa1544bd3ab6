"""The forward of each kind of patched module.

A patched module's `_normforge` holds what patch found out about it. A fusion skips the calls of its
neighbours, so it asks on every call whether anything has come to watch or replace them.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.nn.modules import module as torch_module

from .._core import assumptions_hold
from .._definition import key_of_steps
from .._stats import count_fallback
from ._apply import try_apply
from ._assumptions import Assumption, hold_when_compiled
from ._form import Form, Runner, round_step
from ._host import SPEC_DTYPES, is_widened
from ._modules import GroupNorm, LayerNorm, parameter


class Patch:
    """What one module's new forward needs, and what unpatch does."""

    assumptions: tuple[Assumption, ...] = ()  # the instance has none in a pickle of release 0.1.0

    def __init__(self, kind: str, original: type) -> None:
        self.kind, self.original = kind, original
        self.forward: Callable[..., Any] | None = None  # that the instance had of its own
        self.runners: dict[str, Runner] = {}  # by activation, or in a block by submodule
        self.names: tuple[str, ...] = ()


def _own_forward(module: Any, *arguments: Any, **named: Any) -> Any:
    patch = module._normforge
    if patch is not None and patch.forward is not None:
        return patch.forward(module, *arguments, **named)
    return module._normforge_base.forward(module, *arguments, **named)


def is_watched(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or "forward" in module.__dict__
        or torch_module._global_forward_hooks
        or torch_module._global_forward_pre_hooks
        or torch_module._global_backward_hooks
        or torch_module._global_backward_pre_hooks
    )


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


def _norm(self: Any, *arguments: Any, **named: Any) -> Any:
    patch = self._normforge
    if patch is None:
        return _own_forward(self, *arguments, **named)
    if named or len(arguments) != 1:
        if arguments or tuple(named) != patch.names:
            return _own_forward(self, *arguments, **named)  # which says what is wrong
        arguments = (named[patch.names[0]],)
    assumptions = patch.assumptions
    if assumptions and not (hold_when_compiled if is_dynamo_compiling() else assumptions_hold)(
        self, assumptions
    ):
        y = None
        if not is_dynamo_compiling():
            count_fallback(f"a {type(self).__name__} that has changed since it was patched")
    elif patch.kind == "norm":
        y = patch.runners[""].run(self, arguments[0])
    else:
        y = _activate(self, patch.runners, arguments[0])
    return _own_forward(self, arguments[0]) if y is None else y


def _activate(module: Any, runners: Mapping[str, Runner], x: Any) -> Any:
    drop, act = module._modules.get("drop"), module._modules.get("act")
    step = activation_step(act)
    if step and step in runners and _is_plain(drop, nn.Identity) and not is_watched(act):
        return runners[step].run(module, x)
    if drop is None or act is None:
        return None
    y = runners[""].run(module, x)
    return None if y is None else act(drop(y))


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
    def __init__(self, norm: nn.Module, runner: Runner) -> None:
        self.norm, self.runner = norm, runner

    def __call__(self, x: Any) -> Any:
        y = self.runner.run(self.norm, x)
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


def _has_more(norm: GroupNorm, form: Form) -> bool:
    """Whether it has been given a parameter that it lacked. The runner notices one that is gone."""
    return (not form.weight and parameter(norm, "weight") is not None) or (
        not form.bias and parameter(norm, "bias") is not None
    )


def _resnet(self: Any, *arguments: Any, **named: Any) -> Any:
    patch, activation = self._normforge, self._modules.get("nonlinearity")
    step = activation_step(activation)
    if patch is None or not step or is_watched(activation):
        return _own_forward(self, *arguments, **named)
    norms = {}
    for name, runner in patch.runners.items():
        norm = self._modules.get(name)
        if _is_plain(norm, GroupNorm) and runner.activation == step:
            same = norm.num_groups == runner.form.groups and not _has_more(norm, runner.form)
            if same and (name in patch.names or not is_scale_shift(self)):
                norms[name] = _FusedNorm(norm, runner)
    return self._normforge_base.forward(_Block(self, norms), *arguments, **named)


FORWARDS: dict[str, Callable[..., Any]] = {
    "norm": _norm,
    "norm_act": _norm,
    "residual": _residual,
    "resnet": _resnet,
}
