from collections.abc import Callable
from typing import Any, TypeAlias, final

VERSION: str

# DLPack's (code, bits, lanes) and (device type, index), then shape and strides.
RawView: TypeAlias = tuple[tuple[int, int, int], tuple[int, int], tuple[int, ...], tuple[int, ...]]

# Given a call's arguments, a view of each that is a tensor, and the thread count. It gives a bound
# plan, a function to call with the arguments, or None, which the call then returns.
Planner: TypeAlias = Callable[
    [tuple[Any, ...], tuple[RawView | None, ...], int], Plan | Callable[..., Any] | None
]

def read_spec(text: bytes, path: bytes, packs: bytes, /) -> list[Kernel]: ...
def counters() -> tuple[int, int]: ...
def available_threads() -> int: ...

@final
class Kernel:
    def describe(self) -> tuple[str, str, int, int, list[Any], list[Any], list[tuple[int, int]]]:
        """Name, steps, channels, groups, slots, nodes and (slot, node) for each output."""

    def backward_reads(self, absent: int, /) -> int:
        """The slots that the gradient kernel needs. Compiles nothing."""

    def plan(
        self,
        host: Host,
        backward: bool,
        extents: tuple[int, int, int],
        threads: int,
        device: tuple[int, int],
        uses: tuple[tuple[Any, ...], ...],
        /,
    ) -> Plan:
        """A use is a name and its flags, and then three strides unless the tensor is dense."""

@final
class Plan:
    def needs(self) -> tuple[int, int]:
        """The slots that it reads, and its workspace's bytes."""

    def bind(
        self,
        arguments: tuple[tuple[int, int], ...],
        results: tuple[tuple[int, Callable[..., Any], int], ...],
        /,
    ) -> None:
        """Takes (slot, argument) and (slot, allocate, argument to give that or -1).

        The result in slot -1 is the workspace.
        """

@final
class Host:
    def __init__(
        self,
        *,
        export: Callable[[Any], object],  # a tensor as a DLPack capsule
        threads: Callable[[], int],
        stream: Callable[[int], int],  # of a GPU
        capturing: Callable[[], bool],  # a CUDA graph
        exchange: object,  # a __dlpack_c_exchange_api__, which then replaces export and stream
        library: bytes,  # a loaded library whose threads to use, or empty
        # The rest say which calls Launcher.attempt may take.
        plain_types: tuple[type, ...],  # the first is the base of the others
        conditions: tuple[object, ...],  # a function, the very object that it must return, ...
        lazy: Callable[[Any], bool],  # whether a tensor's memory differs from its values
        tracks: str,  # the attribute of a tensor that wants a gradient
        tracking: Callable[[], bool],  # whether gradients are being recorded
    ) -> None: ...

@final
class Launcher:
    def __init__(self, host: Host, planner: Planner, /) -> None: ...
    def run(self, *arguments: object) -> tuple[Any, ...]: ...
    def attempt(self, *arguments: object) -> tuple[Any, ...] | None:
        """As run, but None if the call or one of its tensors is not plain."""
