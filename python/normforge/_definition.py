"""A spec's kernel as Python sees it, and its variants for the tensors of a call."""

import functools
import json
import os
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from . import _core
from ._errors import SpecError
from ._frame import ALL_AXES, CHANNEL, POSITION, ROWS, lies_channels_last

INPUT, OUTPUT, STATISTIC, OUTPUT_GRADIENT, INPUT_GRADIENT, SCALAR, STATE = range(7)  # nf_role
# A tensor's packing, as in types.h
DOUBLED, PER_BLOCK, BY_COLUMNS, SWIZZLED, PER_PAIR, INTERLEAVED, INDEXED = (
    1 << i for i in range(7)
)

_PREBUILT = Path(__file__).with_name("prebuilt.nfpack")
_PACKS = os.fsencode(_PREBUILT) if _PREBUILT.exists() else b""
_MAX_DEFINITIONS = 1024  # each with some 100 KB, and five mappings for each module
_TEXT = "<spec>"  # the path of a spec that is no file
_SAVED = "normforge kernel "
_FILE_NAME = re.compile(r"[\w./~-]+\.lua")


class Slot(NamedTuple):
    number: int
    name: str
    role: int
    dtype: str
    axes: int
    optional: bool
    value: float
    stated: bool  # an input whose dtype the spec names
    of_norm: bool  # a norm's own gamma, beta or running statistic
    packing: int
    span: int

    @property
    def holds_ids(self) -> bool:
        return self.dtype in ("i32", "i64")

    @property
    def is_whole(self) -> bool:
        """Whether it has an element for each index of the problem, and no more."""
        return self.axes == ALL_AXES and not self.packing


class Node(NamedTuple):
    op: str
    args: tuple[int, ...]
    axes: int
    constant: float
    slot: int
    dtype: str
    over: int
    divisor: int
    about_mean: bool
    centred: bool
    statistic: str
    counted: int
    span: int
    interleaved: bool

    @property
    def gathers(self) -> bool:
        """Whether it needs its first argument at other elements than its own."""
        return bool(self.over) or self.op in ("swap", "block_absmax")


class Source(NamedTuple):
    """The text that a kernel was read from, which may define others too."""

    text: str
    name: str
    folder: str = ""  # where its C files are
    training: bool = True


class Variant:
    """A kernel with all its dtypes and its layout settled."""

    def __init__(self, native: _core.Kernel) -> None:
        self.native = native
        self.name, self.steps, self.channels, self.groups, slots, nodes, stores = native.describe()
        self.slots = {slot.name: slot for slot in map(Slot._make, slots)}
        self.nodes = [Node._make(node) for node in nodes]
        self.optional = [name for name, slot in self.slots.items() if slot.optional]
        self.stores = dict(stores)
        self._describe_backward = functools.cache(native.describe_backward)

    def having(self, *roles: int) -> list[Slot]:
        return [slot for slot in self.slots.values() if slot.role in roles]

    def describe_backward(self, present: Collection[str]) -> tuple[int, list[tuple[int, int]]]:
        """The slots that backward reads, as a mask, and (slot, node) for each gradient.

        `present` names the tensors that it gets or makes. This compiles nothing.
        """
        absent = [self.slots[name].number for name in self.optional if name not in present]
        return self._describe_backward(sum([1 << number for number in absent]))


def _read(text: str, path: str, name: str | None = None, saved: bool = False) -> list[Variant]:
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise SpecError(f"{path}:{line}: a spec is UTF-8 text, with no zero bytes")
    source = text.encode(errors="surrogateescape")
    return list(map(Variant, _core.read_spec(source, os.fsencode(path), _PACKS, name, saved)))


# The derivatives of these need their arguments at most, never their own result.
_CONDITIONS = {"lt", "le", "eq", "ne", "and", "or", "not"}
_PLAIN_OPS = {"load", "add", "sub", "mul", "neg", "round", "where", *_CONDITIONS}

_FLOATS = ("f32", "f16", "bf16")


def _is_parameter(slot: Slot) -> bool:
    return not slot.axes & ~CHANNEL


def _default_channel_dim(kernel: Variant) -> int:
    if layout := kernel.native.stated_layout():
        return 1 if layout == "channels_first" else -1
    over_positions = any(node.over & POSITION for node in kernel.nodes)
    # In evaluation a batch_norm reduces nothing.
    return 1 if over_positions or "batch_norm" in kernel.steps.split(", ") else -1


class Definition:
    """What every variant of a kernel has in common. Get one from `definition_of`."""

    def __init__(self, key: str, base: Variant) -> None:
        self.key, self.name, self._base = key, base.name, base
        self._variants: dict[object, Variant] = {}
        self.steps, self.channels, self.groups = base.steps, base.channels, base.groups
        self.multiple, self.least, self.plural = base.native.limits()
        self.evaluation = base.native.save_evaluation() or key  # the key for training=False
        self.inputs = base.having(INPUT, STATE)
        self.states = tuple(i for i, slot in enumerate(self.inputs) if slot.role == STATE)
        # The inputs that the gradient kernel has nothing for, as a mask.
        self.without_gradient = sum(
            1 << i
            for i, slot in enumerate(self.inputs)
            if slot.role == STATE or slot.packing & PER_PAIR or slot.holds_ids
        )
        self.outputs = sorted(base.having(OUTPUT), key=lambda slot: slot.name != "y")
        self.statistics = base.having(STATISTIC)
        self.scalars = [slot for slot in base.having(SCALAR) if slot.dtype == "f32"]
        self.differentiable = all(slot.dtype in _FLOATS for slot in self.outputs)
        self.only_channels_last = any(
            slot.packing & (PER_BLOCK | PER_PAIR) for slot in base.slots.values()
        )
        self.channel_dim = _default_channel_dim(base)
        # Nothing tells a sample from a position.
        self.rows_alike = all(
            axes & ROWS in (0, ROWS)
            for node in base.nodes
            for axes in (node.axes, node.over, node.counted)
        )
        self.reduces_rows = any(node.over & ROWS for node in base.nodes)
        drawn = {base.nodes[node.args[0]].slot for node in base.nodes if node.op == "draw"}
        self.probabilities = [i for i, slot in enumerate(self.scalars) if slot.number in drawn]
        self.keepable = self._find_keepable(base)

    def __str__(self) -> str:
        """The steps, what a call takes and what it gives."""
        takes = [slot.name + "=None" * slot.of_norm for slot in self.inputs[1:]]
        takes += [f"{slot.name}={slot.value:g}" for slot in self.scalars]
        gives = ", ".join(slot.name for slot in self.outputs)
        return f"{self.steps}: ({', '.join(['x, /, *', *takes] if takes else ['x'])}) -> {gives}"

    def _find_keepable(self, base: Variant) -> list[Slot]:
        """The outputs that backward may read in place of the inputs behind them.

        Not y, which the next layer may overwrite, nor one whose derivative needs its value: a
        second derivative could not be formed once the inputs were gone.
        """
        inputs = {slot.number for slot in self.inputs}
        varies: list[bool] = []  # with an input: what does not has no derivative
        plain: list[bool] = []
        for node in base.nodes:
            is_input = node.op in ("load", "second_half") and node.slot in inputs
            varies.append(is_input or any(varies[i] for i in node.args))
            simple = node.op in _PLAIN_OPS or not varies[-1]
            plain.append(simple and all(plain[i] for i in node.args))
        return [
            slot for slot in self.outputs[1:] if slot.is_whole and plain[base.stores[slot.number]]
        ]

    def channels_last_for(
        self, shape: Sequence[int], strides: Sequence[int], channel_dim: int
    ) -> bool:
        """The layout for an x like this, where the caller asks for none."""
        return self.only_channels_last or lies_channels_last(shape, strides, channel_dim)

    def has_variant(
        self, dtypes: Sequence[str | None], channels_last: bool, backward: bool
    ) -> bool:
        """Whether this process has asked for it."""
        return (tuple(dtypes), channels_last, backward) in self._variants

    def variant(self, dtypes: Sequence[str | None], channels_last: bool, backward: bool) -> Variant:
        """`dtypes` are those of the inputs, with None for one that is absent."""
        key = (tuple(dtypes), channels_last, backward)
        if key not in self._variants:
            pairs = list(zip(self.inputs, dtypes, strict=True))
            # An absent parameter has the dtype of the others, so that one general kernel serves.
            usual = next((d for slot, d in pairs if d in _FLOATS and _is_parameter(slot)), None)
            changes = [
                (slot.name, dtype)
                for slot, given in pairs
                if not slot.stated and (dtype := given or (usual if _is_parameter(slot) else None))
            ]
            native = self._base.native.derive(tuple(changes), not channels_last, backward)
            self._variants[key] = Variant(native)
        return self._variants[key]


_Result = TypeVar("_Result")

_definitions: dict[str, Definition] = {}
_sources: dict[str, Source] = {}  # by key
_clears: list[Callable[[], None]] = [_definitions.clear, _sources.clear]


def remembered(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """Caches what is made from a definition, for as long as the definitions are kept.

    All are dropped together, so that a program that makes new kernels for ever does not grow.
    """
    cached = functools.cache(function)
    _clears.append(cached.cache_clear)
    return cached


def _make_room(keys: Collection[str]) -> None:
    new = sum(key not in _definitions for key in keys)
    if new and len(_definitions) + new > _MAX_DEFINITIONS:
        for clear in _clears:
            clear()


def _keep(key: str, kernel: Variant, source: Source | None) -> Definition:
    """Threads that race get the same one, or each would compile."""
    definition = _definitions.setdefault(key, Definition(key, kernel))
    if source:
        _sources[definition.evaluation] = source._replace(training=False)
        _sources[key] = source
    return definition


def _remember(key: str, kernel: Variant, source: Source | None = None) -> Definition:
    _make_room([key])
    return _keep(key, kernel, source)


def _source(text: str, path: str | Path, kernel: Variant) -> Source:
    folder = str(Path(path).absolute().parent) if kernel.native.has_c_files() else ""
    return Source(text, kernel.name, folder)


def source_of(key: str) -> Source | None:
    """None for a saved kernel that this process did not read from a spec, or has dropped since."""
    if not key.startswith(_SAVED):
        definition_of(key)
    return _sources.get(key)


def definition_of(key: str) -> Definition:
    """A key says all that its kernel computes, so that a pickle or an exported graph that holds one
    needs nothing else, and all that comes from it may be forgotten.

    It is either the kernel as C saves it, or its name, its spec's path and that spec's text.
    """
    if found := _definitions.get(key):
        return found
    if key.startswith(_SAVED):
        return _remember(key, _read(key, _TEXT, saved=True)[0])
    name, quoted, text = key.split("\n", 2)
    path = json.loads(quoted)
    kernels = _read(text, path, name if path == _TEXT else None)
    kernel = next((each for each in kernels if each.name == name), kernels[0])
    return _remember(key, kernel, _source(text, path, kernel))


def key_of_steps(steps: str, name: str = "fused") -> str:
    """Checks nothing, so that torch.compile can trace it."""
    return f'{name}\n"{_TEXT}"\n{steps}'


class _Loaded(str):
    """The key of a file's kernel, which may stand where a spec's text does."""


def key_of_text(text: str) -> str:
    """Of a kernel's settings and steps, or of a whole spec that defines one kernel."""
    if isinstance(text, _Loaded):
        return str(text)
    if isinstance(text, os.PathLike) or (isinstance(text, str) and _FILE_NAME.fullmatch(text)):
        raise TypeError(f"a spec must be its text; load({os.fspath(text)!r}) reads a file")
    if not isinstance(text, str):
        raise TypeError(f"a spec must be a str, such as 'rms_norm()', not {type(text).__name__}")
    key = key_of_steps(text)
    if key in _definitions:
        return key
    kernel, *others = kernels = _read(text, _TEXT, "fused")
    if others:
        names = ", ".join(each.name for each in kernels)
        raise ValueError(f"the spec must define one kernel, not {names}; see load()")
    # A C file may change, so text that names one does not say all that it computes.
    key = kernel.native.save() if kernel.native.has_c_files() else key
    return _remember(key, kernel, _source(text, _TEXT, kernel)).key


def keys_of_file(path: str | os.PathLike[str]) -> dict[str, str]:
    file = Path(path).absolute()
    text = file.read_bytes().decode(errors="surrogateescape")
    kernels = {each.native.save(): each for each in _read(text, str(file))}
    _make_room(kernels)  # for all at once, or the last would push out the first
    return {
        each.name: _Loaded(_keep(key, each, _source(text, file, each)).key)
        for key, each in kernels.items()
    }
