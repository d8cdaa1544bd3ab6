"""Checks a call and plans its launch. Every route comes here, for either direction.

A `Call` is made from views of the tensors, and raises if they are wrong. It then knows its frame,
its variant of the kernel and what its results look like, which is all that a tracer or a fallback
needs. `Call.plan` goes on to the strides, the copies and the runtime's plan.
"""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from . import _core
from ._definition import INPUT, INPUT_GRADIENT, SCALAR, STATISTIC, Definition, Slot
from ._errors import UnavailableError
from ._frame import Frame, Shape, lies_channels_last

NAMES = {
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "i8": "int8",
    "u8": "uint8",
}
SHORT_NAMES = {name: short for short, name in NAMES.items()}
COMPUTED = ("float32", "float16", "bfloat16")
_STORED = (*COMPUTED, "float8_e4m3fn", "float8_e5m2")

_ABSENT, _ACCUMULATE, _INDIRECT = 1, 2, 4  # flags of nf_tensor_use
_WORKSPACE = -1

# A CUDA graph, or a launch that has not ended, may need a module when nothing here does.
_ON_GPUS: set[_core.Kernel] = set()

_Strides = dict[str, Shape | None]  # by tensor, as Frame.axis_strides gives them

# What a launcher carries out: a plan, or a function of its arguments that copies some first.
Launch = _core.Plan | Callable[..., tuple[Any, ...]]


class View(NamedTuple):
    """A tensor without its data. Its dtype and device are spelt as in PyTorch."""

    dtype: str
    device: str
    shape: Shape
    strides: Shape


class Host(ABC):
    """An array library, which allocates a plan's results and makes its copies."""

    native: _core.Host

    @abstractmethod
    def allocator(self, view: View) -> Callable[[], Any]: ...

    @abstractmethod
    def copy(self, tensor: Any, view: View) -> Any: ...

    def threads_for(self, elements: int, available: int) -> int:  # noqa: ARG002
        return available


@functools.cache
def _spell(packed: int, device_type: int, index: int) -> tuple[str, str]:
    lanes, code, bits = packed >> 16, packed >> 8 & 0xFF, packed & 0xFF
    family = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}.get(code)
    named = {6: "bool", 10: "float8_e4m3fn", 12: "float8_e5m2"}.get(code, f"DLPack code {code}")
    dtype = (f"{family}{bits}" if family else named) + (f"x{lanes}" if lanes != 1 else "")
    devices = {1: "cpu", 3: "cpu", 2: f"cuda:{index}", 13: f"cuda:{index}"}
    return dtype, devices.get(device_type, f"DLPack device {device_type}")


def view_of(raw: "_core.RawView | None") -> View | None:
    return None if raw is None else View(*_spell(*raw[0]), raw[1], raw[2])


def views_of(names: Sequence[str], raw: Sequence[Any]) -> dict[str, View | None]:
    """Of a launcher's last arguments, which have these names."""
    return dict(zip(names, map(view_of, raw[-len(names) :]), strict=True))


def plain_views(
    definition: Definition, given: Sequence[Any], raw: Sequence[Any]
) -> dict[str, View | None] | None:
    """Of arguments that end with the inputs and the scalars. None if one is of the wrong kind."""
    views = views_of([slot.name for slot in definition.inputs + definition.scalars], raw)
    first, end = len(given) - len(views), len(given) - len(definition.scalars)
    tensors = all([given[i] is None or raw[i] for i in range(first, end)])
    return views if tensors and all([isinstance(s, float | int) for s in given[end:]]) else None


def seed_view(device: str) -> View:
    """Of a seed that has yet to be drawn. A kernel is specialised on whether it is given one."""
    return View("int64", device, (), ())


def as_function(host: Host, launch: Launch) -> Callable[..., tuple[Any, ...]]:
    """It checks nothing, so its arguments must be as the plan was told."""
    if isinstance(launch, _core.Plan):
        return _core.Launcher(host.native, lambda *_: launch).run
    return launch


def _run_on_copies(
    host: Host, copies: Mapping[int, View], run: Callable[..., tuple[Any, ...]], *given: Any
) -> tuple[Any, ...]:
    arguments = list(given)
    for place, view in copies.items():
        arguments[place] = host.copy(given[place], view)
    return run(*arguments)


def _frame_for(
    definition: Definition, x: View, channel_dim: int, channels_last: bool | None
) -> Frame:
    if not -len(x.shape) <= channel_dim < len(x.shape):
        raise ValueError(
            f"'x' has shape {x.shape}, with no dimension {channel_dim} for its channels; "
            "channel_dim chooses another"
        )
    channels = x.shape[channel_dim]
    if definition.channels not in (0, channels) or channels % definition.groups:
        wanted = definition.channels or f"a multiple of {definition.groups}"
        raise ValueError(
            f"'x' must have {wanted} channels in dimension {channel_dim}, but has shape {x.shape}; "
            "channel_dim chooses another dimension"
        )
    if channels_last is None:
        channels_last = lies_channels_last(x.shape, x.strides, channel_dim)
    return Frame(x.shape, channel_dim, definition.groups, channels_last)


class Call:
    """One direction of one call of a kernel, checked.

    `views` has each argument under its slot's name, with None for a number and for an absent
    tensor. A `channels_last` of None takes the layout from the strides of x.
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
        self.frame = _frame_for(definition, x, channel_dim, channels_last)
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
            if view and name in self._slots and self._slots[name].role != INPUT:
                self._check_other(self._slots[name], view)

    # ---- Checks

    def _check_input(self, slot: Slot) -> str | None:
        """Gives its dtype as a spec spells it, or None if it is absent."""
        view, frame = self.views[slot.name], self.frame
        if view is None:
            if slot.optional:
                return None
            wanted = frame.shape_of(slot.axes)
            raise TypeError(f"the tensor '{slot.name}', of shape {wanted}, is missing")
        if view.device != self.device:
            raise ValueError(
                f"'{slot.name}' must be on {self.device}, as x is, not on {view.device}"
            )
        if slot.name != "x" and not frame.accepts(slot.axes, view.shape):
            raise ValueError(
                f"'{slot.name}' must have shape {frame.shape_of(slot.axes)}, not {view.shape}: "
                f"x has shape {frame.shape}, with its channels in dimension {frame.channel_dim}"
            )
        allowed = COMPUTED if slot.name == "x" else _STORED
        if view.dtype not in allowed:
            raise TypeError(f"'{slot.name}' must be {' or '.join(allowed)}, not {view.dtype}")
        return SHORT_NAMES[view.dtype]

    def _check_other(self, slot: Slot, view: View) -> None:
        """Of a tensor that is no input: a counter, a gradient, or a result that was saved."""
        shape: Shape
        if slot.role == SCALAR:
            dtype, shape, fits = "int64", (), math.prod(view.shape) == 1
        elif slot.role == STATISTIC:
            dtype, shape = "float32", (self.frame.count(slot.axes),)
            fits = view.shape == shape
        else:
            dtype = "float32" if slot.role == INPUT_GRADIENT else NAMES[slot.dtype]  # is added to
            shape, fits = self.frame.shape_of(slot.axes), self.frame.accepts(slot.axes, view.shape)
        if not fits or view.dtype != dtype or view.device != self.device:
            raise (TypeError if fits and view.device == self.device else ValueError)(
                f"'{slot.name}' must be {dtype} of shape {shape} on {self.device}, not "
                f"{view.dtype} of shape {view.shape} on {view.device}; a hook on saved tensors "
                "must give each back as it was"
            )

    # ---- Results, by name

    def outputs(self, statistics: bool) -> dict[str, View]:
        """What forward makes: the outputs, and then the statistics if those are asked for."""
        slots = self.definition.outputs + (self.definition.statistics if statistics else [])
        return {slot.name: self._result(slot.name, None) for slot in slots}

    def gradients(self, wanted: int) -> dict[str, View]:
        """What backward makes for this mask of inputs. Each has its input's shape."""
        return {
            f"grad_{slot.name}": self._result(f"grad_{slot.name}", view.shape)
            for index, slot in enumerate(self.definition.inputs)
            if wanted >> index & 1 and (view := self.views[slot.name])
        }

    def _result(self, name: str, shape: Shape | None) -> View:
        slot, frame = self._slots[name], self.frame
        if slot.role == STATISTIC:  # is flat
            return View(NAMES[slot.dtype], self.device, (frame.count(slot.axes),), (1,))
        shape = frame.shape_of(slot.axes) if shape is None else shape
        return View(NAMES[slot.dtype], self.device, shape, frame.dense_strides(slot.axes, shape))

    # ---- The plan

    def plan(
        self, host: Host, results: Mapping[str, View], first: int, threads: int, kept: int = -1
    ) -> Launch:
        """Finds or compiles the kernel, or raises UnavailableError.

        The launcher's arguments from `first` on are those of `views`, in order. `kept` is the mask
        of the slots whose values are real; any tensor may stand in for another input.
        """
        slots, native = self._slots, self.variant.native
        places = {name: place for place, name in enumerate(self.views, first) if name in slots}
        tensors = {n: v for n in places if (v := self.views[n]) and slots[n].role != SCALAR}
        frame, strides = self._choose_strides(tensors)
        threads = host.threads_for(math.prod(frame.shape), threads)
        uses = self._uses(strides, results)
        plan = native.plan(host.native, self.backward, frame.extents, threads, self._device(), uses)
        if self.device != "cpu":
            _ON_GPUS.add(native)
        reads, workspace = plan.needs()
        if self._misses([*tensors, *results], reads, kept):
            raise UnavailableError("the gradient kernel at hand reads a tensor that was not kept")
        made = {slots[name].number: view for name, view in results.items()}
        if workspace:
            made[_WORKSPACE] = View("uint8", self.device, (workspace,), (1,))
        copies = {
            places[name]: view._replace(strides=frame.dense_strides(slots[name].axes, view.shape))
            for name, view in tensors.items()
            if strides[name] is None and reads >> slots[name].number & 1
        }
        plan.bind(
            tuple([(slots[name].number, place) for name, place in places.items()]),
            tuple([(number, host.allocator(view)) for number, view in made.items()]),
        )
        if copies:
            return functools.partial(_run_on_copies, host, copies, as_function(host, plan))
        return plan

    def _choose_strides(self, tensors: Mapping[str, View]) -> tuple[Frame, _Strides]:
        """Where rows are alike, another line between samples and positions may save a copy.

        Not in backward, whose sums over rows would change their order.
        """
        usual, strides = self.frame, self._strides_in(self.frame, tensors)
        free = self.definition.rows_alike and usual.channels_last and not self.backward
        for rank in range(2, usual.channel_dim + 1) if free and None in strides.values() else ():
            frame = Frame(usual.shape, usual.channel_dim, usual.groups, True, rank)
            if None not in (others := self._strides_in(frame, tensors)).values():
                return frame, others
        return usual, strides

    def _strides_in(self, frame: Frame, tensors: Mapping[str, View]) -> _Strides:
        found: _Strides = {}
        for name, (_, _, shape, strides) in tensors.items():
            if self._slots[name].role == STATISTIC:
                found[name] = () if strides == (1,) or shape[0] < 2 else None
            else:
                found[name] = frame.axis_strides(self._slots[name].axes, shape, strides)
        return found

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
