"""Pairs of channels in PyTorch's operations: a swap's partners, and rope's cosines and sines."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .._definition import INTERLEAVED, Node, Slot


def partners(swap: Node, members: int, device: torch.device) -> Tensor:
    """For each member of a group, the one whose value it takes."""
    member, dim = torch.arange(members, device=device), swap.span or members
    partner = member + 1 - member % 2 * 2 if swap.interleaved else (member + dim // 2) % dim
    return torch.where(member < dim, partner, member)


def by_member(
    slot: Slot, pairs: Tensor, members: int, ids: Tensor | None, tables: Sequence[Tensor]
) -> Tensor:
    """The value of cos or sin for each member, along the last dimension. It is 0 from dim on.

    With `ids`, `pairs` is one of `tables`, and a row is NaN unless its id is inside all of those.
    """
    member, dim = torch.arange(members, device=pairs.device), slot.span or members
    if ids is not None:
        inside = ids >= 0
        for table in tables:
            inside = inside & (ids < table.size(0))
        pairs = pairs[torch.where(inside, ids, 0).long()]
    index = member // 2 if slot.packing & INTERLEAVED else member
    value = pairs.index_select(pairs.ndim - 1, index % (dim // 2))
    value = torch.where(member < dim, value, 0) if slot.span else value
    return value if ids is None else torch.where(inside.unsqueeze(ids.ndim), value, math.nan)
