"""The readings and the plans that modules with the same code and attributes share.

A call is read the first time that it is of a new kind: in its mode, dtypes, rank or layout. Its
batch dimensions are symbols then, so that one reading serves every size that takes the same path
through forward.
"""

import functools
import itertools
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from operator import index, itemgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from ... import _core
from ..._call import view_of
from ..._errors import log_once
from .._host import host
from .._layout import order_of, permutations
from .examine import Findings
from .program import plan
from .reading import Reading
from .stand_in import ForwardError, NotReplaceableError, StandIn, isolated
from .trace import Example, Situation, Trace

_MOST_READINGS = 16  # of one kind, for a forward that computes with its input's extents
_SOME_EXTENTS = (3, 5, 7, 11, 13, 17, 19, 23)


def _autocast() -> tuple[torch.dtype | None, ...]:
    return tuple(
        [
            torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
            for device in ("cpu", "cuda")
        ]
    )


def _picker(names: Sequence[str]) -> Callable[[Any], tuple[Any, ...]]:
    """An itemgetter that always gives a tuple."""
    if len(names) > 1:
        return itemgetter(*names)
    return (lambda table: (table[names[0]],)) if names else (lambda _: ())


def _example_of(given: Any, raw: Any) -> Any:
    view = view_of(raw)
    return Example(given.dtype, *view[1:4]) if view else given


class _Guarded(NamedTuple):
    guards: str | None
    reading: Reading


_readers = weakref.WeakValueDictionary[str, "Reader"]()
_numbers = itertools.count()
_evaluate_guards = ShapeEnv().evaluate_guards_expression


class Reader:
    """A launcher's arguments are the mode, autocast's state, the sources, `ending`."""

    def __init__(self, stand_in: StandIn, findings: Findings) -> None:
        self.stand_in, self.findings = stand_in, findings
        self.parts, self.ending = tuple(stand_in.parts), (*findings.scalars, None)
        self.tensor_names = stand_in.parameters + stand_in.buffers
        self.pick_parameters = _picker(stand_in.parameters)
        self.pick_buffers, self.has_buffers = _picker(stand_in.buffers), bool(stand_in.buffers)
        self.offers: dict[str, Any] = {}  # by activation
        self._readings: dict[Situation, list[_Guarded] | None] = {}  # by kind
        self._attempts = Counter[Situation]()
        self._general: dict[Situation, Reading | None] = {}
        self.is_plain = findings.is_plain
        self._fixed = tuple(findings.fixed.items())
        self._name = str(next(_numbers))  # Dynamo might make a symbol of a number
        _readers[self._name] = self

    def _read(self, situation: Situation, varying: Collection[int]) -> tuple[Trace, Reading]:
        trace = Trace(self.stand_in, situation, varying)
        if not trace.names <= self.findings.names:
            raise NotReplaceableError("it reads an attribute that nothing watches")
        if trace.has_function and not self.findings.has_function:
            raise NotReplaceableError("it uses an autograd function that has not been checked")
        return trace, Reading(trace)

    def _with_mode(self, situation: Situation) -> Situation:
        return situation._replace(training=situation.training and "training" in self.findings.names)

    # ---- Eager calls

    def new_offer(self, activation: str) -> Any:
        planner = functools.partial(self._plan, activation)
        launcher = _core.Launcher(host.native, planner, ignores_casting=True)
        return self.offers.setdefault(activation, launcher.offer)

    def _plan(
        self, activation: str, given: tuple[Any, ...], raw: Sequence[Any], threads: int
    ) -> "_core.Outcome":
        sources = slice(2, len(given) - len(self.ending))
        examples = tuple(map(_example_of, given[sources], raw[sources]))
        count = len(examples) - len(self.tensor_names)
        # A launcher tells neither one float from another, nor a list from a tuple.
        if not count or not all(
            type(each) in (Example, int, bool, type(None)) for each in examples
        ):
            return None
        situation = Situation(bool(given[0]), _autocast(), examples[:count], examples[count:])
        reading = raw[2] and self._reading_for(self._with_mode(situation))
        if not reading:
            return None
        shapes = [each.shape if isinstance(each, Example) else () for each in examples]
        return plan(reading.program(shapes, activation), sources, given, raw, threads)

    def _reading_for(self, situation: Situation) -> Reading | None:
        rank = len(situation.arguments[0].shape)
        varying = set(range(rank)) - {dim + rank * (dim < 0) for dim, _ in self._fixed}

        def kind_of(each: Any) -> Any:
            if not isinstance(each, Example):
                return each
            dims = enumerate(each.shape, rank - len(each.shape))
            shape = tuple(min(extent, 2) if dim in varying else extent for dim, extent in dims)
            return each._replace(shape=shape, strides=tuple(order_of(each.shape, each.strides)))

        kind = situation._replace(arguments=tuple(map(kind_of, situation.arguments)))
        known = self._readings.setdefault(kind, [])
        if known is None:
            return None
        tensors = [each for each in situation.arguments if isinstance(each, Example)]
        for guards, reading in known:
            if guards is None or _evaluate_guards(guards, tensors):
                return reading
        self._attempts[kind] += 1
        if self._attempts[kind] > _MOST_READINGS:
            return None
        try:
            known.append(found := isolated(self._read_guarded, situation, varying))
        except NotReplaceableError as error:
            if not isinstance(error, ForwardError):
                log_once(f"normforge cannot run a call of {self.stand_in.kind.__name__}: {error}")
                self._readings[kind] = known or None
            return None
        return found.reading

    def _read_guarded(self, situation: Situation, varying: Collection[int]) -> _Guarded:
        try:
            trace, reading = self._read(situation, varying)
        except NotReplaceableError:
            trace, reading = self._read(situation, ())
        return _Guarded(trace.guards(), reading)

    # ---- Calls that a tracer or a mode sees

    def traced_program(
        self, training: bool, x: Tensor, tensors: Sequence[Any], activation: str
    ) -> Any:
        """Of a plain norm, or else empty. torch.compile can trace this, with any extents."""
        shape, rank = x.shape, x.ndim
        order = order_of(shape, x.stride())
        is_dense = x.is_contiguous() or x.permute(permutations(order, rank)[0]).is_contiguous()
        if not is_dense or rank > len(_SOME_EXTENTS):
            return ()
        for dim, extent in self._fixed:
            if not -rank <= dim < rank or (extent and shape[dim] != extent):
                return ()
        described = [
            None if t is None else (t.dtype, tuple([index(n) for n in t.shape])) for t in tensors
        ]
        return _general_program(
            self._name,
            activation,
            training,
            _autocast(),
            (x.dtype, "cpu" if x.is_meta else str(x.device), rank, tuple(order)),
            tuple(described),
        )

    def general_reading(self, situation: Situation) -> Reading | None:
        """One that holds whatever the extents are, but for those that the module fixes."""
        situation, rank = self._with_mode(situation), len(situation.arguments[0].shape)
        if situation not in self._general:
            varying = set(range(rank)) - {dim % rank for dim, extent in self._fixed if extent}
            try:
                trace, reading = isolated(self._read, situation, varying)
            except NotReplaceableError:
                self._general[situation] = None
            else:
                self._general[situation] = reading if reading.norm and trace.is_general() else None
        return self._general[situation]


def _dense(dtype: torch.dtype, device: str, shape: Sequence[int], order: Sequence[int]) -> Example:
    strides, step = [0] * len(shape), 1
    for dim in reversed(order):
        strides[dim], step = step, step * shape[dim]
    for dim in reversed(range(len(shape))):  # those of extent 1
        strides[dim] = strides[dim] or (
            strides[dim + 1] * shape[dim + 1] if shape[dim + 1 :] else 1
        )
    return Example(dtype, device, tuple(shape), tuple(strides))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _general_program(
    name: str, activation: str, training: bool, autocast: Any, x: Any, tensors: Any
) -> Any:
    """Dynamo calls this in place of tracing it, so its arguments and its result are constants."""
    reader, (dtype, device, rank, order) = _readers[name], x
    shape = [_SOME_EXTENTS[dim] if dim in order else 1 for dim in range(rank)]
    for dim, extent in reader.findings.fixed.items():
        shape[dim] = extent or shape[dim]
    examples = tuple(t and _dense(t[0], device, t[1], range(len(t[1]))) for t in tensors)
    situation = Situation(training, autocast, (_dense(dtype, device, shape, order),), examples)
    reading = reader.general_reading(situation)
    program = reading.program((), activation) if reading else None
    return () if program is None or program.updates else tuple(program)
