from collections.abc import Callable
from typing import Any, TypeAlias, final

VERSION: str

# DLPack's dtype (lanes << 16 | code << 8 | bits), device type and device index; the shape; the
# strides; whether Launcher.offer found that the tensor wants a gradient; and View.hazards.
RawView: TypeAlias = tuple[tuple[int, int, int], tuple[int, ...], tuple[int, ...], bool, int]

# Given a call's arguments, a view of each that is a tensor, and the thread count. It gives a bound
# plan; a function to call with the arguments; a plan, and a function to call with one tuple of the
# arguments and that plan's results; or None, which the call then returns.
Outcome: TypeAlias = Plan | Callable[..., Any] | tuple[Plan, Callable[[Any], Any]] | None
Planner: TypeAlias = Callable[[tuple[Any, ...], tuple[RawView | None, ...], int], Outcome]

# The arguments of Kernel.plan.
Problem: TypeAlias = tuple[Host, bool, tuple[int, int, int], int, tuple[int, int], tuple[Any, ...]]

# With `kernel`, the text may be just the settings and steps of a kernel of that name. If `saved`,
# it came from Kernel.save.
def read_spec(
    text: bytes, path: bytes, packs: bytes, kernel: str | None, saved: bool, /
) -> list[Kernel]: ...

# Of the local declarations before a list of steps, in bytes. None if the text is a whole spec.
def declarations_length(text: bytes, /) -> int | None: ...

# Each run of a plan adds its use to each of these, as a key.
def set_recordings(dicts: tuple[dict[Any, None], ...], /) -> None: ...

# Each kernel comes with its name in the pack, whether it is only for GPUs, and the problems to
# specialise it on. With no kernels, this only checks the path and the targets.
def export_pack(
    path: bytes,
    targets: tuple[bytes, ...],
    kernels: tuple[tuple[Kernel, bytes, bool, tuple[Problem, ...]], ...],
    /,
) -> None: ...
def counters() -> tuple[int, int]: ...
def available_threads() -> int: ...
def open_selector() -> object: ...
def assumptions_hold(subject: object, assumptions: tuple[tuple[Any, Any], ...], /) -> bool: ...

# The 8 bytes that torch.randint(2**63 - 1, ()) draws from a CUDA generator in this state.
def seed_at(seed: int, offset: int, /) -> bytes: ...

# By a __dlpack_c_exchange_api__, or None if `exchange` is not one.
def current_stream(exchange: object, gpu: int, /) -> int | None: ...
def wait_for_stream(gpu: int, stream: int, /) -> None: ...
def is_stream_capturing(gpu: int, stream: int, /) -> bool: ...

# Plans and runs an nf_select. The caller vouches that the tensors are as it says.
def select(
    selector: object,
    host: Host,
    dtype: int,
    shape: tuple[int, ...],  # outer, length and inner
    strides: tuple[int, ...],
    threads: int,
    device: tuple[int, int],
    ranks: tuple[int, ...],
    tensors: tuple[Any, Any, Any],  # x, the values, and the indices or None
    allocate: Callable[[int], Any],  # a workspace of that many bytes
    /,
) -> None: ...

@final
class Kernel:
    # A variant, given (input, dtype) for each that changes.
    def derive(
        self, dtypes: tuple[tuple[str, str], ...], channels_first: bool, backward: bool, /
    ) -> Kernel: ...
    def save(self) -> str: ...
    # The kernel with training = false, if that changes it.
    def save_evaluation(self) -> str | None: ...
    def meaning(self) -> str: ...  # the hash by which a pack knows what it computes
    def body(self) -> str: ...  # its steps and fixed settings; a named function goes by its name
    def limits(self) -> tuple[int, int, int]: ...  # multiple, least and plural, of nf_limits
    def stated_layout(self) -> str | None: ...
    def has_c_files(self) -> bool: ...
    # Name, steps, channels, groups, slots, nodes and (slot, node) for each output.
    def describe(self) -> tuple[str, str, int, int, list[Any], list[Any], list[Any]]: ...
    # The slots that the gradient kernel needs, and (slot, node) for each gradient. No compile.
    def describe_backward(self, absent: int, /) -> tuple[int, list[tuple[int, int]]]: ...
    # A use is a name and its flags, and then three strides unless the tensor is dense.
    def plan(
        self,
        host: Host,
        backward: bool,
        extents: tuple[int, int, int],
        threads: int,
        device: tuple[int, int],
        uses: tuple[tuple[Any, ...], ...],
        /,
    ) -> Plan: ...
    # Whether there was time to decide, and so to record a schedule in the cache.
    def tune(self, problem: Problem, seconds: float, /) -> bool: ...

@final
class Plan:
    # The slots that it reads, and its workspace's bytes.
    def needs(self) -> tuple[int, int]: ...
    # Takes (slot, argument), (slot, allocate or argument) and (slot, integer). The result in slot
    # -1 is the workspace. `use` is what recordings are given.
    def bind(
        self,
        arguments: tuple[tuple[int, int], ...],
        results: tuple[tuple[int, Callable[[], Any] | int], ...],
        constants: tuple[tuple[int, int], ...],
        use: object,
        /,
    ) -> None: ...

@final
class Host:
    def __init__(
        self,
        *,
        export: Callable[[Any], object],  # a tensor as a DLPack capsule
        states: tuple[Callable[[], int], ...],  # the thread count, then the ways of casting
        stream: Callable[[int], int],  # of a GPU
        capturing: Callable[[], bool],  # a CUDA graph
        exchange: object,  # a __dlpack_c_exchange_api__, which then replaces export and stream
        library: bytes,  # a loaded library whose threads to use, or empty
        # These say which calls are plain.
        plain_types: tuple[type, ...],  # at most two: a class, and a subclass of it
        conditions: tuple[object, ...],  # a function, the very object that it must return, ...
        lazy: Callable[[Any], bool],  # whether a tensor's memory differs from its values
        # These tell plain calls apart, each kind with a plan of its own.
        tracks: str,  # the attribute of a tensor that wants a gradient
        tracking: Callable[[], bool],  # whether gradients are being recorded
        casting: Callable[[], bool],  # whether operators may choose other dtypes, as in autocast
    ) -> None: ...

@final
class Launcher:
    # The last `destinations` arguments are written to, so their overlaps tell calls apart.
    def __init__(
        self,
        host: Host,
        planner: Planner,
        /,
        *,
        ignores_casting: bool = False,
        destinations: int = 0,
    ) -> None: ...
    def run(self, *arguments: object) -> tuple[Any, ...]: ...
    # As run, but None if the call or one of its tensors is not plain.
    def offer(self, *arguments: object) -> tuple[Any, ...] | None: ...

# For launchers that take the channel dimension, the layout, whether anything is dropped, x, and
# then the other tensors, the scalars and, in a call with `out`, a destination for each output.
@final
class Keywords:
    def __init__(
        self,
        launchers: tuple[tuple[Launcher, ...], ...],  # by whether there is `out`, and by the mode
        places: dict[str, int],  # of each keyword's argument; -1 for the mode, -2 for `out`
        # An argument must have its default's type. A tensor's default is None, or `...` if it must
        # be named, which the launcher turns down as no plain tensor.
        defaults: tuple[object, ...],
        probabilities: tuple[int, ...],  # the places of those that are 0 unless training
        outputs: tuple[str, ...],
        /,
    ) -> None: ...
    # As Launcher.offer, but a single result is not in a tuple. None also for any wrong call.
    def offer(self, x: tuple[Any, ...], keywords: dict[str, Any], training: object, /) -> Any: ...

# A backward's launcher takes it as a tensor of so many float32 on the CPU.
@final
class Floats:
    def __init__(self, count: int, /) -> None: ...
    def copy(self) -> bytearray: ...

Places: TypeAlias = tuple[int, ...]  # in a tuple; -1 gives None

# Applies an autograd function whose methods are `node_forward` and `node_backward`.
@final
class Node:
    def __init__(
        self,
        host: Host,
        apply: Callable[..., tuple[Any, ...]],
        # In a call: the inputs that want a gradient, the tensors to save, what else to note, and
        # the outputs. What is noted follows the node itself in a tuple.
        picks: tuple[Places, Places, Places, Places],
        # Backward for a call that is not plain, from the noted, the saved and the gradients.
        otherwise: Callable[[tuple[Any, ...], Any, Any], tuple[Any, ...]],
        launcher: Launcher | None,
        settings: tuple[object, ...],  # its first arguments
        arguments: Places,  # the others, among the gradients, the saved and the noted, in a row
        sources: Places,  # of each wanted gradient among its results
        /,
    ) -> None: ...
    def record(self, call: tuple[Any, ...], /) -> tuple[Any, ...]: ...

def node_forward(ctx: Any, *arguments: Any) -> Any: ...
def node_backward(ctx: Any, *grad_outputs: Any) -> Any: ...

# What is unset is missing, None or an empty dict.
@final
class Guard:
    def __init__(
        self,
        type: type,  # of the object, exactly
        unset: tuple[str, ...],  # in the object's __dict__
        attributes: tuple[tuple[object, str, object], ...],  # owner, name, and value; None: unset
        /,
    ) -> None: ...
    # Its __dict__, which is quicker to read than its attributes, or None if a check fails.
    def state_of(self, subject: object, /) -> dict[str, Any] | None: ...
