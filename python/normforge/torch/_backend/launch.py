"""One call of a kernel in a compiled graph, with the views before and after it.

The views are worked out on meta tensors when the call is planned. After that the launcher takes
the tensors that are behind them, and allocates the results as they will be used.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx.node import map_aggregate

from ... import _core
from ..._call import Call, Launch, View, view_of
from ..._definition import Definition
from ..._launchers import launchers_of
from .. import _host
from .._host import host


@dataclass(frozen=True)
class Place:
    """In the list of a call's values: its arguments, and then what each instruction gave."""

    number: int


class Instruction(NamedTuple):
    target: Any  # a function, or the name of a method. None is the kernel
    args: Any
    kwargs: Any


def _fill(argument: Any, values: Sequence[Any]) -> Any:
    return map_aggregate(argument, lambda a: values[a.number] if isinstance(a, Place) else a)


def _meta(view: View) -> Tensor:
    return torch.empty_strided(
        view.shape, view.strides, dtype=getattr(torch, view.dtype), device="meta"
    )


def _starts_as(tensor: Tensor, other: Any) -> bool:
    return (
        isinstance(other, Tensor)
        and tensor.untyped_storage()._cdata == other.untyped_storage()._cdata
        and not tensor.storage_offset()
    )


class KernelCall(NamedTuple):
    definition: Definition
    layout: tuple[int, bool]
    names: Sequence[str]  # of its arguments, in the order of its launcher
    wanted: int = 0  # for backward, as is the next
    kept: int = -1
    has_statistics: bool = False


class Site:
    """Its first arguments are the scalars. `donors` are those that nothing needs afterwards."""

    def __init__(
        self, kernel: KernelCall, program: Sequence[Instruction], results: Sequence[Place]
    ) -> None:
        self.kernel, self._program, self._results = kernel, program, results
        self.donors: Sequence[int] = ()
        self.run: Any = functools.partial(_core.Launcher(host.native, self._plan).run)
        vars(self.run).update(__name__=kernel.definition.name, __module__=__name__)  # for fx

    def _run(self, launch: Any, *given: Any) -> tuple[Any, ...]:
        values = list(given)
        for target, args, kwargs in self._program:
            first, *rest = filled = _fill(args, values)
            if isinstance(target, str):
                values.append(getattr(first, target)(*rest, **_fill(kwargs, values)))
            else:
                values.append((target or launch)(*filled, **_fill(kwargs, values)))
        return tuple(_fill(self._results, values))

    def _launch_plainly(self, *arguments: Any) -> tuple[Tensor, ...]:
        kernel = self.kernel
        launchers = launchers_of(host, kernel.definition)
        if kernel.wanted:
            return launchers.backward.run(
                *kernel.layout, kernel.wanted, kernel.kept, None, *arguments
            )
        return launchers.forward.run(*kernel.layout, kernel.has_statistics, None, *arguments)

    def _plan(self, given: tuple[Any, ...], raw: Sequence[Any], threads: int) -> Launch:
        """Where a view would copy, or a kernel needs a copy, the views are really taken."""
        kernel, bases = self.kernel, [view_of(each) for each in raw]
        device = next(base.device for base in bases if base)
        metas = [_meta(base) if base else value for base, value in zip(bases, given, strict=True)]
        arguments: dict[str, Any] = {}
        made: dict[str, Tensor] = {}
        calls = []

        def on_meta(*values: Any) -> list[Tensor]:
            arguments.update(zip(kernel.names, values, strict=True))
            views = {
                n: self._view(v, device) if isinstance(v, Tensor) else None
                for n, v in arguments.items()
            }
            call = Call(kernel.definition, views, *kernel.layout, bool(kernel.wanted))
            results = (
                call.gradients(kernel.wanted)
                if kernel.wanted
                else call.outputs(kernel.has_statistics)
            )
            calls.append(call)
            made.update({name: _meta(view) for name, view in results.items()})
            return list(made.values())

        finals = (
            dict(zip(made, results, strict=True)) if (results := self._run(on_meta, *metas)) else {}
        )
        places = {
            name: next((i for i, meta in enumerate(metas) if _starts_as(value, meta)), -1)
            for name, value in arguments.items()
            if isinstance(value, Tensor)
        }
        is_direct = -1 not in places.values() and all(
            _starts_as(final, made[name])
            and final.numel() == made[name].numel()
            and 0 not in final.stride()
            for name, final in finals.items()
        )
        if is_direct:
            views = {name: self._view(final, device) for name, final in finals.items()}
            places |= self._reuse(calls[0], arguments, places, made, views, bases)
            places |= {slot.name: place for place, slot in enumerate(kernel.definition.scalars)}
            plan = calls[0].plan(host, views, places, threads, kernel.kept)
            if isinstance(plan, _core.Plan):
                return plan
        return functools.partial(self._run, self._launch_plainly)

    @staticmethod
    def _view(tensor: Tensor, device: str) -> View:
        return _host.view_of(tensor)._replace(device=device)

    def _reuse(
        self,
        call: Call,
        arguments: dict[str, Any],
        places: dict[str, int],
        made: dict[str, Tensor],
        finals: dict[str, View],
        bases: Sequence[View | None],
    ) -> dict[str, int]:
        """A whole result goes over a whole argument that is laid out just as it is."""
        slots, taken = call.variant.slots, {}
        free = {
            place: arguments[name]
            for name, place in places.items()
            if place in self.donors
            and slots[name].is_whole
            and list(places.values()).count(place) == 1
        }
        for name in [name for name in made if slots[name].is_whole]:
            for place, argument in free.items():
                if bases[place] == finals[name] and _is_alike(argument, made[name]):
                    taken[name] = place
                    del free[place]
                    break
        return taken


def _is_alike(first: Tensor, second: Tensor) -> bool:
    steps = zip(first.shape, first.stride(), second.stride(), strict=True)
    return first.shape == second.shape and all(extent == 1 or a == b for extent, a, b in steps)
