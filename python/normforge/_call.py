"""Checks a call and plans its launch. Every route comes here, for either direction.

A `Call` is made from views of the tensors, and raises if they are wrong. It then knows its frame,
its variant of the kernel and what its results look like, which is all that a tracer or a fallback
needs. `Call.plan` goes on to the strides, the copies and the runtime's plan.
"""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from . import _core
from ._definition import (
    DOUBLED,
    INDEXED,
    INPUT,
    INPUT_GRADIENT,
    SCALAR,
    STATE,
    STATISTIC,
    Definition,
    Slot,
)
from ._errors import UnavailableError
from ._frame import Frame, Shape
from ._placement import is_one_to_one, placement_of

NAMES = {
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "i8": "int8",
    "u8": "uint8",
    "i32": "int32",
    "i64": "int64",
    "f8e8m0": "float8_e8m0fnu",
    "f4e2m1": "float4_e2m1fn_x2",
}
SHORT_NAMES = {name: short for short, name in NAMES.items()}
COMPUTED = ("float32", "float16", "bfloat16")
_STORED = (*COMPUTED, "float8_e4m3fn", "float8_e5m2")
_IDS = ("int32", "int64")
# A library that lacks one of these holds it as uint8.
BYTE_FLOATS = ("float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "float4_e2m1fn_x2")

_READ_ONLY, _SHARED, _ENTANGLED = 1, 2, 4  # View.hazards, as in extension.h
_ABSENT, _ACCUMULATE, _INDIRECT = 1, 2, 4  # flags of nf_tensor_use
_WORKSPACE = -1

# `patch` gives these to modules that it left alone in release 0.1.0. A model that runs from a pack
# of that time must go on running, so for them a miss falls back even where compiling is forbidden.
_NEVER_MISSED = ("region", "batch_norm", "instance_norm")

_MOST_LOOSE_FLOATS = 512

# A CUDA graph, or a launch that has not ended, may need a module when nothing here does.
_ON_GPUS: set[_core.Kernel] = set()

_Strides = dict[str, Shape | None]  # by tensor, as Placement.axis_strides gives them

# What a launcher carries out: a plan, or a function of its arguments that copies some first.
Launch = _core.Plan | Callable[..., tuple[Any, ...]]


class View(NamedTuple):
    """A tensor without its data. Its dtype and device are spelt as in PyTorch."""

    dtype: str
    device: str
    shape: Shape
    strides: Shape
    hazards: int = 0  # to writing it, as a launcher found them


class Host(ABC):
    """An array library, which allocates a plan's results and makes its copies."""

    native: _core.Host

    @abstractmethod
    def allocator(self, view: View) -> Callable[[], Any]: ...

    @abstractmethod
    def copy(self, tensor: Any, view: View) -> Any: ...

    def write(self, target: Any, source: Any) -> None:
        target[...] = source

    def threads_for(self, elements: int, available: int) -> int:  # noqa: ARG002
        return available


class Use(NamedTuple):
    """What a plan was made for. It tells any recording of this each time that it runs."""

    definition: Definition
    dtypes: tuple[str | None, ...]
    channels_last: bool
    problem: "_core.Problem"


@functools.cache
def _spell(packed: int, device_type: int, index: int) -> tuple[str, str]:
    lanes, code, bits = packed >> 16, packed >> 8 & 0xFF, packed & 0xFF
    family = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}.get(code)
    named = {6: "bool", 10: "float8_e4m3fn", 12: "float8_e5m2", 14: "float8_e8m0fnu"}
    named[17] = "float4_e2m1fn_"
    dtype = f"{family}{bits}" if family else named.get(code, f"DLPack code {code}")
    dtype += f"x{lanes}" if lanes != 1 else ""
    devices = {1: "cpu", 3: "cpu", 2: f"cuda:{index}", 13: f"cuda:{index}"}
    return dtype, devices.get(device_type, f"DLPack device {device_type}")


def view_of(raw: "_core.RawView | None") -> View | None:
    return None if raw is None else View(*_spell(*raw[0]), raw[1], raw[2], raw[4])


def views_of(names: Sequence[str], raw: Sequence[Any]) -> dict[str, View | None]:
    """Of a launcher's last arguments, which have these names."""
    return dict(zip(names, map(view_of, raw[-len(names) :]), strict=True))


def plain_views(
    definition: Definition, given: Sequence[Any], raw: Sequence[Any], into: bool = False
) -> dict[str, View | None] | None:
    """Of arguments that end with the inputs, the scalars and, if `into`, the destinations.

    None if one is of the wrong kind.
    """
    slots = definition.inputs + definition.scalars + definition.outputs * into
    for slot, value, view in zip(slots, given[-len(slots) :], raw[-len(slots) :], strict=True):
        if not (isinstance(value, float | int) if slot.role == SCALAR else value is None or view):
            return None
    return views_of([slot.name for slot in slots], raw)


def holds(dtype: str, wanted: str) -> bool:
    """Whether a tensor of this dtype can take a result of the wanted one."""
    return dtype == wanted or (dtype == "uint8" and wanted in BYTE_FLOATS)


def seed_view(device: str) -> View:
    """Of a seed that has yet to be drawn. A kernel is specialised on whether it is given one."""
    return View("int64", device, (), ())


def as_function(host: Host, launch: Launch) -> Callable[..., tuple[Any, ...]]:
    """It checks nothing, so its arguments must be as the plan was told."""
    if isinstance(launch, _core.Plan):
        return _core.Launcher(host.native, lambda *_: launch).run
    return launch


class _Detours(NamedTuple):
    """The arguments that a kernel cannot use where they are, by their places."""

    copies: dict[int, View]  # it reads a copy like this
    updates: list[int]  # and writes to that copy
    deliveries: dict[int, int]  # from the place of a result to that of its destination


def _run_with_detours(
    host: Host, detours: _Detours, run: Callable[..., tuple[Any, ...]], *given: Any
) -> tuple[Any, ...]:
    arguments = list(given)
    for place, view in detours.copies.items():
        arguments[place] = host.copy(given[place], view)
    results = list(run(*arguments))
    for place in detours.updates:
        host.write(given[place], arguments[place])
    for index, place in detours.deliveries.items():
        host.write(given[place], results[index])
        results[index] = given[place]
    return tuple(results)


def _width_fault(definition: Definition, channels: int, copies: int) -> str | None:
    """What x must have in place of these channels, which hold the kernel's `copies` times."""
    if channels % copies:
        return "an even number of channels, since the kernel takes its halves,"
    if definition.channels not in (0, channels // copies):
        return f"{copies * definition.channels} channels"
    groups = copies * definition.groups
    if channels % groups:
        return f"a multiple of {groups} channels"
    each = f" in each of {groups} groups" if groups > 1 else ""
    members = channels // groups
    if definition.least and 0 < members < definition.least:
        return f"at least {definition.least} channels{each}, for the kernel's dim,"
    if definition.multiple and members % definition.multiple:
        cause = "pairs" if definition.multiple == 2 else "blocks"
        return f"a multiple of {definition.multiple} channels{each}, for the kernel's {cause},"
    return None


def frame_for(
    definition: Definition, x: View, channel_dim: int, channels_last: bool | None
) -> Frame:
    """Of the problem, which has half the channels of an x that is doubled."""
    if not -len(x.shape) <= channel_dim < len(x.shape):
        raise ValueError(
            f"'x' has shape {x.shape}, with no dimension {channel_dim} for its channels; "
            "channel_dim chooses another"
        )
    shape, copies = list(x.shape), 2 if definition.inputs[0].packing & DOUBLED else 1
    if wanted := _width_fault(definition, shape[channel_dim], copies):
        raise ValueError(
            f"'x' must have {wanted} in dimension {channel_dim}, but has shape {x.shape}; "
            "channel_dim chooses another dimension"
        )
    shape[channel_dim] //= copies
    if channels_last is None:
        channels_last = definition.channels_last_for(x.shape, x.strides, channel_dim)
    # One long run of rows is quicker to sum over than many short ones.
    is_one_run = channels_last and definition.rows_alike and definition.reduces_rows
    frame = Frame(shape, channel_dim, definition.groups, channels_last, 0 if is_one_run else 1)
    if definition.plural and frame.count(definition.plural) == 1:
        raise ValueError(
            f"'x' must have more than one value for each channel in training, but has shape "
            f"{x.shape}, with its channels in dimension {channel_dim}"
        )
    return frame


def _check_writable(what: str, view: View) -> None:
    if view.hazards & _READ_ONLY:
        raise ValueError(f"{what} is written to, but is read-only")
    steps = zip(view.shape, view.strides, strict=True)
    if any(stride == 0 and extent > 1 for extent, stride in steps) and 0 not in view.shape:
        raise ValueError(f"{what} is written to, but its elements share memory; clone it")


class Call:
    """One direction of one call of a kernel, checked.

    `views` has each argument under its slot's name, with None for a number and for an absent
    tensor. An output among those of a forward call is the destination of that result. A
    `channels_last` of None takes the layout from the strides of x.
    """

    def __init__(
        self,
        definition: Definition,
        views: Mapping[str, View | None],
        channel_dim: int,
        channels_last: bool | None,
        backward: bool = False,
    ) -> None:
        x = views["x"]
        if x is None:
            raise TypeError("'x' must be a tensor")
        self.definition, self.views, self.backward = definition, views, backward
        self.device = x.device
        self.frame = frame_for(definition, x, channel_dim, channels_last)
        self.dtypes = tuple([self._check_input(slot) for slot in definition.inputs])
        self.variant = definition.variant(self.dtypes, self.frame.channels_last, backward)
        self._slots = self.variant.slots
        for slot, dtype in zip(definition.inputs, self.dtypes, strict=True):
            declared = self._slots[slot.name].dtype
            if dtype and dtype != declared:
                raise TypeError(
                    f"'{slot.name}' must be {NAMES[declared]}, as the spec says, not {NAMES[dtype]}"
                )
        for name, view in views.items():
            if view and name in self._slots and self._slots[name].role not in (INPUT, STATE):
                self._check_other(self._slots[name], view)

    # ---- Checks

    def _check_input(self, slot: Slot) -> str | None:
        """Gives its dtype as a spec spells it, or None if it is absent."""
        view, placement = self.views[slot.name], placement_of(self.frame, slot)
        if view is None:
            if slot.optional:
                return None
            raise TypeError(f"the tensor '{slot.name}', of shape {placement}, is missing")
        if view.device != self.device:
            raise ValueError(
                f"'{slot.name}' must be on {self.device}, as x is, not on {view.device}"
            )
        if slot.name != "x" and not placement.accepts(view.shape):
            x = placement_of(self.frame, self.definition.inputs[0])
            raise ValueError(
                f"'{slot.name}' must have shape {placement}, not {view.shape}: "
                f"x has shape {x}, with its channels in dimension {self.frame.channel_dim}"
            )
        is_computed = slot.name == "x" or slot.role == STATE
        allowed = _IDS if slot.holds_ids else COMPUTED if is_computed else _STORED
        if view.dtype not in allowed:
            raise TypeError(f"'{slot.name}' must be {' or '.join(allowed)}, not {view.dtype}")
        if slot.role == STATE:
            _check_writable(f"'{slot.name}'", view)
        return SHORT_NAMES[view.dtype]

    def _check_other(self, slot: Slot, view: View) -> None:
        """Of a counter, a gradient, a result that was saved, or a result's destination."""
        is_destination = slot.role != SCALAR and not self.backward
        shape: Shape
        if slot.role == SCALAR:
            dtype, shape, fits = "int64", (), math.prod(view.shape) == 1
        else:
            dtype = "float32" if slot.role == INPUT_GRADIENT else NAMES[slot.dtype]  # is added to
            placement = placement_of(self.frame, slot)
            shape = placement.shape
            fits = view.shape == shape if is_destination else placement.accepts(view.shape)
        what = f"'out' for '{slot.name}'" if is_destination else f"'{slot.name}'"
        if not fits or not holds(view.dtype, dtype) or view.device != self.device:
            advice = "; a hook on saved tensors must give each back as it was"
            raise (TypeError if fits and view.device == self.device else ValueError)(
                f"{what} must be {dtype} of shape {shape} on {self.device}, not {view.dtype} of "
                f"shape {view.shape} on {view.device}{'' if is_destination else advice}"
            )
        if is_destination:
            _check_writable(what, view)

    # ---- Results, by name

    def outputs(self, statistics: bool) -> dict[str, View]:
        """What forward makes: the outputs, and then the statistics if those are asked for."""
        slots = self.definition.outputs + (self.definition.statistics if statistics else [])
        return {slot.name: self._result(slot.name, None) for slot in slots}

    def has_few_statistics(self) -> bool:
        """Whether those for a backward are better held as `_core.Floats` than as tensors."""
        counts = [self.frame.count(slot.axes) for slot in self.definition.statistics]
        return self.device == "cpu" and all(0 < count <= _MOST_LOOSE_FLOATS for count in counts)

    def gradients(self, wanted: int) -> dict[str, View]:
        """What backward makes for this mask of inputs. Each has its input's shape."""
        return {
            f"grad_{slot.name}": self._result(f"grad_{slot.name}", view.shape)
            for index, slot in enumerate(self.definition.inputs)
            if wanted >> index & 1 and (view := self.views[slot.name])
        }

    def _result(self, name: str, shape: Shape | None) -> View:
        slot = self._slots[name]
        placement = placement_of(self.frame, slot)
        dense = placement.dense(placement.shape if shape is None else shape)
        return View(NAMES[slot.dtype], self.device, *dense)

    # ---- The plan

    def places(self, first: int) -> dict[str, int]:
        """For a launcher whose arguments from `first` on are those of `views`, in order."""
        return {name: place for place, name in enumerate(self.views, first)}

    def plan(
        self,
        host: Host,
        results: Mapping[str, View],
        places: Mapping[str, int],
        threads: int,
        kept: int = -1,
        loose: bool = False,
    ) -> Launch:
        """Finds or compiles the kernel, or raises UnavailableError.

        `places` says which of the launcher's arguments each slot is. A result that has a place but
        no view is written densely over that argument. `kept` is the mask of the slots whose values
        are real; any tensor may stand in for another input. With `loose`, the statistics among the
        results are `_core.Floats`.
        """
        slots, native = self._slots, self.variant.native
        places = {name: place for name, place in places.items() if name in slots}
        tensors = {n: v for n in places if (v := self.views.get(n)) and slots[n].role != SCALAR}
        for name in self._unsafe_destinations(tensors, results):
            del tensors[name]
        frame, strides = self._choose_strides(tensors)
        threads = host.threads_for(math.prod(frame.shape), threads)
        uses = self._uses(strides, results)
        problem = host.native, self.backward, frame.extents, threads, self._device(), uses
        try:
            plan = native.plan(*problem)
        except RuntimeError as error:
            if self.definition.name in _NEVER_MISSED and "NORMFORGE_JIT=0" in str(error):
                raise UnavailableError(str(error)) from None
            raise
        if self.device != "cpu":
            _ON_GPUS.add(native)
        reads, workspace = plan.needs()
        if self._misses([*tensors, *results], reads, kept):
            raise UnavailableError("the gradient kernel at hand reads a tensor that was not kept")
        direct = [name for name in results if strides.get(name) is not None]
        direct += [name for name in results if name in places and name not in self.views]

        def allocator(name: str, view: View) -> Callable[[], Any]:
            is_loose = loose and slots[name].role == STATISTIC
            return (
                functools.partial(_core.Floats, *view.shape) if is_loose else host.allocator(view)
            )

        made: list[tuple[int, Callable[[], Any] | int]] = [
            (slots[name].number, places[name] if name in direct else allocator(name, view))
            for name, view in results.items()
        ]
        if workspace:
            made.append(
                (_WORKSPACE, host.allocator(View("uint8", self.device, (workspace,), (1,))))
            )
        bindings = [(slots[name].number, place) for name, place in places.items()]
        use = Use(self.definition, self.dtypes, frame.channels_last, problem)
        plan.bind(tuple(bindings), tuple(made), self._constants(), use)

        copied = [n for n in tensors if strides[n] is None and reads >> slots[n].number & 1]
        detours = _Detours(
            {places[name]: self._copy_of(slots[name], tensors[name], frame) for name in copied},
            [places[name] for name in copied if slots[name].role == STATE],
            {i: places[n] for i, n in enumerate(results) if self.views.get(n) and n not in direct},
        )
        if any(detours):
            return functools.partial(_run_with_detours, host, detours, as_function(host, plan))
        return plan

    def _unsafe_destinations(
        self, tensors: Mapping[str, View], results: Iterable[str]
    ) -> list[str]:
        """A kernel may write over an input only if both are whole, and the very same memory."""

        def is_safe(view: View) -> bool:
            twins = [n for n, other in tensors.items() if other[:4] == view[:4]]
            if view.hazards & _SHARED and not all(self._slots[n].is_whole for n in twins):
                return False
            return not view.hazards & _ENTANGLED and is_one_to_one(view.shape, view.strides)

        return [name for name in results if name in tensors and not is_safe(tensors[name])]

    @staticmethod
    def _copy_of(slot: Slot, view: View, frame: Frame) -> View:
        return View(view.dtype, view.device, *placement_of(frame, slot).dense(view.shape))

    def _constants(self) -> tuple[tuple[int, int], ...]:
        tables = [self.views[s.name] for s in self.definition.inputs if s.packing & INDEXED]
        lengths = [view.shape[0] for view in tables if view]
        return ((self._slots["table_length"].number, min(lengths)),) if lengths else ()

    def _choose_strides(self, tensors: Mapping[str, View]) -> tuple[Frame, _Strides]:
        """Where rows are alike, another line between samples and positions may save a copy.

        Not where rows are summed, as they are in backward, since the sums would change their order.
        """
        usual, strides = self.frame, self._strides_in(self.frame, tensors)
        sums_rows = self.backward or self.definition.reduces_rows
        free = self.definition.rows_alike and usual.channels_last and not sums_rows
        for rank in range(2, usual.channel_dim + 1) if free and None in strides.values() else ():
            frame = usual.with_sample_rank(rank)
            if None not in (others := self._strides_in(frame, tensors)).values():
                return frame, others
        return usual, strides

    def _strides_in(self, frame: Frame, tensors: Mapping[str, View]) -> _Strides:
        return {
            name: placement_of(frame, self._slots[name]).axis_strides(view.shape, view.strides)
            for name, view in tensors.items()
        }

    def _uses(self, strides: _Strides, results: Mapping[str, View]) -> tuple[tuple[Any, ...], ...]:
        """Of the tensors that are not present and dense, as a copy will be.

        An input's gradient that is among the arguments is added to.
        """
        added = [name for name in strides if self._slots[name].role == INPUT_GRADIENT]
        uses = [
            (name, _ACCUMULATE * (name in added), *(found or ()))
            for name, found in strides.items()
            if found or name in added
        ]
        present = strides.keys() | results.keys()
        uses += [(name, _ABSENT) for name in self.variant.optional if name not in present]
        counters = [name for name in ("seed", "offset") if name in self._slots]
        uses += [(name, _INDIRECT) for name in counters if self.views.get(name)]
        return tuple(uses)

    def _device(self) -> tuple[int, int]:
        kind, _, index = self.device.partition(":")
        if kind not in ("cpu", "cuda"):
            raise ValueError(f"'x' must be on the CPU or a CUDA device, not on {self.device}")
        return int(kind == "cuda"), int(index or 0)

    def _misses(self, present: Sequence[str], reads: int, kept: int) -> bool:
        """Whether a wanted gradient would come from an input that is read but was not kept.

        A general kernel also reads what only unwanted gradients need, where any values will do.
        """
        dropped = reads & ~kept & sum([1 << slot.number for slot in self.definition.inputs])
        if not dropped:
            return False
        needs, _ = self.variant.describe_backward(present)
        outputs = sum([1 << slot.number for slot in self.definition.outputs])
        return bool(needs & outputs & ~reads or needs & dropped)
