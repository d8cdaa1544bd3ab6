"""Makes a program from a trace."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..._definition import Definition, definition_of, key_of_steps
from ..._errors import SpecError
from ..._frame import CHANNEL, GROUP, MEMBER, ROWS, SAMPLE, Frame, lies_channels_last
from .._host import round_step
from .._layout import channels_last_order, contiguous_order, permutations
from .._translate.dimensions import UntranslatableError
from .._translate.region import Region, Translation, translations
from .._translate.values import Operation, Value, values_in
from .._translate.walk import Walk
from .plain import Plain, recognise
from .program import Place, Program, Steps, Update
from .stand_in import NotReplaceableError
from .trace import Trace

_BY_GROUPS = ("group_norm", "instance_norm")
_FLATTEN: Steps = (("flatten", ()),)


def _shape(value: Value) -> tuple[int, ...]:
    return tuple(size.example for size in value.shape)


def _arrangement(x: Value, y: Value, dim: int, by_rows: bool) -> tuple[int, bool, Steps, Steps]:
    """The kernel's layout, and the steps before and after it that give y its order in memory."""
    shape = _shape(y)
    order = [each for each in y.order if shape[each] != 1]
    if order == channels_last_order(shape, dim):
        return dim, True, (), ()
    if order == contiguous_order(shape):
        return dim, False, (), ()
    forth, back = (("permute", tuple(each)) for each in permutations(order, len(shape)))
    if by_rows and order[-1] == dim % len(shape):  # such as the heads of a transposed query
        return -1, True, (forth,), (back,)
    return dim, lies_channels_last(shape, x.strides, dim), (), (forth, ("contiguous", ()), back)


def _translation(trace: Trace) -> Translation:
    """The best whose weights lie along its channels, so that a single row needs no other kernel."""
    found = translations(trace.members, trace.outputs, lambda _: True)
    best = next(found)
    for each in itertools.chain([best], found):
        weights = [each.walk.atoms(value) for value in each.inputs if value.is_weight]
        if not any(each.layout.axes_of(atoms) & ROWS for atoms in weights):
            return each
    return best


def _fixed_dims(translation: Translation) -> list[int]:
    """Those of x that the module's tensors span, or with none of those the kernel's channels."""
    walk, atoms, x = translation.walk, translation.layout.atoms, translation.inputs[0]
    spanned = {
        atom for value in translation.inputs if value.is_weight for atom in walk.atoms(value)
    }
    channels = spanned or {*atoms[GROUP], *atoms[MEMBER]}
    return [dim for dim in range(len(x.shape)) if channels.intersection(walk.atoms(x, [dim]))]


def _channel_dim(translation: Translation, definition: Definition) -> int | None:
    """The dimension of x, if the kernel can take every tensor in the shape that it has."""
    walk, atoms, x = translation.walk, translation.layout.atoms, translation.inputs[0]

    def dims_of(value: Value) -> list[Any]:
        return [walk.atoms(value, [dim]) for dim in range(len(value.shape))]

    dims, channels = dims_of(x), atoms[GROUP] + atoms[MEMBER]
    if not channels or channels not in dims:
        return None
    if not definition.rows_alike and (dims[0] == channels or dims[0] != atoms[SAMPLE]):
        return None
    region, slots = (
        translation.region(),
        {s.name: s for s in definition.inputs + definition.outputs},
    )
    tensors = zip(
        region.inputs + region.outputs, translation.inputs + translation.outputs, strict=True
    )
    for (name, fit), value in tensors:
        is_by_channel = slots[name].axes == CHANNEL and walk.atoms(value) == channels
        if fit.dtype or not (dims_of(value) == dims if slots[name].is_whole else is_by_channel):
            return None
    return dims.index(channels)


class _Noted:
    """Takes a tensor's place, and notes the methods that a Region calls on it."""

    def __init__(self, shape: Sequence[int] = ()) -> None:
        self._shape = tuple(shape)
        self.steps: list[tuple[str, tuple[Any, ...]]] = []

    def size(self, dim: int) -> int:
        return self._shape[dim]

    def __getattr__(self, name: str) -> Callable[..., "_Noted"]:
        def note(*arguments: Any) -> "_Noted":
            if name != "reshape" or self.steps or tuple(arguments[0]) != self._shape:
                self.steps.append((name, arguments))
            return self

        return note


def _with_views(
    region: Region, sources: Sequence[int], shapes: Sequence[Sequence[int]]
) -> dict[str, Steps]:
    """The steps for each of its tensors, which depend on the shapes of the call."""
    inputs = [_Noted(shapes[place]) for place in sources]
    made = {name: _Noted() for name, _ in region.outputs}
    region.results(inputs, made)
    return {name: tuple(each.steps) for name, each in (region.arguments(inputs) | made).items()}


def _updates(trace: Trace) -> tuple[Update, ...]:
    values = [*trace.sources, *trace.outputs, *(each.results[0] for each in trace.updates)]

    def filled(argument: Any) -> Any:
        if isinstance(argument, Value) and argument in values:
            return Place(values.index(argument))
        if any(values_in(argument)):
            raise NotReplaceableError("it updates a buffer in a way that cannot be repeated")
        if isinstance(argument, list):
            return list(map(filled, argument))
        return int(argument) if isinstance(argument, torch.SymInt) else argument

    def update(operation: Operation) -> Update:
        pairs = list(zip(operation.target._schema.arguments, operation.arguments, strict=True))
        args = tuple(filled(value) for each, value in pairs if not each.kwarg_only)
        named = [(each, value) for each, value in pairs if each.kwarg_only]
        kwargs = {each.name: value for each, value in named if value != each.default_value}
        return Update(operation.target, args, kwargs)

    return tuple(map(update, trace.updates))


class Reading:
    """What a forward does in the calls that a trace holds for. It keeps no tensor.

    `norm` is the step of a plain norm, or "". `channel_dims` are those of x whose extents it fixes.
    """

    def __init__(self, trace: Trace) -> None:
        x, y = trace.sources[0], trace.outputs[0]
        assert x is not None
        self._dtype, self._updates = y.dtype, _updates(trace)
        self._scalars: tuple[float, ...]
        self._fit: Callable[[Sequence[Sequence[int]]], dict[str, Steps]] | None = None
        try:
            walk = Walk(trace.members, trace.outputs, lambda _: True)
            if not set(walk.inputs) <= set(trace.sources):
                raise UntranslatableError("it reads a tensor that is not its own")
            self.reduces = any(term.over for term in walk.terms)
            by_groups = any(each.name in _BY_GROUPS for each in trace.members)
            if plain := recognise(walk, x, by_groups):
                self._from_plain(plain, x, y, trace.sources)
            else:
                self._from_translation(trace)
        except (UntranslatableError, SpecError) as error:
            raise NotReplaceableError(f"it is no kernel: {error}") from error

    def _from_plain(self, plain: Plain, x: Value, y: Value, sources: list[Value | None]) -> None:
        self.norm, self._steps, self._scalars = plain.norm, plain.steps, (float(plain.eps),)
        dim, last, before, after = _arrangement(x, y, plain.channel_dim, plain.norm != "group_norm")
        self._layout, self._outputs = (dim, last), ["y"]
        self._sources, self._views = {"x": 0}, {"x": before, "y": after}
        for name, value in (("gamma", plain.weight), ("beta", plain.bias)):
            if value:
                self._sources[name] = sources.index(value)
                self._views[name] = _FLATTEN * (len(value.shape) != 1)
        self.channel_dims = [plain.channel_dim % len(x.shape)]
        self.description = plain.norm
        if plain.channel_dim != -1 and plain.norm != "group_norm":
            self.description += f" over dimension {plain.channel_dim}"
        self.description += " with 1 + weight" * plain.zero_centered

    def _from_translation(self, trace: Trace) -> None:
        translation = _translation(trace)
        region, x, y = translation.region(), translation.inputs[0], trace.outputs[0]
        definition, places = region.definition, list(map(trace.sources.index, translation.inputs))
        self.norm, self._steps = "", f"{region.text}, "
        self._scalars = tuple(slot.value for slot in definition.scalars)
        self._sources = {name: i for (name, _), i in zip(region.inputs, places, strict=True)}
        self._outputs = [name for name, _ in region.outputs]
        if self._outputs[0] != "y":
            raise UntranslatableError("its result is not its last whole tensor")
        self.channel_dims = _fixed_dims(translation)
        names = [each.name for each in trace.members if not each.row.is_view]
        self.description = names[0] if len(names) == 1 else f"{len(names)} operations as one"
        dim = _channel_dim(translation, definition)
        if dim is None:
            self._layout = region.channel_dim, region.channels_last
            self._fit = functools.partial(_with_views, region, places)
            return
        dim, last, before, after = _arrangement(x, y, dim, definition.rows_alike)
        frame = Frame(_shape(x), dim, definition.groups, last)
        self._layout, self._views = (dim, last), {}
        whole = {slot.name for slot in definition.inputs if slot.is_whole}
        for (name, fit), value in zip(region.inputs, translation.inputs, strict=True):
            is_taken = len(value.shape) == 1 or (
                not before and frame.accepts(CHANNEL, _shape(value))
            )
            steps = before if name in whole else _FLATTEN * (not is_taken)
            self._views[name] = (("detach", ()),) * fit.is_detached + steps
        for (name, fit), value in zip(region.outputs, trace.outputs, strict=True):
            if name != "y" and _shape(value) == _shape(y):
                raise UntranslatableError("it keeps a whole tensor in a buffer")
            steps = after if name == "y" else (("reshape", (_shape(value),)),)
            self._views[name] = steps + (("detach", ()),) * fit.is_detached

    def program(self, shapes: Sequence[Sequence[int]], activation: str = "") -> Program:
        """`shapes` are those of the sources. A plain norm needs none."""
        ending = activation and round_step(self._dtype) + activation
        key = key_of_steps(self._steps + ending, self.norm or "region")
        definition, views = definition_of(key), self._fit(shapes) if self._fit else self._views
        inputs = [(self._sources.get(s.name, -1), views.get(s.name, ())) for s in definition.inputs]
        places = dict(zip([slot.name for slot in definition.outputs], itertools.count()))
        outputs = [(places[name], views[name]) for name in self._outputs]
        return Program(
            key, *self._layout, tuple(inputs), self._scalars, tuple(outputs), self._updates
        )
