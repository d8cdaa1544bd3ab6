"""The seed of a call with dropout, which is one `torch.randint` from the generator of its device.

On a GPU that is a kernel, so an eager call reserves the same part of the generator's stream and
works out the same number on the host. Every route to a kernel therefore gives the same mask.
"""

import sys
from collections.abc import Sequence

import torch
from torch import Tensor

from .. import _core
from .._definition import Definition
from ._host import has_saving_hooks

# Older releases can only read and then set the offset, and another thread may draw in between.
_CAN_RESERVE = hasattr(torch.Generator, "philox_state")
_WORDS_OF_A_DRAW = 4


def _is_random(definition: Definition, scalars: Sequence[float]) -> bool:
    random = False
    for index in definition.probabilities:
        if not 0 <= scalars[index] <= 1:
            name = definition.scalars[index].name
            raise ValueError(f"'{name}' must be from 0 to 1, not {scalars[index]}")
        random = random or scalars[index] > 0
    return random


def draw_seed(definition: Definition, scalars: Sequence[float], x: Tensor) -> Tensor | None:
    """As a tensor, which a tracer can follow and a CUDA graph draws anew at each replay."""
    if not _is_random(definition, scalars):
        return None
    return torch.randint(2**63 - 1, (), device=x.device)


def usually_on_host(device: str) -> bool:
    return _CAN_RESERVE and device.startswith("cuda")


def _generator_for(x: Tensor) -> torch.Generator | None:
    """If the host may draw from it. PyTorch looks for a capture only on the current device."""
    gpu = x.get_device()
    if gpu < 0 or not _CAN_RESERVE or gpu != torch.cuda.current_device():
        return None
    return None if torch.cuda.is_current_stream_capturing() else torch.cuda.default_generators[gpu]


def draw_eager_seed(
    definition: Definition, scalars: Sequence[float], x: Tensor, is_saved: bool
) -> bytes | Tensor | None:
    """As 8 bytes where it can be, for a call that no tracer, mode or hook on saved tensors sees."""
    generator = _generator_for(x)
    if not generator or (is_saved and has_saving_hooks()):
        return draw_seed(definition, scalars, x)
    if not _is_random(definition, scalars):
        return None
    seed, offset, _ = generator.philox_state(_WORDS_OF_A_DRAW)
    return _core.seed_at(int(seed), int(offset))


def seed_as_tensor(seed: bytes, device: torch.device) -> Tensor:
    return torch.full((), int.from_bytes(seed, sys.byteorder), dtype=torch.int64, device=device)
