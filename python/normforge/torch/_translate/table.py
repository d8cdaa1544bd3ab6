"""What each ATen operation computes. Its row takes the arguments in the order of its schema.

An operation that has no row, and that PyTorch defines by others, is read as those.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from .._functional import default_eps_of
from .dimensions import (
    TWO,
    Dimension,
    Factor,
    UntranslatableError,
    broadcast,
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


def _is_number(value: object) -> bool:
    return isinstance(value, int | float)


# ---- Pointwise operations, on terms


def _pointwise(names: str, formula: Callable[..., Term], **details: Any) -> None:
    def make(_: Place, *arguments: Any) -> Array:
        shape = broadcast([each.shape for each in arguments if isinstance(each, Array)])
        terms = [
            each.term if isinstance(each, Array) else constant(each) if _is_number(each) else each
            for each in arguments
        ]
        return Array(formula(*terms), shape)

    _define(names, make, **details)


def _function(name: str) -> Callable[..., Term]:
    return lambda *args: call(name, *args)


def _where(
    test: str, a: Term, b: Term | float, then: Term | float, otherwise: Term | float
) -> Term:
    return call("where", call(test, a, b), then, otherwise)


def _clamp(x: Term, low: Term | None, high: Term | None = None) -> Term:
    x = x if low is None else _where("lt", x, low, low, x)
    return x if high is None else _where("gt", x, high, high, x)


def _divide(a: Term, b: Term, rounding: str | None = None) -> Term:
    return call("//", a, b) if rounding else a / b


def _elu(x: Term, alpha: Term, scale: Term, input_scale: Term) -> Term:
    return _where("gt", x, 0, x * scale, call("expm1", x * input_scale) * (alpha.data * scale.data))


def _softplus(x: Term, beta: Term, threshold: Term) -> Term:
    return _where("gt", x * beta, threshold, x, call("log1p", call("exp", x * beta)) / beta)


for _name in ("abs", "floor", "copysign"):
    _pointwise(_name, _function(_name))
for _name in "sqrt rsqrt exp expm1 log log1p tanh sigmoid erf sin cos atan silu mish".split():  # noqa: SIM905
    _pointwise(_name, _function(_name), passes=1.2 if _name in ("silu", "mish") else 1)

_pointwise("add", lambda a, b, alpha: a + (b * alpha if alpha.data != 1 else b))
_pointwise("sub", lambda a, b, alpha: a - (b * alpha if alpha.data != 1 else b))
_pointwise("rsub", lambda a, b, alpha: b - a * alpha)
_pointwise("mul", lambda a, b: a * b)
_pointwise("div", _divide, applies=lambda _a, _b, rounding=None: rounding != "trunc")
_pointwise("remainder", _function("%"))
_pointwise("neg", lambda x: -x)
_pointwise("reciprocal", lambda x: constant(1) / x)
_pointwise("pow", _function("pow"))
_pointwise("addcmul", lambda x, a, b, value: x + a * value * b)
_pointwise("addcdiv", lambda x, a, b, value: x + a * value / b)
_pointwise("maximum", _function("max"))
_pointwise("minimum", _function("min"))
_pointwise("ceil", lambda x: -call("floor", -x))
_pointwise("sign sgn", lambda x: _where("gt", x, 0, 1, _where("lt", x, 0, -1, 0)))
_pointwise("log2", lambda x: call("log", x) * (1 / math.log(2)))
_pointwise("log10", lambda x: call("log", x) * (1 / math.log(10)))
_pointwise("clamp.default clamp_min.default", _clamp)
_pointwise("clamp_max.default", lambda x, high: _clamp(x, None, high))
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
_pointwise("softplus", _softplus)
_pointwise("where.self", _function("where"))
_pointwise("masked_fill", lambda x, mask, value: call("where", mask, value, x))
_pointwise("clone", lambda x, _format: x, logical=True)
_pointwise("copy", lambda _old, new, _non_blocking: new)
_pointwise("_to_copy", lambda x, *_: x)
_pointwise("zeros_like zero", lambda *_: constant(0))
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
    _pointwise(
        f"logical_{_name} bitwise_{_name}",
        _function(_operator),
        logical=True,
        applies=_of_conditions,
    )
_pointwise("isnan", lambda x: call("ne", x, x), logical=True)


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
    left = [
        () if dim in chosen else each
        for dim, each in enumerate(x.shape)
        if keep or dim not in chosen
    ]
    return over, tuple(left)


def _reduction(name: str) -> Callable[..., Array]:
    def make(at: Place, x: Array, dims: Any = None, keep: bool = False, *_: Any) -> Array:
        over, shape = _reduced(x, None if isinstance(dims, torch.dtype) else dims, keep)
        is_narrower = at.result.dtype is not at.operation.operands[0].dtype
        term = rounded(x.term, at.result.dtype) if is_narrower else x.term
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
        centred, count = (
            x.term - mean,
            Term("size", over=over) - (1 if correction is None else correction),
        )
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


def _pool(at: Place, x: Array, _size: Any) -> Array:
    return _reduction("reduce_mean")(at, x, (-2, -1), True)


_define("sum", _reduction("reduce_sum"))
_define("mean", _reduction("reduce_mean"))
_define("amax", _reduction("reduce_max"))
_define("amin", _reduction("reduce_min"))
_define("logsumexp", _reduction("log_sum_exp"), passes=4)
_define("var.correction var_mean.correction", _spread(lambda variance: variance), passes=3)
_define("std.correction std_mean.correction", _spread(_root), passes=3)
_define("linalg_vector_norm", _length, passes=2, applies=lambda _x, order, *_: order in (1, 2))
_define("_softmax", _softmax(lambda x, total: call("exp", x) * (constant(1) / total)), passes=1.2)
_define("_log_softmax", _softmax(lambda x, total: x - call("log", total)), passes=1.2)
_define("adaptive_avg_pool2d", _pool, applies=lambda _x, size: list(size) == [1, 1])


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
    last, eps = (
        x.shape[-len(size) :],
        default_eps_of(at.operation.operands[0].dtype) if eps is None else eps,
    )
    term = _normalized(x, flattened(last), Norm(False, eps))
    return Array(_affine(term, last, weight, None), x.shape)


def _group_norm(
    at: Place, x: Array, groups: int, weight: Any, bias: Any, eps: float, *_: Any
) -> Array:
    count = TWO._make((groups, groups))
    members = new_dimension(at.result.shape[1].over(count) or count)
    unify(x.shape[1], new_dimension(count) + members)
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
            term = _normalized(
                x, over, Norm(True, eps, momentum, tuple(at.operation.arguments[3:5]))
            )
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
    shape[dim] = new_dimension(TWO._make((size, size)))
    unify(x.shape[dim], (*shape[dim], at.pair) if interleaved else (at.pair, *shape[dim]))
    return _reshape(at, Array(call("half", x.term, data=side), tuple(shape)))


def _side_of(x: Value, dim: int, start: Any, end: Any, step: Any) -> int | None:
    if not x.shape[dim].is_fixed or not all(
        n is None or isinstance(n, int) for n in (start, end, step)
    ):
        return None
    whole = range(x.shape[dim].example)
    halves = (
        [whole[: len(whole) // 2], whole[len(whole) // 2 :]]
        if step == 1
        else [whole[::2], whole[1::2]]
    )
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
