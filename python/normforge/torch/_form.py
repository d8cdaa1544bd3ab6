"""What another library's norm computes, as data, and the kernels that compute the same."""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from .. import _core
from .._definition import definition_of, key_of_steps
from .._stats import count_fallback
from ._apply import try_apply
from ._checks import portable_trace, uncovered
from ._eager import plan_call
from ._host import SPEC_DTYPES, host
from ._layout import arranged, channels_last_order, contiguous_order, permutations, result_order

# The dtypes of the input and of the parameters, and the device type whose autocast is on, or "".
Setting = tuple[torch.dtype, torch.dtype | None, str]


class Rounding(NamedTuple):
    """The dtype that each stage's value is rounded to."""

    normalized: torch.dtype
    product: torch.dtype  # with the weight, where a bias follows
    result: torch.dtype


class Form(NamedTuple):
    """A pickled model holds these, so a new field goes last and has a default."""

    norm: str  # a step of the spec language
    groups: int
    channel_dim: int
    weight: str  # the attribute that holds it, or ""
    bias: str
    zero_centered: bool
    eps: str | float  # an attribute, or a constant in the code
    width: int  # 0 for any
    ranks: tuple[int, ...] = ()
    layout: str = "contiguous"
    roundings: tuple[tuple[Setting, Rounding], ...] = ()
    stored_shape: tuple[int, ...] = ()  # of the weight and the bias, unless that is (width,)


def round_step(dtype: torch.dtype) -> str:
    return "" if dtype is torch.float32 else f'round "{SPEC_DTYPES[dtype]}", '


def _has_beta(form: Form) -> bool:
    return bool(form.bias) or form.norm in ("layer_norm", "group_norm")


def _steps(form: Form, rounding: Rounding) -> str:
    steps = f'backward = true, out_dtype = "{SPEC_DTYPES[rounding.result]}", {form.norm} {{'
    if form.norm == "group_norm":
        steps += f"groups = {form.groups}, "
    if rounding.normalized is torch.float32 and rounding.product is torch.float32:
        steps += "zero_centered = true}, " if form.zero_centered else "}, "
        if form.norm in ("layer_norm", "group_norm"):
            return steps
    else:
        steps += f'affine = false}}, {round_step(rounding.normalized)}scale "gamma", '
        steps += round_step(rounding.product)
    return steps + 'bias "beta", ' * _has_beta(form)


def autocast_on(x: Tensor) -> str:
    device = x.device.type
    return device if device in ("cpu", "cuda") and torch.is_autocast_enabled(device) else ""


class Runner:
    """Runs one form, and then an activation if one is given. Get one from `runner_of`."""

    def __init__(self, form: Form, activation: str) -> None:
        self.form, self.activation = form, activation
        self._weight, self._bias, self._eps = form.weight, form.bias, form.eps
        self._count = 2 + _has_beta(form)
        self._keys = {
            setting: key_of_steps(
                _steps(form, rounding) + (activation and round_step(rounding.result) + activation),
                form.norm,
            )
            for setting, rounding in form.roundings
        }
        self._try_launch = _core.Launcher(host.native, self._plan).offer

    def __reduce__(self) -> tuple[Any, ...]:
        return runner_of, (self.form, self.activation)

    def run(self, module: nn.Module, x: Any) -> Tensor | None:
        """None, counted as a fallback, if the form may not hold for the call or has no kernel."""
        table, weight, bias = module._parameters, None, None
        if name := self._weight:  # the table is much quicker to read than an attribute
            weight = table[name] if name in table else getattr(module, name, None)
        if name := self._bias:
            bias = table[name] if name in table else getattr(module, name, None)
        eps = getattr(module, self._eps, None) if isinstance(self._eps, str) else self._eps
        if not is_dynamo_compiling():
            casting = torch.is_autocast_enabled("cpu")  # the launcher knows only of CUDA's
            results = (
                self._try_launch(casting, x, weight, bias, eps)
                if self._count == 3
                else self._try_launch(casting, x, weight, eps)
            )
            if results is not None:
                return results[0]  # type: ignore[no-any-return]
        tool = portable_trace()
        is_known = not tool and isinstance(eps, (float, int))
        if is_known and (key := self._key_for(x, (weight, bias))):
            return self._try_apply(key, x, [weight, bias], float(eps))  # type: ignore[arg-type]
        if not is_dynamo_compiling():
            count_fallback(
                tool or f"calls of {type(module).__name__} with another dtype, device or shape"
            )
        return None

    def _key_for(self, x: Any, parameters: Sequence[Any]) -> str | None:
        form = self.form
        given = parameters[: bool(form.weight) + bool(form.bias)]
        if not all([isinstance(tensor, Tensor) for tensor in (x, *given)]) or uncovered(
            (x, *given)
        ):
            return None
        if x.ndim not in form.ranks or (form.width and x.shape[form.channel_dim] != form.width):
            return None
        dtype, shape = given[0].dtype if given else None, form.stored_shape or (form.width,)
        if any([tensor.dtype != dtype or tuple(tensor.shape) != shape for tensor in given]):
            return None
        return self._keys.get((x.dtype, dtype, autocast_on(x)))

    def _order(self, shape: Sequence[int], strides: Sequence[int], on_cpu: bool) -> list[int]:
        return result_order(self.form.layout, shape, strides, self.form.channel_dim, on_cpu)

    def _kernel_layout(self, shape: Sequence[int], order: Sequence[int]) -> bool | None:
        """The `channels_last` whose result has this order, if either has."""
        if order == channels_last_order(shape, self.form.channel_dim):
            return True
        return False if order == contiguous_order(shape) else None

    def _try_apply(
        self, key: str, x: Tensor, parameters: list[Tensor | None], eps: float
    ) -> Tensor | None:
        dim, parameters = self.form.channel_dim, parameters[: self._count - 1]
        if (
            self.form.stored_shape
        ):  # which need not broadcast, as the norm's own code may reshape it
            parameters = [None if tensor is None else tensor.flatten() for tensor in parameters]
        order = self._order(x.shape, x.stride(), x.is_cpu)
        channels_last = self._kernel_layout(x.shape, order)
        if channels_last is not None:
            return try_apply(key, [x, *parameters], [eps], dim, channels_last)
        if self.form.norm != "group_norm" and order[-1] == dim % x.ndim:
            forth, back = permutations(order, x.ndim)  # such as the heads of a transposed query
            y = try_apply(key, [x.permute(forth), *parameters], [eps], -1, True)
            return None if y is None else y.permute(back)
        y = try_apply(key, [x, *parameters], [eps], dim)
        return None if y is None else arranged(y, order)

    def _plan(self, given: tuple[Any, ...], raw: Sequence[Any], threads: int) -> Any:
        """For (casting, x, parameters..., eps). None leaves the call to Python."""
        x = given[1]
        key = self._key_for(x, given[2:-1])
        if key is None:
            return None
        last = self._kernel_layout(x.shape, self._order(x.shape, x.stride(), x.is_cpu))
        if last is None:
            return None
        return plan_call(definition_of(key), (self.form.channel_dim, last), given, raw, threads)


_runners = weakref.WeakValueDictionary[tuple[Form, str], Runner]()


def runner_of(form: Form, activation: str) -> Runner:
    """Modules share one, and its plans, for as long as any of them lives. Pickles name this."""
    key = form, activation
    return _runners.get(key) or _runners.setdefault(key, Runner(form, activation))
