"""A spec's kernel as Python sees it, and its adaptations to the tensors of a call."""

import functools
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from . import _core
from ._errors import SpecError
from ._frame import ALL_AXES, CHANNEL, POSITION, SAMPLE
from ._remembered import forget_all

INPUT, OUTPUT, STATISTIC, OUTPUT_GRADIENT, INPUT_GRADIENT, SCALAR = range(6)  # nf_role

_PREBUILT = Path(__file__).with_name("prebuilt.nfpack")
_PACKS = os.fsencode(_PREBUILT) if _PREBUILT.exists() else b""
_MAX_DEFINITIONS = 1024  # each with some 100 KB, and five mappings for each module
_FILE_NAME = re.compile(r"[\w./~-]+\.lua")


class Slot(NamedTuple):
    number: int
    name: str
    role: int
    dtype: str
    axes: int
    optional: bool
    value: float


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


class Traced:
    """A kernel with all its dtypes and its layout settled."""

    def __init__(self, native: _core.Kernel) -> None:
        self.native = native
        self.name, self.steps, self.channels, self.groups, slots, nodes, stores = native.describe()
        self.slots = {slot.name: slot for slot in map(Slot._make, slots)}
        self.nodes = [Node._make(node) for node in nodes]
        self.optional = [name for name, slot in self.slots.items() if slot.optional]
        self.stores = dict(stores)
        self.describe_backward = functools.cache(native.describe_backward)

    def having(self, role: int) -> list[Slot]:
        return [slot for slot in self.slots.values() if slot.role == role]


def _trace(text: str, path: str) -> list[Traced]:
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise SpecError(f"{path}:{line}: a spec is UTF-8 text, with no zero bytes")
    source = text.encode(errors="surrogateescape")
    return [Traced(native) for native in _core.read_spec(source, os.fsencode(path), _PACKS)]


# Goes before a spec, on its first line. It passes one kernel on, with the call's layout and, unless
# the spec names its own, the call's dtypes.
_ADAPTER = """
local function adapt(body)
  body.layout, body.shapes, body.backward = "{layout}", nil, body.backward or {backward}
  if body.dtype then return body end
  local dtypes = body.param_dtype and {{ {tensors} }} or {{ {tensors} {parameters} }}
  for name, dtype in pairs(body.dtypes or {{}}) do dtypes[name] = dtype end
  body.dtype, body.dtypes = "{dtype}", dtypes
  return body
end
local define = kernel
local function kernel(name, body)
  local function finish(later) if name == "{name}" then define(name, adapt(later)) end end
  if body then finish(body) else return finish end
end
""".replace("\n", " ")

# The derivatives of these need their arguments at most, never their own result.
_CONDITIONS = {"lt", "le", "eq", "ne", "and", "or", "not"}
_PLAIN_OPS = {"load", "add", "sub", "mul", "neg", "round", "where", *_CONDITIONS}

_FLOATS = ("f32", "f16", "bf16")


def _is_parameter(slot: Slot) -> bool:
    return not slot.axes & ~CHANNEL


class Definition:
    """What every adaptation of a kernel has in common. Get one from `definition_of`."""

    def __init__(self, key: str) -> None:
        self.key = key
        self.name, path, self._text = key.split("\n", 2)
        self._path = json.loads(path)
        self._adapted: dict[object, Traced] = {}
        base = next(each for each in _trace(self._text, self._path) if each.name == self.name)
        self.steps, self.channels, self.groups = base.steps, base.channels, base.groups
        self.inputs = base.having(INPUT)
        self.outputs = sorted(base.having(OUTPUT), key=lambda slot: slot.name != "y")
        self.statistics = base.having(STATISTIC)
        self.scalars = [slot for slot in base.having(SCALAR) if slot.dtype == "f32"]
        self.differentiable = not any(node.op == "peak" for node in base.nodes)
        self.channel_dim = 1 if any(node.over & POSITION for node in base.nodes) else -1
        # Nothing tells a sample from a position.
        self.rows_alike = (
            all(node.axes & (SAMPLE | POSITION) in (0, SAMPLE | POSITION) for node in base.nodes)
            and self.channel_dim == -1
        )
        drawn = {base.nodes[node.args[0]].slot for node in base.nodes if node.op == "draw"}
        self.probabilities = [i for i, slot in enumerate(self.scalars) if slot.number in drawn]
        self.keepable = self._find_keepable(base)

    def __str__(self) -> str:
        """The steps, what a call takes and what it gives."""
        takes = [slot.name + "=None" * slot.optional for slot in self.inputs[1:]]
        takes += [f"{slot.name}={slot.value:g}" for slot in self.scalars]
        gives = ", ".join(slot.name for slot in self.outputs)
        return f"{self.steps}: ({', '.join(['x', '*', *takes] if takes else ['x'])}) -> {gives}"

    def _find_keepable(self, base: Traced) -> list[Slot]:
        """The outputs that backward may read in place of the inputs behind them.

        Not y, which the next layer may overwrite, nor one whose derivative needs its value: a
        second derivative could not be formed once the inputs were gone.
        """
        inputs = {slot.number for slot in self.inputs}
        varies: list[bool] = []  # with an input: what does not has no derivative
        plain: list[bool] = []
        for node in base.nodes:
            is_input = node.op == "load" and node.slot in inputs
            varies.append(is_input or any(varies[i] for i in node.args))
            simple = node.op in _PLAIN_OPS or not varies[-1]
            plain.append(simple and all(plain[i] for i in node.args))
        return [
            slot
            for slot in self.outputs[1:]
            if slot.axes == ALL_AXES and plain[base.stores[slot.number]]
        ]

    def adapted(self, dtypes: Sequence[str | None], channels_last: bool, backward: bool) -> Traced:
        """`dtypes` are those of the inputs, with None for one that is absent."""
        key = (tuple(dtypes), channels_last, backward)
        if key not in self._adapted:
            text = self.adapted_text(dtypes, channels_last, backward)
            # Threads that race must share one, or each would compile.
            self._adapted.setdefault(key, *_trace(text, self._path))
        return self._adapted[key]

    def adapted_text(
        self, dtypes: Sequence[str | None], channels_last: bool, backward: bool
    ) -> str:
        entries = {True: "", False: ""}
        pairs = list(zip(self.inputs[1:], dtypes[1:], strict=True))
        # An absent parameter has the dtype of the others, so that one general kernel serves.
        usual = next((d for slot, d in pairs if d in _FLOATS and _is_parameter(slot)), None)
        for slot, given in pairs:
            if dtype := given or (usual if _is_parameter(slot) else None):
                entries[_is_parameter(slot)] += f'["{slot.name}"] = "{dtype}", '
        adapter = _ADAPTER.format(
            name=self.name,
            layout="channels_last" if channels_last else "channels_first",
            backward=str(backward).lower(),
            dtype=dtypes[0],
            tensors=entries[False],
            parameters=entries[True],
        )
        return adapter + self._text


_definitions: dict[str, Definition] = {}


def definition_of(key: str) -> Definition:
    """A key is the kernel's name, path and whole text, so that a pickle or an exported graph that
    holds one needs nothing else, and all that comes from it may be forgotten."""
    if found := _definitions.get(key):
        return found
    if len(_definitions) >= _MAX_DEFINITIONS:
        _definitions.clear()
        forget_all()
    return _definitions.setdefault(key, Definition(key))


def _key(name: str, path: str, text: str) -> str:
    return f"{name}\n{json.dumps(path)}\n{text}"


def key_of_steps(steps: str, name: str = "fused") -> str:
    """Checks nothing, so that torch.compile can trace it."""
    return f'{name}\n"<spec>"\nkernel "{name}" {{ {steps}\n}}'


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
    if not re.search(r"""^\s*kernel\s*["'(]""", text, re.MULTILINE):
        return definition_of(key_of_steps(text)).key
    names = [each.name for each in _trace(text, "<spec>")]
    if len(names) > 1:
        raise ValueError(f"the spec must define one kernel, not {', '.join(names)}; see load()")
    return _key(names[0], "<spec>", text)


def keys_of_file(path: str | os.PathLike[str]) -> dict[str, str]:
    file = Path(path).absolute()
    text = file.read_bytes().decode("utf-8-sig", errors="surrogateescape")
    names = [each.name for each in _trace(text, str(file))]
    return {name: _Loaded(_key(name, str(file), text)) for name in names}
