"""Writes a region as a spec. Equal regions get equal text, and so share a kernel."""

import math
from collections import Counter
from collections.abc import Mapping

import torch

from ..._frame import ALL_AXES, CHANNEL, GROUP, MEMBER, POSITION, SAMPLE
from .._host import SPEC_DTYPES
from .dimensions import UntranslatableError, atoms_of
from .layout import Layout, norm_steps
from .terms import Term, in_order
from .values import Value
from .walk import Walk

_OPERATORS = {"+": 2, "-": 2, "*": 3, "/": 3, "//": 3, "%": 3, "&": 1, "|": 0}  # by precedence
_UNARY, _ATOM = 4, 5
_REDUCTIONS = ("reduce_sum", "reduce_mean", "reduce_max", "reduce_min", "log_sum_exp")
_NEVER_PRODUCTS = ("input", "+", "-", "/", "where", "relu", "swap", *_REDUCTIONS)
_LONGEST_INLINE = 48
# The steps that need all of a kernel's axes, and why an argument that lacks one is refused.
_BROADCASTS = {
    "normalize": "it broadcasts the result of a norm",
    "dropout": "it broadcasts the result of a dropout",
    "swap": "it swaps the halves of a tensor that it broadcasts",
}


def _number(value: float) -> str:
    if math.isfinite(value):
        return repr(value).removesuffix(".0") if value else repr(value)
    return "0 / 0" if math.isnan(value) else "-math.huge" if value < 0 else "math.huge"


def _axis_names(axes: int, grouped: bool) -> list[str]:
    channels = {CHANNEL: "channel", GROUP: "group", MEMBER: "member" if grouped else "channel"}
    names = ["sample"] * bool(axes & SAMPLE) + ["position"] * bool(axes & POSITION)
    return [f'"{name}"' for name in names + ([channels[axes & CHANNEL]] if axes & CHANNEL else [])]


class Spec:
    """`inputs` has each input's axes, with x first. `text` is the spec, and `names` its tensors."""

    def __init__(self, walk: Walk, layout: Layout, inputs: Mapping[Value, int]) -> None:
        self._walk, self._layout, self._inputs = walk, layout, inputs
        self._grouped = bool(layout.atoms[GROUP])
        self._interleaved = layout.order[-1] is walk.pair
        self._lines: list[str] = []
        self._texts: dict[Term, tuple[str, int]] = {}  # with its precedence
        self._axes: dict[Term, int] = {}
        self._reduced: set[Term] = set()
        self._locals: dict[str, str] = {}  # by text
        self._norms = 0
        self.names = {value: f"in{i}" if i else "x" for i, value in enumerate(inputs)}
        self.outputs: dict[Value, str] = {}
        self.text = self._write()

    def _write(self) -> str:
        walk, layout = self._walk, self._layout
        whole = [v for v in walk.outputs if len(walk.atoms(v)) == len(layout.order)]
        y = whole[-1] if whole else None
        stored = {value: array.term for value, array in walk.outputs.items()}
        if y and stored[y].op == "round" and stored[y].data is y.dtype:
            stored[y] = stored[y].args[0]  # storing it rounds it
        needed = set(in_order(stored.values()))
        terms = [term for term in walk.terms if term in needed]
        uses = Counter(argument for term in walk.terms for argument in term.args)
        for term in terms:
            self._add(term, uses[term] > 1)
            for value in [each for each in stored if stored[each] is term and each is not y]:
                self._store(value, term)
        settings = [f'out_dtype = "{SPEC_DTYPES[y.dtype if y else torch.float32]}"']
        settings += [f"channels = {layout.extent(CHANNEL)}"]
        settings += [f"groups = {layout.extent(GROUP)}"] * self._grouped
        result = "x"
        if y:
            self.outputs[y], result = "y", self._texts[stored[y]][0]
        body = "".join(f"  {line}\n" for line in [*self._lines, f"return {result}"])
        return f"local function region(x)\n{body}end\n{', '.join(settings)}, region"

    def _local(self, text: str, name: str = "") -> tuple[str, int]:
        if text not in self._locals:
            self._locals[text] = name or f"v{len(self._lines) + 1}"
            self._lines.append(f"local {self._locals[text]} = {text}")
        return self._locals[text], _ATOM

    def _store(self, value: Value, term: Term) -> None:
        """What follows goes on from the stored value, which backward may then read."""
        axes = self._layout.axes_of(self._walk.atoms(value))
        stored = self._axes[term] if term in self._reduced else ALL_AXES
        if term.op == "constant" or stored & ~self._layout.empty != axes:
            raise UntranslatableError(
                "one of its results is smaller than the rest, with no reduction"
            )
        name = self.outputs[value] = f"out{len(self.outputs) + 1}"
        self._texts[term] = self._local(
            f'output({self._texts[term][0]}, "{name}", "{SPEC_DTYPES[value.dtype]}")', name
        )

    # ---- Terms

    def _add(self, term: Term, is_shared: bool) -> None:
        self._axes[term] = self._axes_of(term)
        if term.op in _REDUCTIONS or any(argument in self._reduced for argument in term.args):
            self._reduced.add(term)
        text, precedence = self._text_of(term)
        is_name = text.isidentifier() or term.op == "constant"
        is_once = term.op in ("normalize", "dropout")
        if not is_name and (is_shared or is_once or len(text) > _LONGEST_INLINE):
            text, precedence = self._local(text)
        self._texts[term] = text, precedence

    def _axes_of(self, term: Term) -> int:
        axes = 0
        for argument in term.args:
            axes |= self._axes[argument]
        if term.op in _BROADCASTS:
            if axes | self._layout.empty != ALL_AXES:
                raise UntranslatableError(_BROADCASTS[term.op])
            return ALL_AXES
        if term.op in ("input", "is_first"):
            return self._inputs[term.data] if term.data else MEMBER
        return axes & ~self._over(term)

    def _over(self, term: Term) -> int:
        axes = self._layout.axes_of(atoms_of(term.over))
        return axes | GROUP if axes & MEMBER and not self._grouped else axes

    def _operand(self, term: Term, least: int, in_sum: bool = False) -> str:
        """Rounding to f32 does one thing: it keeps a product from fusing into a sum."""
        text, precedence = self._texts[term]
        is_f32 = term.op == "round" and term.data is torch.float32
        if in_sum and is_f32 and term.args[0].op not in _NEVER_PRODUCTS:
            return text if text in self.outputs.values() else f'round({text}, "f32")'
        return text if precedence >= least else f"({text})"

    def _input(self, value: Value) -> tuple[str, int]:
        name = self.names[value]
        arguments = [f'"{name}"', *_axis_names(self._inputs[value], self._grouped)]
        return (name, _ATOM) if name == "x" else self._local(f"input({', '.join(arguments)})", name)

    def _text_of(self, term: Term) -> tuple[str, int]:
        op, args = term.op, term.args
        if op == "constant":
            text = _number(term.data)
            return text, 0 if text.startswith("-") or math.isnan(term.data) else _ATOM
        if op == "input":
            return self._input(term.data)
        if op == "round" and term.data is torch.float32:
            return self._texts[args[0]]
        if op in _OPERATORS:
            level, in_sum = _OPERATORS[op], op in ("+", "-")
            left, right = (self._operand(args[side], level + side, in_sum) for side in (0, 1))
            return f"{left} {op} {right}", level
        if op in ("neg", "~"):
            return f"{'-' if op == 'neg' else op}{self._operand(args[0], _ATOM)}", _UNARY
        if op == "is_first":
            return self._is_first(), _ATOM
        name, options = self._norm(term) if op == "normalize" else (op, self._options(term))
        return f"{name}({', '.join([self._texts[each][0] for each in args] + options)})", _ATOM

    def _is_first(self) -> str:
        index = f"index({_axis_names(MEMBER, self._grouped)[0]})"
        if self._interleaved:
            return f"eq(floor({index} / 2), {index} / 2)"
        return f"lt({index}, {self._layout.extent(MEMBER) // 2})"

    def _options(self, term: Term) -> list[str]:
        if term.op == "round":
            return [f'"{SPEC_DTYPES[term.data]}"']
        if term.op == "dropout":  # its name keeps it from being taken for another
            return [f'{{ p = {_number(term.data)}, name = "p{len(self._lines) + 1}" }}']
        if term.op == "swap":
            return ['"pairs"' if self._interleaved else '"halves"']
        return _axis_names(self._over(term), self._grouped)

    def _norm(self, term: Term) -> tuple[str, list[str]]:
        norm, layout = term.data, self._layout
        over = layout.axes_of(atoms_of(term.over))
        steps = norm_steps(norm).items()
        axes, step = next(pair for pair in steps if pair[0] & ~layout.empty == over)
        self._norms += 1
        name = f"norm{self._norms}"
        options = [f'name = "{name}"', "affine = false", f"eps = {_number(float(norm.eps))}"]
        options += [f"groups = {layout.extent(GROUP)}"] * (axes & CHANNEL == MEMBER)
        if norm.momentum is not None:
            options.append(f"momentum = {_number(float(norm.momentum))}")
        for state, role in zip(norm.states, ("running_mean", "running_var"), strict=True):
            if state:
                self.names[state] = f"{name}_{role}"
        return step, [f"{{ {', '.join(options)} }}"]
