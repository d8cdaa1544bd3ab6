"""What one element of a tensor is, as an expression of the spec language."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from operator import add, mul, neg, pos, sub
from typing import Any, NamedTuple

import torch

from .dimensions import Dimension, UntranslatableError

# What is worked out here if it has only constants.
_FOLDS: dict[str, Callable[..., float]] = {"+": add, "-": sub, "*": mul, "neg": neg, "detach": pos}


@dataclass(frozen=True, eq=False)
class Term:
    """`op` is one of Lua's operators, a function of the spec language, or one of these:

    constant, input, round: `data` is the number, the tensor's Value, or the dtype.
    normalize: `data` is a Norm.
    half: the first (0) or second (1) of each pair of elements, until `placed` has resolved it.
    is_first: whether the element is the first of its pair.
    """

    op: str
    args: tuple["Term", ...] = ()
    data: Any = None
    over: Dimension = ()  # what a reduction, a norm or `size` covers

    def __add__(self, other: "Term | float") -> "Term":
        return self if _is(other, 0) else call("+", self, other)

    def __sub__(self, other: "Term | float") -> "Term":
        return self if _is(other, 0) else call("-", self, other)

    def __mul__(self, other: "Term | float") -> "Term":
        return self if _is(other, 1) else call("*", self, other)

    def __truediv__(self, other: "Term | float") -> "Term":
        return self if _is(other, 1) else call("/", self, other)

    def __neg__(self) -> "Term":
        return call("neg", self)


class Norm(NamedTuple):
    centred: bool
    eps: float
    momentum: float | None = None  # of a batch norm
    states: tuple[Any, Any] = (None, None)  # the Values of its running mean and variance


class Array(NamedTuple):
    """A tensor in a region."""

    term: Term
    shape: tuple[Dimension, ...]


def _is(value: Term | float, number: float) -> bool:
    return (value.data if isinstance(value, Term) and value.op == "constant" else value) == number


def constant(value: Term | float) -> Term:
    return value if isinstance(value, Term) else Term("constant", data=float(value))


def call(op: str, *args: Term | float, data: Any = None, over: Dimension = ()) -> Term:
    terms = tuple(map(constant, args))
    if any(term.op != "constant" for term in terms):
        return Term(op, terms, data, over)
    if op not in _FOLDS:
        raise UntranslatableError("it computes with constants alone")
    return constant(_FOLDS[op](*[term.data for term in terms]))


def rounded(term: Term, dtype: torch.dtype) -> Term:
    if term.op == "constant":
        with torch._C._DisableTorchDispatch():
            exact = torch.tensor(term.data, dtype=torch.float64, device="cpu")
            return constant(exact.to(dtype).item())
    is_exact = term.op == "round" and dtype in (term.data, torch.float32)
    return term if is_exact or dtype is torch.bool else call("round", term, data=dtype)


def in_order(terms: Iterable[Term]) -> Iterator[Term]:
    """These and all that they depend on, each once and after its arguments."""
    seen: set[Term] = set()

    def visit(term: Term) -> Iterator[Term]:
        if term not in seen:
            seen.add(term)
            for argument in term.args:
                yield from visit(argument)
            yield term

    for term in terms:
        yield from visit(term)


def placed(term: Term, side: int) -> Term:
    """A term that is made of halves, as the first or second element of a pair computes it."""
    done: dict[Term, Term] = {}
    for each in in_order([term]):
        args = tuple(done[argument] for argument in each.args)
        if each.op == "half":
            done[each] = args[0] if each.data == side else Term("swap", args)
        elif each.over and args != each.args:
            raise UntranslatableError("it reduces half of the channels")
        else:
            done[each] = each if args == each.args else replace(each, args=args)
    return done[term]
