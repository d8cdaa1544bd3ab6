"""LayerNorm and RMSNorm that also return their statistics, as functions and as layers."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import paddle
from paddle.autograd import PyLayer

from .._definition import definition_of, key_of_steps
from .._errors import UnavailableError
from .._launchers import Launchers, launchers_of
from .._parameters import number
from .._stats import count_fallback
from ._host import SPEC_DTYPES, host, restore, save, uncovered, wants_gradient

_ALL_SLOTS = -1


class Norm(NamedTuple):
    centred: bool
    rounds_first: bool  # to the dtype of y, before the affine step


def steps_of(norm: Norm, dtype: str) -> str:
    name = "layer_norm" if norm.centred else "rms_norm"
    if not norm.rounds_first or dtype == "f32":
        return f'out_dtype = "{dtype}", {name}()'
    steps = f'out_dtype = "{dtype}", {name} {{ affine = false }}, round "{dtype}", scale "gamma"'
    return steps + ', bias "beta"' * norm.centred


@functools.cache
def _launchers(norm: Norm, dtype: Any) -> Launchers:
    return launchers_of(host, definition_of(key_of_steps(steps_of(norm, SPEC_DTYPES[dtype]))))


def _result_dtype(inputs: Sequence[Any]) -> Any:
    return inputs[0].dtype if inputs[1] is None else inputs[1].dtype


# ---- In Paddle's own operations


def _normalized(norm: Norm, x: Any, eps: float) -> tuple[Any, Any, Any]:
    wide = x if x.dtype == paddle.float64 else x.astype("float32")
    mean = wide.mean(-1, keepdim=True)
    if norm.centred:
        wide = wide - mean
    invvar = paddle.rsqrt((wide * wide).mean(-1, keepdim=True) + eps)
    return wide * invvar, mean, invvar


def _rounded(norm: Norm, value: Any, dtype: Any) -> Any:
    """The gradient passes through unrounded."""
    if not norm.rounds_first or dtype == value.dtype:
        return value
    return value + (value.astype(dtype).astype(value.dtype) - value).detach()


def _plain_forward(norm: Norm, eps: float, inputs: Sequence[Any]) -> list[Any]:
    y, mean, invvar = _normalized(norm, inputs[0], eps)
    y = _rounded(norm, y, _result_dtype(inputs))
    if inputs[1] is not None:
        y = y * inputs[1].astype(y.dtype)
    if norm.centred and inputs[2] is not None:
        y = y + inputs[2].astype(y.dtype)
    statistics = [mean, invvar] if norm.centred else [invvar]
    flat = [each.detach().astype("float32").flatten() for each in statistics]
    return [y.astype(_result_dtype(inputs)), *flat]


def _plain_backward(norm: Norm, eps: float, inputs: Sequence[Any], grad: Any) -> list[Any]:
    unit, _, invvar = _normalized(norm, inputs[0], eps)
    grad = grad.astype(unit.dtype)
    scaled = grad if inputs[1] is None else grad * inputs[1].astype(unit.dtype)
    inner = scaled - unit * (scaled * unit).mean(-1, keepdim=True)
    if norm.centred:
        inner = inner - scaled.mean(-1, keepdim=True)
    terms = grad * _rounded(norm, unit, _result_dtype(inputs)), grad
    grads = [inner * invvar, *(term.reshape([-1, unit.shape[-1]]).sum(0) for term in terms)]
    return [
        each.astype(tensor.dtype)
        for tensor, each in zip(inputs, grads, strict=False)
        if wants_gradient(tensor)
    ]


# ---- In kernels


def _launch(norm: Norm, eps: float, inputs: Sequence[Any]) -> tuple[Any, ...]:
    return _launchers(norm, _result_dtype(inputs)).forward.run(
        -1, True, True, None, None, *inputs, eps
    )


class _Anchor(PyLayer):  # type: ignore[misc]
    """An empty result that depends on every input.

    paddle.grad fails if a PyLayer returns a gradient that was not asked for, and does not say which
    were. Of a list it checks only the first, so the inputs go in a list behind one of these.
    """

    @staticmethod
    def forward(ctx: Any, *tensors: Any) -> Any:
        ctx.count = len(tensors)
        ctx.set_materialize_grads(False)
        return paddle._C_ops.empty([1], paddle.float32, tensors[0].place)

    @staticmethod
    def backward(ctx: Any, _: Any) -> tuple[None, ...]:
        return (None,) * int(ctx.count)


class _Normalize(PyLayer):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, tracked: list[Any], call: Any) -> tuple[Any, ...]:  # noqa: ARG004
        ctx.norm, ctx.eps, inputs = call.args
        results: tuple[Any, ...] = call()
        ctx.count = len(inputs)
        ctx.wanted = sum(wants_gradient(tensor) << i for i, tensor in enumerate(inputs))
        save(ctx, *inputs, *results[1:])
        ctx.mark_non_differentiable(*results[1:])
        ctx.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(ctx: Any, grad: Any, *_: Any) -> tuple[list[Any]]:
        if grad is None:
            return ([None] * (1 + ctx.wanted.bit_count()),)
        saved = restore(ctx)
        inputs, statistics = saved[: ctx.count], saved[ctx.count :]
        reason = "gradients that are differentiated again"
        if not paddle.is_grad_enabled():
            launcher = _launchers(ctx.norm, _result_dtype(inputs)).backward
            tensors = (None, None, *inputs, None, *statistics, grad)
            try:
                return ([None, *launcher.run(-1, True, ctx.wanted, _ALL_SLOTS, *tensors, ctx.eps)],)
            except UnavailableError as error:
                reason = f"the gradient of a norm: {error}"
        count_fallback(reason)
        return ([None, *_plain_backward(ctx.norm, ctx.eps, inputs, grad)],)


def _normalize(norm: Norm, eps: float, *inputs: Any) -> Sequence[Any]:
    eps, reason = number("eps", eps), uncovered(*inputs)
    width = list(inputs[0].shape)[-1:]
    for name, tensor in zip(("scale", "bias"), inputs[1:], strict=False):
        if tensor is not None and width != [-1] and list(tensor.shape) != width:
            raise ValueError(f"'{name}' must have shape {width}, not {list(tensor.shape)}")
    if reason is None:
        call = functools.partial(_launch, norm, eps, inputs)
        tracked = [tensor for tensor in inputs if wants_gradient(tensor)]
        try:
            if tracked and paddle.is_grad_enabled():
                return tuple(_Normalize.apply([_Anchor.apply(*tracked), *tracked], call))
            return call()
        except UnavailableError as error:
            reason = f"a norm: {error}"
    count_fallback(reason)
    return _plain_forward(norm, eps, inputs)


# dy2static is to run this as it is, rather than rewrite its source.
_normalize = paddle.jit.marker.unified(_normalize, for_sot=False)

FUSED_LN, FAST_LN, FUSED_RMS_NORM = Norm(True, True), Norm(True, False), Norm(False, True)


def fused_ln(x: Any, scale: Any, bias: Any, eps: float) -> tuple[Any, ...]:
    """(y, mean, invvar), the last two flat. Rounds to the dtype of `scale` before scaling too."""
    return tuple(_normalize(FUSED_LN, eps, x, scale, bias))


def fast_ln(x: Any, scale: Any, bias: Any, eps: float) -> tuple[Any, ...]:
    """As `fused_ln`, but rounds once."""
    return tuple(_normalize(FAST_LN, eps, x, scale, bias))


def fused_rms_norm(x: Any, scale: Any, eps: float) -> tuple[Any, Any]:
    """(y, invvar), the last shaped as x without its last axis. Rounds as `fused_ln` does."""
    y, invvar = _normalize(FUSED_RMS_NORM, eps, x, scale)
    return y, invvar.reshape(x.shape[:-1] if paddle.in_dynamic_mode() else paddle.shape(x)[:-1])


# ---- Layers


class _LastAxisNorm(paddle.nn.layer.norm.LayerNorm):  # type: ignore[misc]
    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        epsilon: float = 1e-5,
        weight_attr: Any = None,
        bias_attr: Any = None,
        name: str | None = None,
    ) -> None:
        if isinstance(normalized_shape, Sequence) and len(normalized_shape) != 1:
            raise ValueError(f"'normalized_shape' must have one dimension, not {normalized_shape}")
        super().__init__(
            normalized_shape, epsilon, weight_attr=weight_attr, bias_attr=bias_attr, name=name
        )


class FusedLayerNorm(_LastAxisNorm):
    """`paddle.nn.LayerNorm` over the last axis, by `fused_ln`."""

    __module__ = "normforge.paddle"

    def forward(self, input: Any) -> Any:
        return fused_ln(input, self.weight, self.bias, self._epsilon)[0]


class FastLayerNorm(_LastAxisNorm):
    """`paddle.nn.LayerNorm` over the last axis, by `fast_ln`."""

    __module__ = "normforge.paddle"

    def forward(self, input: Any) -> Any:
        return fast_ln(input, self.weight, self.bias, self._epsilon)[0]


class FusedRMSNorm(_LastAxisNorm):
    """RMSNorm over the last axis, by `fused_rms_norm`. It has no bias."""

    __module__ = "normforge.paddle"

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        epsilon: float = 1e-5,
        weight_attr: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(normalized_shape, epsilon, weight_attr, False, name)

    def forward(self, input: Any) -> Any:
        return _normalize(FUSED_RMS_NORM, self._epsilon, input, self.weight)[0]
