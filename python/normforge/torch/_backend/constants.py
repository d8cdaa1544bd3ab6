"""Works out once what depends on no input, such as a causal mask and the positions behind it.

In a small model those many small operations take as long as all the kernels do.
"""

import operator
from typing import Any

import torch
from torch import fx
from torch.utils._python_dispatch import _disable_current_modes

from .flow import (
    EXAMPLE,
    IS_REMOVABLE,
    IS_REPEATABLE,
    MAY_ALIAS,
    WRITES,
    call_node,
    example_of_node,
    storage_of,
)

_MOST_ELEMENTS = 1 << 20  # of one constant, which lives as long as the graph does


def _storage(node: fx.Node) -> int | None:
    return storage_of(example_of_node(node))


def _may_fold(node: fx.Node) -> bool:
    if _storage(node) is None or not (
        node.meta.get(IS_REPEATABLE) or node.target is operator.getitem
    ):
        return False
    example = example_of_node(node)
    return isinstance(example.numel(), int) and example.numel() <= _MOST_ELEMENTS


def _only_reads(user: fx.Node, storage: int | None) -> bool:
    """Whether it neither changes that memory, nor hands it on."""
    if user.meta.get(WRITES) or user.meta.get(MAY_ALIAS):
        return False
    return user.target is torch.ops.normforge.forward.default or _storage(user) not in (
        None,
        storage,
    )


def _constant_nodes(graph: fx.Graph) -> list[fx.Node]:
    """Memory that the rest of the graph may change, or sees before its last change, is left out."""
    unsafe: set[int | None] = set()
    while True:
        found: dict[fx.Node, int | None] = {}
        read, count = set[int | None](), len(unsafe)
        for node in graph.nodes:
            storages = {found[each] for each in node.all_input_nodes if each in found}
            is_made = all(each in found for each in node.all_input_nodes) and _may_fold(node)
            if is_made and _storage(node) not in unsafe:
                found[node] = _storage(node)
                unsafe |= storages & read if node.meta.get(WRITES) else set()
            else:
                read |= storages
                unsafe |= {each for each in storages if not _only_reads(node, each)}
        if len(unsafe) == count:
            return list(found)


def fold_constants(module: fx.GraphModule) -> None:
    """For a graph with no gradients."""
    graph, values = module.graph, dict[fx.Node, Any]()
    with _disable_current_modes(), torch._C._DisableAutocast(), torch.no_grad():
        for node in _constant_nodes(graph):
            values[node] = call_node(node, values)
    for node, value in values.items():
        node.meta[IS_REMOVABLE] = True
        if any(user not in values for user in node.users):
            module.register_buffer(f"constant_{node.name}", value)
            with graph.inserting_before(node):
                held = graph.get_attr(f"constant_{node.name}")
            held.meta[EXAMPLE] = example_of_node(node)
            node.replace_all_uses_with(held, lambda user: user not in values)
