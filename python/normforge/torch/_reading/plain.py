"""Recognises a plain norm, with its weight, bias and roundings, among the translator's terms.

Its kernel then has one spec however the module spells it out. That spec takes any width, saves its
statistics for backward, and is the one that stored packs and the wheel's kernels were built from.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from .._host import SPEC_DTYPES, round_step
from .._translate.dimensions import Factor, atoms_of
from .._translate.terms import Term, in_order
from .._translate.values import Value
from .._translate.walk import Walk

_F32 = torch.float32


class Plain(NamedTuple):
    norm: str  # a step of the spec language
    groups: int
    channel_dim: int
    eps: float
    weight: Value | None
    zero_centered: bool
    bias: Value | None
    normalized: torch.dtype  # what each stage is rounded to
    product: torch.dtype  # with the weight, where a bias follows
    result: torch.dtype

    @property
    def steps(self) -> str:
        """A change to this text loses every stored pack its kernels."""
        is_centred = self.norm in ("layer_norm", "group_norm")
        steps = f'backward = true, out_dtype = "{SPEC_DTYPES[self.result]}", {self.norm} {{'
        if self.norm == "group_norm":
            steps += f"groups = {self.groups}, "
        if self.normalized is _F32 and self.product is _F32:
            steps += "zero_centered = true}, " if self.zero_centered else "}, "
            if is_centred:
                return steps
        else:
            steps += f'affine = false}}, {round_step(self.normalized)}scale "gamma", '
            steps += round_step(self.product)
        return steps + 'bias "beta", ' * (is_centred or self.bias is not None)


# ---- Looking through roundings


def _exact(term: Term) -> Term:
    """Without the roundings that change no value."""
    if term.op != "round":
        return term
    inner = _exact(term.args[0])
    has = inner.data.dtype if inner.op == "input" else inner.data if inner.op == "round" else None
    return inner if term.data is _F32 or term.data is has else term


def _unrounded(term: Term) -> tuple[Term, torch.dtype]:
    term = _exact(term)
    return (_exact(term.args[0]), term.data) if term.op == "round" else (term, _F32)


def _operands(term: Term, op: str) -> list[Term]:
    """A statistic may be taken in 16 bits. A kernel takes it in f32, which is no less accurate."""
    term = _unrounded(term)[0]
    return [_unrounded(each)[0] for each in term.args] if term.op == op else []


def _factors(term: Term) -> list[tuple[Term, int]]:
    """Of a product that is not rounded on the way, each with its power: 1 or -1."""
    term = _exact(term)
    if term.op not in ("*", "/"):
        return [] if _is(term, 1) else [(term, 1)]
    sign = 1 if term.op == "*" else -1
    return _factors(term.args[0]) + [(each, sign * n) for each, n in _factors(term.args[1])]


def _is(term: Term, number: float) -> bool:
    return term.op == "constant" and term.data == number


def _beside_constant(term: Term) -> tuple[Term, float]:
    """The parts of a sum with a constant, which may be 0."""
    sides = sorted(_operands(term, "+"), key=lambda side: side.op == "constant")
    return (sides[0], sides[1].data) if sides and sides[1].op == "constant" else (term, 0.0)


# ---- The normalized value


class _Statistic(NamedTuple):
    norm: str
    over: list[Factor]
    eps: float


def _squared(term: Term) -> Term | None:
    if (sides := _operands(term, "pow")) and _is(sides[1], 2):
        return sides[0]
    sides = _operands(term, "*")
    return sides[0] if sides and sides[0] is sides[1] else None


def _mean(term: Term) -> tuple[Term, list[Factor], float | None] | None:
    """What is summed, over what, and how much less than their count it is divided by, if it is."""
    term = _unrounded(term)[0]
    if term.op in ("reduce_mean", "reduce_sum"):
        less = 0.0 if term.op == "reduce_mean" else None
        return _unrounded(term.args[0])[0], atoms_of(term.over), less
    sides = _operands(term, "/")
    if not sides or sides[0].op != "reduce_sum":
        return None
    over, count, less = atoms_of(sides[0].over), sides[1], 0.0
    if (parts := _operands(count, "-")) and parts[1].op == "constant":
        count, less = parts[0], parts[1].data
    is_count = count.op == "size" or (len(over) == 1 and _is(count, over[0].size.exact))
    return (_unrounded(sides[0].args[0])[0], over, less) if is_count else None


def _is_centred(term: Term, x: Term, over: Sequence[Factor]) -> bool:
    sides = _operands(term, "-")
    return bool(sides) and sides[0] is x and _mean(sides[1]) == (x, over, 0)


def _under_root(term: Term, power: int) -> Term | None:
    """v, if the term to this power is 1 / sqrt(v)."""
    if (sides := _operands(term, "/")) and _is(sides[0], 1):
        return _under_root(sides[1], -power)
    if (sides := _operands(term, "pow")) and _is(sides[1], -0.5 * power):
        return sides[0]
    return next(iter(_operands(term, "rsqrt" if power == 1 else "sqrt")), None)


def _written_out(top: Term, spread: Term, x: Term) -> _Statistic | None:
    """Of top / sqrt(spread)."""
    spread, eps = _beside_constant(spread)
    if not (mean := _mean(spread)) or not (deviation := _squared(mean[0])):
        return None
    over, less = mean[1:]
    forms = [
        "x" if each is x else "centred" if _is_centred(each, x, over) else ""
        for each in (_unrounded(top)[0], deviation)
    ]
    norm = {
        ("x", "x", 0.0): "rms_norm",
        ("x", "x", None): "l2_norm",
        ("centred", "centred", 0.0): "layer_norm",
        ("x", "centred", 1.0): "simple_norm",
    }.get((forms[0], forms[1], less))
    return _Statistic(norm, over, eps) if norm else None


def _statistic(factors: Sequence[tuple[Term, int]], x: Term) -> _Statistic | None:
    if len(factors) == 2:
        for (top, power), below in (factors, factors[::-1]):
            if power == 1 and (spread := _under_root(*below)):
                return _written_out(top, spread, x)
    if len(factors) != 1 or factors[0][1] != 1 or (term := factors[0][0]).op != "normalize":
        return None
    if _exact(term.args[0]) is not x or term.data.momentum is not None:
        return None
    norm = "layer_norm" if term.data.centred else "rms_norm"
    return _Statistic(norm, atoms_of(term.over), term.data.eps)


def _place(walk: Walk, x: Value, found: _Statistic, by_groups: bool) -> tuple[str, int, int] | None:
    """The step, its groups and its dimension. Some shapes suit both a row and a group norm."""
    dims, over = [walk.atoms(x, [dim]) for dim in range(len(x.shape))], set(found.over)
    rows = [dim for dim, atoms in enumerate(dims) if set(atoms) == over]
    if found.norm == "layer_norm" and len(dims) > 1 and (by_groups or not rows):
        groups = [atom for atom in dims[1] if atom not in over]
        rest = {*dims[1][len(groups) :], *(atom for atoms in dims[2:] for atom in atoms)}
        if over == rest and x.shape[1].is_fixed:
            count = 1
            for atom in groups:
                count *= atom.size.example
            return "group_norm", count, 1
    return (found.norm, 1, -1 if rows[0] == len(dims) - 1 else rows[0]) if rows else None


# ---- The weight and the bias


def _parameter(term: Term) -> Value | None:
    term = _exact(term)
    return term.data if term.op == "input" and term.data.is_weight else None


def _weight(term: Term) -> tuple[Value | None, bool]:
    """And whether 1 is added to it."""
    inner, offset = _beside_constant(term) if term.op == "+" else (term, 0)
    if offset == 1 and any(_parameter(each) for each in term.args):
        return _parameter(inner), True
    return _parameter(term), False


def recognise(walk: Walk, x: Value, by_groups: bool) -> Plain | None:
    """`by_groups` says that forward calls group_norm or instance_norm."""
    if len(walk.outputs) != 1 or x not in walk.inputs:
        return None
    ((y, (whole, _)),) = walk.outputs.items()
    inner, dtype = _unrounded(whole)
    term = inner if dtype is y.dtype else _exact(whole)
    weight, zero_centered, bias, normalized, product = None, False, None, _F32, _F32
    for first, second in (term.args, term.args[::-1]) if term.op == "+" else ():
        if not bias and (bias := _parameter(second)):
            term, product = _unrounded(first)
    factors = _factors(term)
    for each, power in list(factors):
        if not weight and power == 1 and _weight(each)[0]:
            weight, zero_centered = _weight(each)
            factors.remove((each, power))
    if len(factors) == 1 and factors[0][1] == 1:
        term, normalized = _unrounded(factors[0][0])
        factors = _factors(term)
    found = _statistic(factors, walk.arrays[x].term)
    if not found or not (place := _place(walk, x, found, by_groups)):
        return None
    inside = in_order(each for each, _ in factors)
    if not weight and any(_exact(each).op == "round" for each in inside):
        normalized = y.dtype if normalized is _F32 else normalized
    channels, dims = walk.atoms(x, [place[2]]), range(len(x.shape))
    if (
        (bias and not weight)
        or (zero_centered and (normalized, product) != (_F32, _F32))
        or any(walk.atoms(each) != channels for each in (weight, bias) if each)
        or any(walk.atoms(y, [dim]) != walk.atoms(x, [dim]) for dim in dims)
        or y.requires_grad != x.requires_grad
    ):
        return None
    return Plain(*place, found.eps, weight, zero_centered, bias, normalized, product, y.dtype)
