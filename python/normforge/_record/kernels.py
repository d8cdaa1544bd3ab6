"""Sorts the plans that ran by kernel. Those that compute the same under one name are one kernel."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from .. import _core
from .._call import Use
from .._definition import INPUT_GRADIENT, SCALAR, Variant

_HASH_DIGITS, _LONGEST_NAME = 8, 63


class Identity(NamedTuple):
    """All that decides whether a pack's kernel serves a plan."""

    meaning: str
    channels: int
    backward: bool


def identity_of(variant: Variant) -> Identity:
    return Identity(
        variant.native.meaning(), variant.channels, bool(variant.having(INPUT_GRADIENT))
    )


class Used:
    """A kernel, and the problems that it ran.

    A forward plan takes a kernel with no backward, unless its spec asks for one. On a CPU the
    kernel that has a backward serves it too. Only a GPU needs the other, which is then its twin.
    """

    def __init__(self, use: Use, variant: Variant, identity: Identity) -> None:
        self.key, self.channels_last = use.definition.key, use.channels_last
        self.variant, self.identity = variant, identity
        self.problems: list[_core.Problem] = []
        self.is_twin = False
        # With a name of its own for each kernel, any two recordings can be merged.
        defaults = [slot.value for slot in variant.having(SCALAR)]
        digest = hashlib.sha256(repr((*identity, defaults)).encode()).hexdigest()[:_HASH_DIGITS]
        self.name = f"{variant.name[: _LONGEST_NAME - _HASH_DIGITS - 1]}_{digest}"


def is_on_gpu(problem: "_core.Problem") -> bool:
    return bool(problem[4][0])


def one_of_each_bucket(problems: Iterable["_core.Problem"]) -> list["_core.Problem"]:
    """Of those that would share a tuning record, the largest. Empty ones have none."""
    largest = {}
    for problem in sorted(problems, key=lambda each: each[2][0] * each[2][1]):
        _, backward, (samples, positions, channels), threads, device, uses = problem
        bucket = max(1, ((samples * positions - 1).bit_length() + 1) // 2)  # a power of four
        flags = frozenset(use[:2] for use in uses if use[1])
        if samples and positions and channels:
            largest[backward, channels, bucket, threads, device, flags] = problem
    return list(largest.values())


def _variants_of(use: Use) -> Iterator[Variant]:
    """The one that ran. Then, if autograd has got ready for it, the one for its gradients.

    A compiled graph that could be differentiated wants both before it first runs.
    """
    definition, backward = use.definition, use.problem[1]
    yield definition.variant(use.dtypes, use.channels_last, backward)
    if not backward and definition.has_variant(use.dtypes, use.channels_last, True):
        dtypes = [None if i in definition.states else dtype for i, dtype in enumerate(use.dtypes)]
        yield definition.variant(dtypes, use.channels_last, True)


def kernels_of(uses: Sequence[Use]) -> list[Used]:
    """In order of first use."""
    by_variant: dict[Variant, Used] = {}
    kernels: dict[tuple[str, Identity], Used] = {}
    for use in uses:
        variants = list(_variants_of(use))
        for variant in variants:
            if variant not in by_variant:
                new = Used(use, variant, identity_of(variant))
                by_variant[variant] = kernels.setdefault((variant.name, new.identity), new)
        by_variant[variants[0]].problems.append(use.problem)
    for (name, identity), kernel in kernels.items():
        fuller = kernels.get((name, identity._replace(backward=True)), kernel)
        if fuller is not kernel:
            kernel.is_twin = True
            fuller.problems += kernel.problems
    return list(kernels.values())
