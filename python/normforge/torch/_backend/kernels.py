"""Finds or compiles the kernels of a graph's regions before it first runs, several at a time."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import torch
from tqdm import tqdm

from ..._call import Call
from ..._definition import Definition, definition_of
from ..._errors import SpecError
from ..._stats import count_fallback
from .._autograd import backward_of
from .._availability import dense_views
from .._host import host
from .._translate.dimensions import UntranslatableError
from .._translate.region import Translation
from .cut import Candidate


class _Need(NamedTuple):
    """All that decides which module a call takes."""

    key: str
    channels_last: bool
    device: str
    dtypes: tuple[torch.dtype | None, ...]
    wanted: int = 0  # for backward: the inputs that want a gradient, and the outputs that get one
    reached: tuple[str, ...] = ()


def _needs_of(translation: Translation) -> list[_Need]:
    region = translation.region()
    slots = region.definition.inputs
    given = {
        name: (fit, value)
        for (name, fit), value in zip(region.inputs, translation.inputs, strict=True)
    }
    found = [given.get(slot.name) for slot in slots]
    dtypes = tuple(each and (each[0].dtype or each[1].dtype) for each in found)
    forward = _Need(region.key, region.channels_last, str(translation.inputs[0].device), dtypes)
    pairs = zip(region.outputs, translation.outputs, strict=True)
    reached = tuple(name for (name, _), value in pairs if value.requires_grad)
    wanted = sum(
        1 << i
        for i, each in enumerate(found)
        if each and each[1].requires_grad and not each[0].is_detached
    )
    return (
        [forward, forward._replace(wanted=wanted, reached=reached)]
        if reached and wanted
        else [forward]
    )


def _plan(need: _Need, definition: Definition, samples: int) -> None:
    shape, seeded = (samples, definition.channels, 2), bool(definition.probabilities)
    views = dense_views(definition, need.dtypes, need.device, shape, need.channels_last, seeded)
    call = Call(definition, views, 1, need.channels_last)
    made = call.outputs(True)
    if not need.wanted:
        call.plan(host, made, call.places(0), 1)
        return
    backward = backward_of(definition, 1, need.channels_last, need.dtypes, need.wanted)
    views |= {definition.inputs[index].name: None for index in definition.states}
    views |= {s.name: made[s.name] for s in definition.outputs if backward.kept >> s.number & 1}
    views |= {slot.name: made[slot.name] for slot in definition.statistics}
    views |= {f"grad_{name}": made[name] for name in need.reached}
    call = Call(definition, views, 1, need.channels_last, backward=True)
    call.plan(host, call.gradients(backward.made), call.places(0), 1, backward.kept)


def _why_missing(need: _Need) -> str | None:
    """An empty batch takes the module that a real one will, and is never tuned."""
    try:
        try:
            _plan(need, definition_of(need.key), 0)
        except ValueError:  # it stores a result over all samples, and so must have some
            _plan(need, definition_of(need.key), 2)
    except (RuntimeError, ValueError) as error:  # no compiler, or a limit of the generator
        return str(error)
    return None


def _others(region: Candidate) -> Iterator[Translation]:
    """A pack that was recorded at another batch size may hold one of these."""
    try:
        yield from region.translations()
    except UntranslatableError:
        return


def choose_kernels(regions: Sequence[Candidate]) -> dict[Candidate, Translation]:
    """A region that can have no kernel is left out, and counted as a fallback."""
    firsts = {}
    for region in regions:
        assert region.best is not None
        try:
            firsts[region] = _needs_of(region.best)
        except SpecError as error:
            count_fallback(f"a region of a compiled graph: {error}")
    needs = list(dict.fromkeys(need for each in firsts.values() for need in each))
    needs.sort(key=lambda need: bool(need.wanted))  # one spec compiles one module at a time
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        try:
            answers = pool.map(_why_missing, needs)
            shown = tqdm(
                answers,
                "normforge: compiling",
                len(needs),
                leave=False,
                disable=None,
                unit="kernel",
                delay=0.5,
            )
            missing = dict(zip(needs, shown, strict=True))
        finally:
            pool.shutdown(cancel_futures=True)

    def is_at_hand(translation: Translation) -> bool:
        for need in _needs_of(translation):
            if need not in missing:
                missing[need] = _why_missing(need)
            if missing[need]:
                return False
        return True

    chosen = {}
    for region, own in firsts.items():
        reason = next(filter(None, map(missing.get, own)), None)
        found = next(filter(is_at_hand, _others(region)), None) if reason else region.best
        if found:
            chosen[region] = found
        else:
            advice = "normforge.record() can put it in a pack, on a machine that can compile"
            count_fallback(f"a region of a compiled graph ({advice}): {reason}")
    return chosen
