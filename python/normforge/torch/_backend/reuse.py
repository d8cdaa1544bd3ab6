"""Lets a result take the memory of a tensor that nothing needs afterwards.

That memory is in the cache, and its pages are mapped. It also restores what eager PyTorch does
in place, and autograd's graphs do not: adding up gradients, for one.
"""

import operator
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.utils._pytree import tree_leaves

from .flow import MAY_ALIAS, example_of_node, storage_of

SITE = "normforge_site"  # a key of a node's meta

aten = torch.ops.aten
_IN_PLACE = {
    operator.add: operator.iadd,
    operator.mul: operator.imul,
    aten.add.Tensor: aten.add_.Tensor,
    aten.mul.Tensor: aten.mul_.Tensor,
    aten.relu.default: aten.relu_.default,
}


def _storages(node: fx.Node) -> set[int | None] | None:
    """None if that is not known."""
    leaves = tree_leaves(example_of_node(node))
    found = {storage_of(leaf) for leaf in leaves if isinstance(leaf, Tensor)}
    return found if found and None not in found else None


def _is_fresh(node: fx.Node) -> bool:
    """Whether its result has memory of its own, which nothing outside the graph holds."""
    if (
        node.target is operator.getitem
        and isinstance(node.args[0], fx.Node)
        and SITE in node.args[0].meta
    ):
        return True
    module = (
        getattr(node.target, "namespace", None)
        or getattr(node.target, "__module__", None)
        or "torch"
    )
    is_pytorchs = (
        node.op == "call_method" or module in ("aten", "_operator") or module.startswith("torch")
    )
    return (
        node.op.startswith("call")
        and is_pytorchs
        and not isinstance(node.target, torch._ops.HigherOrderOperator)
    )


def _owners(graph: fx.Graph) -> dict[fx.Node, set[fx.Node]]:
    """By node, those that allocated what it may hold. The graph's output stands for the world."""
    owners: dict[fx.Node, set[fx.Node]] = {}
    world = next(iter(reversed(graph.nodes)))
    for node in graph.nodes:
        own = _storages(node)
        owners[node] = set()
        for each in node.all_input_nodes if SITE not in node.meta else ():
            theirs = _storages(each)
            if own is None or theirs is None or own & theirs or node.meta.get(MAY_ALIAS):
                owners[node] |= owners[each]
        if SITE not in node.meta and not isinstance(example_of_node(node), torch.SymInt | int):
            owners[node] |= {node if _is_fresh(node) and own else world}
    return owners


def _is_laid_out_alike(first: Any, second: Any) -> bool:
    if not isinstance(first, Tensor) or first.dtype != second.dtype or first.ndim != second.ndim:
        return False
    return statically_known_true(
        sym_eq((*first.shape, *first.stride()), (*second.shape, *second.stride()))
    )


def reuse_memory(graph: fx.Graph) -> None:
    owners, last_user = _owners(graph), {}
    for node in graph.nodes:
        last_user.update({owner: node for each in node.all_input_nodes for owner in owners[each]})
    world = next(iter(reversed(graph.nodes)))

    def is_spent(node: fx.Node, argument: Any) -> bool:
        if not isinstance(argument, fx.Node) or not owners[argument] or world in owners[argument]:
            return False
        shared = [each for each in node.all_input_nodes if owners[each] & owners[argument]]
        return shared == [argument] and all(last_user[owner] is node for owner in owners[argument])

    for node in graph.nodes:
        if SITE in node.meta:
            node.meta[SITE].donors = [
                i for i, argument in enumerate(node.args) if is_spent(node, argument)
            ]
        elif node.target in _IN_PLACE and not node.kwargs:
            for args in (node.args, node.args[::-1]):
                if is_spent(node, args[0]) and _is_laid_out_alike(
                    example_of_node(args[0]), example_of_node(node)
                ):
                    node.target, node.args = _IN_PLACE[node.target], args
                    break
