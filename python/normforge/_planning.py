"""From a checked call to a bound plan: its strides, its copies and how its results are made."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from . import _core
from ._call import Checked, View, check
from ._definition import INPUT, INPUT_GRADIENT, SCALAR, STATISTIC, Definition
from ._frame import Frame, Shape

_ABSENT, _ACCUMULATE, _INDIRECT = 1, 2, 4  # flags of nf_tensor_use
_WORKSPACE = -1

# A CUDA graph, or a launch that has not ended, may need a module when nothing here does.
_ON_GPUS: set[_core.Kernel] = set()

_Strides = dict[str, Shape | None]  # by tensor, as Frame.axis_strides gives them


class Host(ABC):
    """An array library."""

    native: _core.Host

    @abstractmethod
    def allocator(self, view: View) -> Callable[[], Any]: ...

    @abstractmethod
    def copy(self, tensor: Any, view: View) -> Any: ...

    def threads_for(self, elements: int, available: int) -> int:  # noqa: ARG002
        return available


class Argument(NamedTuple):
    position: int  # in the launcher's call
    view: View | None  # None for a number, and for a tensor that is absent


class Copies(NamedTuple):
    """No plan can read these arguments as they are. Each is to be copied, as its view says."""

    views: dict[int, View]


class Planning:
    """One direction of one call, from its arguments by slot name to a bound plan."""

    def __init__(
        self,
        host: Host,
        call: Checked,
        arguments: Mapping[str, Argument],
        results: Mapping[str, View],
    ) -> None:
        self.host, self.call, self.results = host, call, results
        self.slots = call.variant.slots
        self.arguments = {name: each for name, each in arguments.items() if name in self.slots}
        views = {name: view for name, (_, view) in self.arguments.items() if view}
        for name, view in views.items():
            if self.slots[name].role != INPUT:  # which `call` has checked
                call.check_other(name, view)
        self.tensors = {name: v for name, v in views.items() if self.slots[name].role != SCALAR}

    def _strides_in(self, frame: Frame) -> _Strides:
        return {name: self._strides_of(name, view, frame) for name, view in self.tensors.items()}

    def _strides_of(self, name: str, view: View, frame: Frame) -> Shape | None:
        if self.slots[name].role == STATISTIC:  # is flat
            return () if view.strides == (1,) or view.shape[0] < 2 else None
        return frame.axis_strides(self.slots[name].axes, view.shape, view.strides)

    def _choose_frame(self, backward: bool) -> tuple[Frame, _Strides]:
        """Where rows are alike, another line between samples and positions may save a copy.

        Not in backward, whose sums over rows would change their order.
        """
        usual, strides = self.call.frame, self._strides_in(self.call.frame)
        free = self.call.definition.rows_alike and usual.channels_last and not backward
        for rank in range(2, usual.channel_dim + 1) if free and None in strides.values() else ():
            frame = Frame(usual.shape, usual.channel_dim, usual.groups, True, rank)
            if None not in (others := self._strides_in(frame)).values():
                return frame, others
        return usual, strides

    def _uses(self, strides: _Strides) -> tuple[tuple[Any, ...], ...]:
        """Of the tensors that are not present and dense. A given input's gradient is added to."""
        added = [name for name in strides if self.slots[name].role == INPUT_GRADIENT]
        uses = [
            (name, _ACCUMULATE * (name in added), *(found or ()))
            for name, found in strides.items()
            if found or name in added
        ]
        present = strides.keys() | self.results.keys()
        uses += [(name, _ABSENT) for name in self.call.variant.optional if name not in present]
        counters = [name for name in ("seed", "offset") if name in self.arguments]
        uses += [(name, _INDIRECT) for name in counters if self.arguments[name].view]
        return tuple(uses)

    def _device(self) -> tuple[int, int]:
        kind, _, index = self.call.device.partition(":")
        if kind not in ("cpu", "cuda"):
            raise ValueError(f"'x' must be on the CPU or a CUDA device, not on {self.call.device}")
        return int(kind == "cuda"), int(index or 0)

    def finish(self, backward: bool, threads: int) -> _core.Plan | Copies:
        frame, strides = self._choose_frame(backward)
        threads = self.host.threads_for(math.prod(frame.shape), threads)
        plan = self.call.variant.native.plan(
            self.host.native, backward, frame.extents, threads, self._device(), self._uses(strides)
        )
        if self.call.device != "cpu":
            _ON_GPUS.add(self.call.variant.native)
        self.reads, workspace = plan.needs()
        copies = {
            self.arguments[name].position: view._replace(
                strides=frame.dense_strides(self.slots[name].axes, view.shape)
            )
            for name, view in self.tensors.items()
            if strides[name] is None and self.reads >> self.slots[name].number & 1
        }
        if copies:
            return Copies(copies)
        results = {self.slots[name].number: view for name, view in self.results.items()}
        if workspace:
            results[_WORKSPACE] = View("uint8", self.call.device, (workspace,), (1,))
        plan.bind(
            tuple(
                [(self.slots[name].number, place) for name, (place, _) in self.arguments.items()]
            ),
            tuple([(number, self.host.allocator(view)) for number, view in results.items()]),
        )
        return plan


def plan_forward(
    host: Host,
    definition: Definition,
    arguments: Mapping[str, Argument],
    layout: tuple[int, bool | None],
    statistics: bool,
    threads: int,
) -> _core.Plan | Copies:
    call = check(definition, [arguments[slot.name].view for slot in definition.inputs], *layout)
    slots = definition.outputs + (definition.statistics if statistics else [])
    results = {slot.name: call.result(slot.name) for slot in slots}
    return Planning(host, call, arguments, results).finish(False, threads)
