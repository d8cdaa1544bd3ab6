"""Checks a call's arguments against a kernel, and says what its results look like."""

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from ._definition import INPUT_GRADIENT, SCALAR, STATISTIC, Definition, Slot, Variant
from ._frame import Frame, Shape, lies_channels_last

if TYPE_CHECKING:
    from ._core import RawView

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


class View(NamedTuple):
    """A tensor without its data. Its dtype and device are spelt as in PyTorch."""

    dtype: str
    device: str
    shape: Shape
    strides: Shape


@functools.cache
def _spell(packed: int, device_type: int, index: int) -> tuple[str, str]:
    lanes, code, bits = packed >> 16, packed >> 8 & 0xFF, packed & 0xFF
    family = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}.get(code)
    named = {6: "bool", 10: "float8_e4m3fn", 12: "float8_e5m2"}.get(code, f"DLPack code {code}")
    dtype = (f"{family}{bits}" if family else named) + (f"x{lanes}" if lanes != 1 else "")
    devices = {1: "cpu", 3: "cpu", 2: f"cuda:{index}", 13: f"cuda:{index}"}
    return dtype, devices.get(device_type, f"DLPack device {device_type}")


def view_of(raw: "RawView | None") -> View | None:
    return None if raw is None else View(*_spell(*raw[0]), raw[1], raw[2])


def _check_tensor(slot: Slot, view: View | None, x: View, frame: Frame) -> None:
    if view is None:
        if not slot.optional:
            wanted = frame.shape_of(slot.axes)
            raise TypeError(f"the tensor '{slot.name}', of shape {wanted}, is missing")
    elif view.device != x.device:
        raise ValueError(f"'{slot.name}' must be on {x.device}, as x is, not on {view.device}")
    elif not frame.accepts(slot.axes, view.shape):
        wanted = frame.shape_of(slot.axes)
        raise ValueError(
            f"'{slot.name}' must have shape {wanted}, not {view.shape}: x has shape {x.shape}, "
            f"with its channels in dimension {frame.channel_dim}"
        )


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


def _short_dtype(slot: Slot, view: View) -> str:
    allowed = COMPUTED if slot.name == "x" else _STORED
    if view.dtype not in allowed:
        raise TypeError(f"'{slot.name}' must be {' or '.join(allowed)}, not {view.dtype}")
    return SHORT_NAMES[view.dtype]


class Checked(NamedTuple):
    definition: Definition
    variant: Variant
    frame: Frame
    device: str

    def result(self, name: str, shape: Shape | None = None) -> View:
        """A new tensor for a slot. A statistic is flat; a gradient is given its input's shape."""
        slot = self.variant.slots[name]
        if slot.role == STATISTIC:
            return View(NAMES[slot.dtype], self.device, (self.frame.count(slot.axes),), (1,))
        shape = self.frame.shape_of(slot.axes) if shape is None else shape
        return View(
            NAMES[slot.dtype], self.device, shape, self.frame.dense_strides(slot.axes, shape)
        )

    def check_other(self, name: str, view: View) -> None:
        """Of a tensor that is no input: a counter, a gradient, or a result that was saved."""
        slot = self.variant.slots[name]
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
                f"'{name}' must be {dtype} of shape {shape} on {self.device}, not {view.dtype} of "
                f"shape {view.shape} on {view.device}; a hook on saved tensors must give each "
                "back as it was"
            )


def check(
    definition: Definition,
    inputs: Sequence[View | None],
    channel_dim: int,
    channels_last: bool | None,
    backward: bool = False,
) -> Checked:
    """A `channels_last` of None takes the layout from the strides of x."""
    x = inputs[0]
    if x is None:
        raise TypeError("'x' must be a tensor")
    frame = _frame_for(definition, x, channel_dim, channels_last)
    dtypes = []
    for slot, view in zip(definition.inputs, inputs, strict=True):
        _check_tensor(slot, view, x, frame)
        dtypes.append(view and _short_dtype(slot, view))
    kernel = definition.variant(dtypes, frame.channels_last, backward)
    for slot, dtype in zip(definition.inputs, dtypes, strict=True):
        declared = kernel.slots[slot.name].dtype
        if dtype and dtype != declared:
            raise TypeError(
                f"'{slot.name}' must be {NAMES[declared]}, as the spec says, not {NAMES[dtype]}"
            )
    return Checked(definition, kernel, frame, x.device)
