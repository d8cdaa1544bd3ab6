"""Writes recorded kernels as a spec file.

A kernel is written as its steps if that says all of it. Otherwise its spec is quoted whole. Each
text is read back, and kept only if it computes what ran.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence

from .. import _core
from .._definition import DOUBLED, INPUT, STATE, Source, Variant, source_of
from .._errors import SpecError, log
from .kernels import Used, identity_of, is_on_gpu, one_of_each_bucket

_MOST_SHAPES = 8  # beyond which one stands for each bucket of row counts
_KEYWORDS = re.compile(
    "and|break|do|else|elseif|end|false|for|function|goto|if|in|local|nil|not|or|repeat|return"
    "|then|true|until|while"
)
# What would reach outside a `do` block, or mean something else in another folder.
_UNCONFINED = re.compile(r"(?<!local )\bfunction\s+\w|\bc_function\b")
_PREFACE = re.compile("\\A\ufeff?(#![^\r\n]*)?")  # which only the start of a file may have

_HEADING = """\
-- The kernels that normforge.record() saw. Shapes are samples, positions and channels, in the
-- order of the layout.
"""

_QUOTE = """\
-- Runs a spec with globals of its own, and C files from `folder`. Of its kernels it defines only
-- those that `uses` lists as { its name, the new name, settings to change }.
local function quote(folder, uses, spec)
  local function merged(first, second)
    local both = {}
    for key, value in pairs(first) do both[key] = value end
    for key, value in pairs(second) do both[key] = value end
    return both
  end
  local function chosen_kernel(name, body)
    if body == nil then return function(later) chosen_kernel(name, later) end end
    for _, use in ipairs(uses) do
      if use[1] == name then kernel(use[2], merged(body, use[3])) end
    end
  end
  local function placed_c_function(file, name)
    return c_function(file:sub(1, 1) == "/" and file or folder .. "/" .. file, name)
  end
  spec(merged(_ENV, { kernel = chosen_kernel, c_function = placed_c_function }))
end
"""


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _string(text: str) -> str:
    plain = re.sub(rb'[^ -~]|["\\]', lambda found: b"\\%03d" % found[0][0], _bytes(text))
    return f'"{plain.decode()}"'


def _table(items: Sequence[object]) -> str:
    return f"{{ {', '.join(map(str, items))} }}"


def _shapes(kernel: Used) -> list[str]:
    extents = {problem[2] for problem in kernel.problems if math.prod(problem[2])}
    if len(extents) > _MOST_SHAPES:
        extents = {problem[2] for problem in one_of_each_bucket(kernel.problems)}
    copies = 2 if kernel.variant.slots["x"].packing & DOUBLED else 1
    shapes = []
    for samples, positions, channels in sorted(extents):
        rest = [positions] * (positions != 1)
        rest.insert(len(rest) if kernel.channels_last else 0, copies * channels)
        shapes.append(_table([samples, *rest]))
    return shapes


def _settings(kernel: Used, defaults_too: bool) -> str:
    """Those in which the variants of a kernel differ."""
    x, *others = kernel.variant.having(INPUT, STATE)
    dtypes = [
        f"{f'[{_string(slot.name)}]' if _KEYWORDS.fullmatch(slot.name) else slot.name} = "
        f'"{slot.dtype}"'
        for slot in others
        if defaults_too or slot.dtype != x.dtype
    ]
    settings = [f'dtype = "{x.dtype}"'] + [f"dtypes = {_table(dtypes)}"] * bool(dtypes)
    if defaults_too or not kernel.channels_last:
        settings.append(f'layout = "channels_{"last" if kernel.channels_last else "first"}"')
    settings += ["backward = true"] * kernel.identity.backward
    if (shapes := _shapes(kernel)) or defaults_too:
        settings.append(f"shapes = {_table(shapes)}")
    return ", ".join(settings)


def _split(source: Source) -> tuple[str, str] | None:
    """The declarations, and the settings and steps after them. None for a whole spec."""
    text = _bytes(_PREFACE.sub("", source.text))
    length = _core.declarations_length(text)
    if length is None:
        return None
    declarations, steps = (
        p.decode(errors="surrogateescape") for p in (text[:length], text[length:])
    )
    return declarations, steps


def _as_steps(kernel: Used, source: Source | None) -> str | None:
    parts = source and _split(source)
    declarations = parts[0].strip() if parts else ""
    body = kernel.variant.native.body()
    text = f'kernel "{kernel.name}" {{\n  {_settings(kernel, False)},\n  {body}\n}}\n'
    if declarations:
        lines = f"{declarations}\n{text}".splitlines(keepends=True)
        text = f"do\n{''.join(f'  {line}' for line in lines)}end\n"
    return None if _UNCONFINED.search(text) else text


def _as_quotation(kernels: Sequence[tuple[Used, Source]]) -> str:
    """They come of one text."""
    source = kernels[0][1]
    text = _PREFACE.sub("", source.text).strip()
    if parts := _split(source):
        text = f'{parts[0]}kernel "{source.name}" {{\n{parts[1].strip()}\n}}'
    uses = "".join(
        f'  {{ "{own.name}", "{kernel.name}", '
        f"{{ {_settings(kernel, True)}{'' if own.training else ', training = false'} }} }},\n"
        for kernel, own in kernels
    )
    return f"quote({_string(source.folder)}, {{\n{uses}}}, function(_ENV)\n{text}\nend)\n"


def _defines(text: str, kernel: Used) -> bool:
    try:
        found = _core.read_spec(_bytes(text), b"<recording>", b"", None, False)
    except SpecError:
        return False
    return [identity_of(Variant(each)) for each in found] == [kernel.identity]


def _left_out(kernel: Used, source: Source | None) -> str:
    reason = (
        "its C files have changed or gone"
        if source and source.folder
        else "its Lua source is not known, as when it comes from a pickle"
    )
    note = f"{kernel.name} ({kernel.variant.steps}) is only in the pack, since {reason}"
    log.warning("%s", note)
    return f"-- {note}.\n"


def spec_of(kernels: Sequence[Used]) -> str:
    parts = [_HEADING]
    quoted: defaultdict[tuple[str, str], list[tuple[Used, Source]]] = defaultdict(list)
    for kernel in kernels:
        if kernel.is_twin and not any(map(is_on_gpu, kernel.problems)):
            continue
        source = source_of(kernel.key)
        if (text := _as_steps(kernel, source)) and _defines(text, kernel):
            parts.append(text)
        elif source and _defines(_QUOTE + _as_quotation([(kernel, source)]), kernel):
            quoted[source.text, source.folder].append((kernel, source))
        else:
            parts.append(_left_out(kernel, source))
    return "\n".join([*parts, *[_QUOTE] * bool(quoted), *map(_as_quotation, quoted.values())])
