"""Whether the backward pass that is running is one of `paddle.grad`.

Paddle does not tell a PyLayer. Its engine runs on the thread that started it, so the nearest of its
entry points on the stack does.
"""

import inspect
import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any

import paddle

_GRAD = inspect.unwrap(paddle.grad).__code__
_BACKWARDS = [
    inspect.unwrap(each).__code__ for each in (paddle.Tensor.backward, paddle.autograd.backward)
]


def requested_gradients() -> Sequence[Any] | None:
    """The `inputs` of `paddle.grad`, or None in a pass that writes to each leaf's `grad`."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code not in _BACKWARDS:
        if frame.f_code is _GRAD:
            inputs = frame.f_locals["inputs"]
            return inputs if isinstance(inputs, (list, tuple)) else [inputs]
        frame = frame.f_back
    return None
