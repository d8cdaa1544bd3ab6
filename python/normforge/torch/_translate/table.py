"""What each ATen operation computes. Its row takes the arguments in the order of its schema.

An operation that has no row, and that PyTorch defines by others, is read as those.
"""

import functools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import torch

from .._functional import default_eps_of
from .dimensions import (
    TWO,
    Dimension,
    Factor,
    UntranslatableError,
    broadcast,
    fixed,
    flattened,
    new_dimension,
    unify,
)
from .terms import Array, Norm, Term, call, constant, placed, rounded
from .values import Operation, Value


class Place(NamedTuple):
    """The result that a row is asked for."""

    operation: Operation
    result: Value
    pair: Factor  # the region's one way of taking channels in twos

    def new_shape(self) -> tuple[Dimension, ...]:
        return tuple(map(new_dimension, self.result.shape))


class Row(NamedTuple):
    make: Callable[..., Array]  # from a Place and the arguments, with an Array for each tensor
    passes: float = 1  # what PyTorch's operator costs, in trips over its tensors
    is_view: bool = False
    logical: bool = False  # it may give a condition
    applies: Callable[..., Any] = lambda *_: True  # of the arguments, with a Value for each tensor
    halves: bool = False  # a view that takes one element of each pair


ROWS: dict[str, Row] = {}  # by name and overload, or by name alone; that of `add_` is add's


def _define(names: str, make: Callable[..., Array], **details: Any) -> None:
    ROWS.update(dict.fromkeys(names.split(), Row(make, **details)))


# ---- Pointwise operations, on terms


def _operand(at: Place, index: int, given: Any, exact: Collection[int] | None) -> Any:
    """PyTorch rounds a number, or a wider tensor of no dimensions, to a result of 16 bits.

    It spares the arguments that `exact` lists, or with None all of them. A GPU spares numbers.
    """
    original, dtype = at.operation.arguments[index], at.result.dtype
    is_spared = exact is None or index in exact or dtype.itemsize != 2
    if isinstance(given, Array):
        is_wider = original.dtype not in (dtype, torch.bool)
        return rounded(given.term, dtype) if is_wider and not is_spared else given.term
    if not isinstance(given, int | float):
        return given
    is_spared |= at.result.device.type != "cpu"
    return constant(given) if is_spared else rounded(constant(given), dtype)


def _pointwise(
    names: str, formula: Callable[..., Term], exact: Collection[int] | None = None, **details: Any
) -> None:
    def make(at: Place, *arguments: Any) -> Array:
        shape = broadcast([each.shape for each in arguments if isinstance(each, Array)])
        terms = [_operand(at, index, each, exact) for index, each in enumerate(arguments)]
        return Array(formula(*terms), shape)

    _define(names, make, **details)


def _function(name: str) -> Callable[..., Term]:
    return lambda *args: call(name, *args)


def _where(
    test: str, a: Term, b: Term | float, then: Term | float, otherwise: Term | float
) -> Term:
    return call("where", call(test, a, b), then, otherwise)


@functools.cache
def _bounds_pass_gradient() -> bool:
    """Whether clamp gives one to an element that is at a bound, as only older releases do."""
    with torch._C._DisableTorchDispatch(), torch.inference_mode(False), torch.enable_grad():
        one = torch.ones((), device="cpu", requires_grad=True)
        backward: Any = one.clamp(1).grad_fn
        return bool(backward(one.detach()))


def _clamp(x: Term, low: Term | None, high: Term | None = None) -> Term:
    below, above = ("lt", "gt") if _bounds_pass_gradient() else ("le", "ge")
    x = x if low is None else _where(below, x, low, low, x)
    return x if high is None else _where(above, x, high, high, x)


def _divide(a: Term, b: Term, rounding: str | None = None) -> Term:
    return call("//", a, b) if rounding else a / b


def _elu(x: Term, alpha: Term, scale: Term, input_scale: Term) -> Term:
    return _where("gt", x, 0, x * scale, call("expm1", x * input_scale) * (alpha.data * scale.data))


def _softplus(x: Term, beta: Term, threshold: Term) -> Term:
    return _where("gt", x * beta, threshold, x, call("log1p", call("exp", x * beta)) / beta)


def _log_sigmoid(x: Term) -> Term:
    return call("min", x, 0) - call("log1p", call("exp", -call("abs", x)))


def _lerp(start: Term, end: Term, weight: Term) -> Term:
    """It starts from the nearer end, so that both are exact."""
    from_start, from_end = start + (end - start) * weight, end + (end - start) * (weight - 1)
    if weight.op == "constant":
        return from_start if abs(weight.data) < 0.5 else from_end
    return _where("lt", call("abs", weight), 0.5, from_start, from_end)


def _has_no_gradient(old: Value, *_: Any) -> bool:
    """PyTorch gives one of zeros to a tensor that is overwritten, where a kernel has no input."""
    return not old.requires_grad


for _name in ("abs", "floor", "copysign", "sqrt", "rsqrt", "exp", "expm1", "log", "log1p"):
    _pointwise(_name, _function(_name))
for _name in ("tanh", "sigmoid", "erf", "sin", "cos", "atan"):
    _pointwise(_name, _function(_name))
for _name in ("silu", "mish"):
    _pointwise(_name, _function(_name), passes=1.2)

_pointwise("add", lambda a, b, alpha: a + b * alpha, exact=())
_pointwise("sub", lambda a, b, alpha: a - b * alpha, exact=())
_pointwise("rsub", lambda a, b, alpha: b - a * alpha, exact=())
_pointwise("mul", lambda a, b: a * b, exact=[1])
_pointwise("div", _divide, exact=[1], applies=lambda _a, _b, rounding=None: rounding != "trunc")
_pointwise("remainder", _function("%"), exact=())
_pointwise("neg", lambda x: -x)
_pointwise("reciprocal", lambda x: constant(1) / x)
_pointwise("pow", _function("pow"), exact=())
_pointwise("exp2", lambda x: call("pow", 2, x))
_pointwise("lerp", _lerp)
_pointwise("addcmul", lambda x, a, b, value: x + a * value * b)
_pointwise("addcdiv", lambda x, a, b, value: x + a * value / b)
_pointwise("maximum", _function("max"))
_pointwise("minimum", _function("min"))
_pointwise("ceil", lambda x: -call("floor", -x))
_pointwise("sign sgn", lambda x: _where("gt", x, 0, 1, _where("lt", x, 0, -1, 0)))
_pointwise("log2", lambda x: call("log", x) * (1 / math.log(2)))
_pointwise("log10", lambda x: call("log", x) * (1 / math.log(10)))
_pointwise("clamp.default clamp_min.default", _clamp, exact=())
_pointwise("clamp_max.default", lambda x, high: _clamp(x, None, high), exact=())
_pointwise(
    "hardtanh", lambda x, low, high: _where("le", x, low, low, _where("ge", x, high, high, x))
)
_pointwise("threshold", lambda x, bound, value: _where("le", x, bound, value, x))
_pointwise("relu", _function("relu"))
_pointwise("leaky_relu", lambda x, slope: _where("gt", x, 0, x, x * slope))
_pointwise("_prelu_kernel", lambda x, slope: _where("gt", x, 0, x, x * slope))
_pointwise("gelu", lambda x, form: call("gelu_tanh" if form == "tanh" else "gelu", x), passes=1.5)
_pointwise("hardsigmoid", _function("hard_sigmoid"))
_pointwise("hardswish", _function("hard_swish"))
_pointwise("elu", _elu)
_pointwise("celu", lambda x, alpha: _elu(x, alpha, constant(1), constant(1 / alpha.data)))
_pointwise("log_sigmoid", _log_sigmoid, passes=1.5)
_pointwise("softplus", _softplus)
_pointwise("where.self", _function("where"))
_pointwise("masked_fill", lambda x, mask, value: call("where", mask, value, x))
_pointwise("clone", lambda x, _format: x, logical=True)
_pointwise("copy", lambda _old, new, _non_blocking: new, applies=_has_no_gradient)
_pointwise("_to_copy", lambda x, *_: x)
_pointwise("zero", lambda _: constant(0), applies=_has_no_gradient)
_pointwise("zeros_like", lambda *_: constant(0))
_pointwise("ones_like", lambda *_: constant(1))
_pointwise("full_like", lambda _x, value, *_: value)
_pointwise("scalar_tensor", lambda value, *_: value)
_pointwise(
    "dropout",
    lambda x, p, _train: call("dropout", x, data=p.data),
    passes=4,
    applies=lambda _x, p, train: train and 0 < p < 1,
)


def _comparison(name: str) -> Callable[..., Array]:
    """Both sides are first rounded to the dtype that PyTorch compares them in."""

    def make(at: Place, *sides: Array | float) -> Array:
        ranked = [value for value in at.operation.operands if value.shape] or at.operation.operands
        dtype = torch.promote_types(ranked[0].dtype, ranked[-1].dtype)
        if not dtype.is_floating_point:
            raise UntranslatableError("it compares conditions")
        terms = [each.term if isinstance(each, Array) else constant(each) for each in sides]
        shape = broadcast([each.shape for each in sides if isinstance(each, Array)])
        return Array(call(name, *[rounded(term, dtype) for term in terms]), shape)

    return make


def _of_conditions(*arguments: Any) -> bool:
    return all(isinstance(each, Value) and each.dtype is torch.bool for each in arguments)


for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    _define(_name, _comparison(_name), logical=True)
for _name, _operator in (("and", "&"), ("or", "|"), ("not", "~")):
    _names = f"logical_{_name} bitwise_{_name}"
    _pointwise(_names, _function(_operator), logical=True, applies=_of_conditions)
_pointwise("isnan", lambda x: call("ne", x, x), logical=True)
_pointwise("isinf", lambda x: call("eq", call("abs", x), math.inf), logical=True)


# ---- Reductions


def _reduced(
    x: Array, dims: int | Sequence[int] | None, keep: bool
) -> tuple[Dimension, tuple[Dimension, ...]]:
    """What is reduced, and the shape that is left."""
    rank = len(x.shape)
    chosen = [dims] if isinstance(dims, int) else dims or range(rank)
    chosen = [dim % rank for dim in chosen] if rank else []
    over = flattened(x.shape[dim] for dim in chosen)
    if not over:
        raise UntranslatableError("it reduces a single element")
    kept = [dim for dim in range(rank) if keep or dim not in chosen]
    return over, tuple(() if dim in chosen else x.shape[dim] for dim in kept)


def _reduction(name: str) -> Callable[..., Array]:
    def make(at: Place, x: Array, dims: Any = None, keep: bool = False, *_: Any) -> Array:
        over, shape = _reduced(x, None if isinstance(dims, torch.dtype) else dims, keep)
        is_cast = at.result.dtype is not at.operation.operands[0].dtype
        term = rounded(x.term, at.result.dtype) if is_cast else x.term
        return Array(call(name, term, over=over), shape)

    return make


def _root(square: Term) -> Term:
    """PyTorch gives a length of 0 no gradient."""
    return _where("eq", square, 0, 0, call("sqrt", square))


def _spread(finish: Callable[[Term], Term]) -> Callable[..., Array]:
    def make(at: Place, x: Array, dims: Any, correction: float | None, keep: bool) -> Array:
        over, shape = _reduced(x, dims, keep)
        mean = call("reduce_mean", x.term, over=over)
        if at.result is not at.operation.results[0]:
            return Array(mean, shape)
        centred = x.term - mean
        count = Term("size", over=over) - (1 if correction is None else correction)
        return Array(finish(call("reduce_sum", centred * centred, over=over) / count), shape)

    return make


def _length(_: Place, x: Array, order: float, dims: Any, keep: bool, _dtype: Any) -> Array:
    over, shape = _reduced(x, dims, keep)
    if order == 1:
        return Array(call("reduce_sum", call("abs", x.term), over=over), shape)
    return Array(_root(call("reduce_sum", x.term * x.term, over=over)), shape)


def _softmax(finish: Callable[[Term, Term], Term]) -> Callable[..., Array]:
    def make(_: Place, x: Array, dim: int, _widens: bool) -> Array:
        over = _reduced(x, dim, True)[0]
        shifted = x.term - call("detach", call("reduce_max", x.term, over=over))
        return Array(finish(shifted, call("reduce_sum", call("exp", shifted), over=over)), x.shape)

    return make


def _pool(at: Place, x: Array, size: Sequence[int]) -> Array:
    return _reduction("reduce_mean")(at, x, range(-len(size), 0), True)


def _is_global(_x: Value, size: Sequence[Any]) -> bool:
    return all(isinstance(extent, int) and extent == 1 for extent in size)


def _is_usual(_x: Value, _dims: Any, correction: Any, _keep: bool) -> bool:
    """A larger correction may exceed the count."""
    return correction is None or correction <= 1


_define("sum", _reduction("reduce_sum"))
_define("mean", _reduction("reduce_mean"))
_define("amax max.default", _reduction("reduce_max"))
_define("amin min.default", _reduction("reduce_min"))
_define("logsumexp", _reduction("log_sum_exp"), passes=4)
_define("var.correction var_mean.correction", _spread(lambda v: v), passes=3, applies=_is_usual)
_define("std.correction std_mean.correction", _spread(_root), passes=3, applies=_is_usual)
_define("linalg_vector_norm", _length, passes=2, applies=lambda _x, order, *_: order in (1, 2))
_define("_softmax", _softmax(lambda x, total: call("exp", x) * (constant(1) / total)), passes=1.2)
_define("_log_softmax", _softmax(lambda x, total: x - call("log", total)), passes=1.2)
_define("adaptive_avg_pool2d adaptive_avg_pool3d", _pool, applies=_is_global)


# ---- Norms


def _affine(
    term: Term, shape: Sequence[Dimension], weight: Array | None, bias: Array | None
) -> Term:
    """`shape` is that of the parameters."""
    for parameter in filter(None, (weight, bias)):
        unify(flattened(shape), flattened(parameter.shape))
    term = term * weight.term if weight else term
    return term + bias.term if bias else term


def _normalized(x: Array, over: Dimension, norm: Norm) -> Term:
    if not over:
        raise UntranslatableError("it normalizes a single element")
    return call("normalize", x.term, data=norm, over=over)


def _layer_norm(
    _: Place, x: Array, size: Any, weight: Any, bias: Any, eps: float, *_rest: Any
) -> Array:
    last = x.shape[-len(size) :]
    term = _normalized(x, flattened(last), Norm(True, eps))
    return Array(_affine(term, last, weight, bias), x.shape)


def _rms_norm(at: Place, x: Array, size: Any, weight: Any, eps: float | None) -> Array:
    last = x.shape[-len(size) :]
    eps = default_eps_of(at.operation.operands[0].dtype) if eps is None else eps
    term = _normalized(x, flattened(last), Norm(False, eps))
    return Array(_affine(term, last, weight, None), x.shape)


def _group_norm(
    at: Place, x: Array, groups: int, weight: Any, bias: Any, eps: float, *_: Any
) -> Array:
    size = at.result.shape[1].over(fixed(groups))
    if not size:
        raise UntranslatableError("the number of its channels varies")
    members = new_dimension(size)
    unify(x.shape[1], new_dimension(fixed(groups)) + members)
    term = _normalized(x, members + flattened(x.shape[2:]), Norm(True, eps))
    return Array(_affine(term, x.shape[1:2], weight, bias), x.shape)


def _channel_norm(over_samples: bool) -> Callable[..., Array]:
    def make(at: Place, x: Array, weight: Any, bias: Any, *rest: Any) -> Array:
        mean, variance, training, momentum, eps = rest[:5]
        channels, over = x.shape[1], flattened(x.shape[:1] * over_samples + x.shape[2:])
        for state in filter(None, (mean, variance)):
            unify(channels, flattened(state.shape))
        if not training:
            term = (x.term - mean.term) * call("rsqrt", variance.term + eps)
        elif over_samples:
            states = at.operation.arguments[3], at.operation.arguments[4]
            term = _normalized(x, over, Norm(True, eps, momentum, states))
        else:
            term = _normalized(x, over, Norm(True, eps))
        return Array(_affine(term, [channels], weight, bias), x.shape)

    return make


def _keeps_no_statistics(*arguments: Any) -> bool:
    return not arguments[5] or arguments[3:5] == (None, None)


_define("layer_norm", _layer_norm, passes=1.5)
_define("rms_norm", _rms_norm, passes=3)
_define("group_norm", _group_norm, passes=2)
_define("batch_norm", _channel_norm(True), passes=2)
_define("instance_norm", _channel_norm(False), passes=3, applies=_keeps_no_statistics)


# ---- Views


def _view(names: str, make: Callable[..., Array], **details: Any) -> None:
    _define(names, make, is_view=True, logical=True, passes=0, **details)


def _reshape(at: Place, x: Array, *_: Any) -> Array:
    shape = at.new_shape()
    unify(flattened(x.shape), flattened(shape))
    return Array(x.term, shape)


def _permute(_: Place, x: Array, order: Sequence[int]) -> Array:
    return Array(x.term, tuple(x.shape[dim] for dim in order))


def _transpose(at: Place, x: Array, first: int = 0, second: int = -1) -> Array:
    order = list(range(len(x.shape)))
    if order:
        order[first], order[second] = order[second], order[first]
    return _permute(at, x, order)


def _expand(at: Place, x: Array, *_: Any) -> Array:
    return Array(x.term, broadcast([x.shape, at.new_shape()]))


_view("view.default _unsafe_view _reshape_alias unsqueeze squeeze alias", _reshape)
_view("permute", _permute)
_view("transpose t", _transpose)
_view("expand", _expand)
_view("detach", lambda _, x: Array(call("detach", x.term), x.shape))


# ---- Halves of the channels: a dimension's first and second, or its even and odd elements


def _half(at: Place, x: Array, dim: int, side: int, interleaved: bool = False) -> Array:
    shape = list(x.shape)
    size = at.operation.operands[0].shape[dim].example // 2
    shape[dim] = new_dimension(fixed(size))
    unify(x.shape[dim], (*shape[dim], at.pair) if interleaved else (at.pair, *shape[dim]))
    return _reshape(at, Array(call("half", x.term, data=side), tuple(shape)))


def _side_of(x: Value, dim: int, start: Any, end: Any, step: Any) -> int | None:
    bounds_vary = any(isinstance(n, torch.SymInt) for n in (start, end, step))
    if bounds_vary or not x.shape[dim].is_fixed:
        return None
    whole = range(x.shape[dim].example)
    middle = len(whole) // 2
    halves = [whole[:middle], whole[middle:]] if step == 1 else [whole[::2], whole[1::2]]
    taken = whole[start:end:step]
    return halves.index(taken) if len(whole) % 2 == 0 and taken in halves else None


def _slice(at: Place, x: Array, dim: int, *bounds: Any) -> Array:
    side = _side_of(at.operation.operands[0], dim, *bounds)
    assert side is not None
    return _half(at, x, dim, side, bounds[-1] != 1)


def _piece(dim_at: int) -> Callable[..., Array]:
    def make(at: Place, x: Array, *rest: Any) -> Array:
        return _half(at, x, rest[dim_at], at.operation.results.index(at.result))

    return make


def _splits_evenly(x: Value, sizes: Any, dim: int) -> bool:
    sizes = sizes if isinstance(sizes, list | tuple) else [sizes] * 2
    is_fixed = x.shape[dim].is_fixed and all(isinstance(size, int) for size in sizes)
    return is_fixed and [2 * size for size in sizes] == [x.shape[dim].example] * 2


def _join(at: Place, halves: Sequence[Array], dim: int) -> Array:
    dim %= len(at.result.shape)
    shapes = [list(half.shape) for half in halves]
    for shape in shapes:
        shape[dim:dim] = [()] * (len(at.result.shape) - len(shape))  # for stack
    joined = list(broadcast(shapes))
    joined[dim] = (at.pair, *joined[dim])
    first, second = (placed(half.term, side) for side, half in enumerate(halves))
    return Array(call("where", Term("is_first"), first, second), tuple(joined))


def _are_two_alike(halves: Sequence[Value], _dim: int) -> bool:
    return len(halves) == 2 and halves[0].shape == halves[1].shape


_view("slice", _slice, halves=True, applies=lambda *given: _side_of(*given) is not None)
_view(
    "select.int",
    lambda at, x, dim, index: _half(at, x, dim, index % 2),
    halves=True,
    applies=lambda x, dim, index: x.shape[dim] == TWO and isinstance(index, int),
)
_view("split.Tensor split_with_sizes", _piece(1), halves=True, applies=_splits_evenly)
_view("unbind.int", _piece(0), halves=True, applies=lambda x, dim: x.shape[dim] == TWO)
JOINS = Row(_join, applies=_are_two_alike)
ROWS.update(cat=JOINS, stack=JOINS)
