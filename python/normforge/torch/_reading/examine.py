"""Decides whether a module can be replaced, with no call of it at hand.

It reads forward on inputs of the shapes that norms take, until one fits. That reading is then
checked against forward itself, on random numbers, as a guard against what a trace cannot see.
"""

import inspect
import math
import random
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._definition import definition_of
from .._reference import evaluate
from .._writing import update_states
from .program import run
from .reading import Reading
from .stand_in import ForwardError, NotReplaceableError, StandIn
from .trace import Example, Situation, Trace

_WIDTHS = ("normalized_shape", "num_channels", "num_features")
_USUAL_WIDTH = 24


class Findings(NamedTuple):
    names: frozenset[str]  # of the attributes that forward may look up
    description: str
    reduces: bool
    is_plain: bool
    has_function: bool  # of autograd's, whose backward has been checked
    fixed: dict[int, int]  # extents of x by dimension: 1, or from the last. 0 is any
    scalars: tuple[float, ...]


def _example(shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Example:
    strides = [math.prod(shape[dim + 1 :]) for dim in range(len(shape))]
    return Example(dtype, "cpu", tuple(shape), tuple(strides))


def _width(stand_in: StandIn, tensors: Sequence[Example | None]) -> tuple[int, ...]:
    """The extents that the module's tensors or attributes suggest for its channels."""
    declared = [stand_in.attributes.get(name) for name in _WIDTHS]
    shapes: list[Sequence[Any]] = [each.shape for each in tensors if each]
    shapes += [each if isinstance(each, tuple | list) else (each,) for each in declared if each]
    widths = [tuple(n for n in shape if isinstance(n, int) and n > 1) for shape in shapes]
    return max(widths, key=math.prod, default=())


def _shapes(stand_in: StandIn, width: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    last = [(2, 3, *width), (2, 3, 5, *width)]
    first = [(2, *width, 3, 5), (2, *width, 3), (2, *width, 3, 5, 7)]
    is_of_images = any(name in stand_in.attributes for name in _WIDTHS[1:])
    yield from first + last if is_of_images else last[:1] + first[:1] + last[1:] + first[1:]
    yield 2, *width


def _counts(stand_in: StandIn) -> list[int]:
    """How many tensors to give forward: one for each argument that may be one, or the fewest."""
    own = list(inspect.signature(stand_in.forward).parameters.values())[1:]
    own = [each for each in own if each.kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD]
    fewest = max(1, sum(each.default is each.empty for each in own))
    optional = fewest < len(own) and own[fewest].default is None
    return [fewest + 1, fewest] if optional else [fewest]


# ---- The numerical check


def _by_reference(
    key: str, tensors: list[Any], scalars: Sequence[float], *layout: Any
) -> Sequence[Tensor]:
    """What the kernel would give, with nothing compiled."""
    definition = definition_of(key)
    results = evaluate(definition, tensors, scalars, None, layout)
    return update_states(tensors, definition.states, results)


def _is_close(found: Tensor | None, wanted: Tensor | None) -> bool:
    if found is None or wanted is None or found.dtype is not wanted.dtype:
        return found is wanted
    size = wanted.abs() + wanted.double().square().mean().sqrt() + 0.1
    return bool(((found - wanted).abs() <= 1e-4 * size).all())


def _outcome(stand_in: StandIn, situation: Situation, reading: Reading | None) -> list[Any]:
    """The result, the gradients and the buffers, by the reading or else by forward itself."""
    generator = torch.Generator().manual_seed(0)
    count = len(situation.arguments)
    sources: list[Any] = [
        torch.randn(each.shape, generator=generator, dtype=each.dtype) + 0.5
        for each in situation.arguments
    ]
    sources += [
        each and (torch.rand(each.shape, generator=generator) + 0.5).to(each.dtype)
        for each in situation.tensors
    ]
    end = count + len(stand_in.parameters)
    leaves = [t.requires_grad_() for t in sources[:end] if t is not None and t.is_floating_point()]
    if reading:
        program = reading.program([() if each is None else each.shape for each in sources])
        y = run(program, _by_reference, sources)
    else:
        y = stand_in.run(situation.training, sources[:count], sources[count:], set())
    assert y is not None
    grad = torch.randn(y.shape, generator=generator).to(y.dtype)
    grads = torch.autograd.grad(y, leaves, grad, allow_unused=True) if y.requires_grad else ()
    return [y, *grads, *sources[end:]]


def _check(stand_in: StandIn, situation: Situation, reading: Reading) -> None:
    found, wanted = (_outcome(stand_in, situation, each) for each in (reading, None))
    if not _is_close(found[0], wanted[0]) or found[0].stride() != wanted[0].stride():
        raise NotReplaceableError("its results are not those of its trace")
    if len(found) != len(wanted) or not all(map(_is_close, found[1:], wanted[1:])):
        raise NotReplaceableError("its gradients or buffers are not those of its trace")


# ---- Finding a call that it takes


def _first_reading(
    stand_in: StandIn, situations: Sequence[Situation]
) -> tuple[Situation, Trace, Reading]:
    failures: list[NotReplaceableError] = []
    for situation in situations:
        try:
            trace = Trace(stand_in, situation)
            return situation, trace, Reading(trace)
        except NotReplaceableError as error:  # noqa: PERF203
            failures.append(error)
    raise min(failures, key=lambda error: isinstance(error, ForwardError))


def _examine(stand_in: StandIn, tensors: tuple[Example | None, ...]) -> Findings:
    width = _width(stand_in, tensors)
    situations = [
        Situation(False, (None, None), (_example(shape),) * count, tensors)
        for count in _counts(stand_in)
        for shape in _shapes(stand_in, width or (_USUAL_WIDTH,))
    ]
    situation, trace, reading = _first_reading(stand_in, situations)
    _check(stand_in, situation, reading)
    shape = situation.arguments[0].shape
    readings, names, has_function = [reading], trace.names, trace.has_function
    # Another dtype or layout may take a branch that reads an attribute which this call did not.
    known = {*stand_in.attributes, *stand_in.parameters, *stand_in.buffers, "training"}
    names |= known & set(inspect.unwrap(stand_in.forward).__code__.co_names)
    if "training" in names or stand_in.parts:
        situation = situation._replace(training=True)
        try:
            _, trace, reading = _first_reading(stand_in, [situation])
        except NotReplaceableError:
            reading = readings[0]  # in training it will run its own forward
        else:
            _check(stand_in, situation, reading)
            readings.append(reading)
            has_function |= trace.has_function
        names |= trace.names | {"training"}
    shapes = [each.shape if each else () for each in situation.arguments + tensors]
    dims = reading.channel_dims
    from_last = len(shape) - 1 in dims
    return Findings(
        frozenset(names),
        reading.description,
        any(each.reduces for each in readings),
        any(each.norm for each in readings),
        has_function,
        {dim - len(shape) * from_last: shape[dim] * bool(width) for dim in dims},
        tuple({scalar: None for each in readings for scalar in each.program(shapes).scalars}),
    )


def examine(stand_in: StandIn, tensors: Sequence[Tensor | None]) -> Findings:
    """It must be called by `isolated`. Of `tensors` it reads only the shapes and the dtypes."""
    examples = tuple(
        None
        if t is None
        else _example(t.shape, torch.float32 if t.is_floating_point() else t.dtype)
        for t in tensors
    )
    state = random.getstate()
    try:
        findings = _examine(stand_in, examples)
        if random.getstate() != state:
            raise NotReplaceableError("its forward draws random numbers")
    finally:
        random.setstate(state)
    return findings
