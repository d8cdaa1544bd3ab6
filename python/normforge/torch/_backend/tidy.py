"""Changes to Dynamo's graph that alter no result, and let larger regions be cut from it."""

import operator
from typing import Any

import torch
from torch import Tensor, fx
from torch._subclasses import FakeTensor
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from .._host import example_of
from .flow import EXAMPLE, IS_REMOVABLE, example_of_node

# Methods that read only the shape of their argument, and those that take the shape itself.
_SHAPED_AS = {"view_as": "view", "reshape_as": "reshape", "expand_as": "expand"}


class _Sizes:
    """Makes nodes that work sizes out from the symbols among a graph's inputs."""

    def __init__(self, graph: fx.Graph) -> None:
        self._graph, self._known = graph, dict[Any, fx.Proxy]()
        tracer = fx.proxy.GraphAppendingTracer(graph)
        for node in graph.nodes:
            if node.op == "placeholder" and isinstance(size := example_of_node(node), torch.SymInt):
                self._known.setdefault(size.node.expr, fx.Proxy(node, tracer))

    def can_make(self, size: Any) -> bool:
        if isinstance(size, torch.Size):
            return all(map(self.can_make, size))
        if isinstance(size, torch.SymInt):
            return bool(size.node.expr.free_symbols <= self._known.keys())
        return isinstance(size, int)

    def make(self, size: Any, before: fx.Node) -> Any:
        """A node, or a number."""
        start = before.prev
        with self._graph.inserting_before(before):
            made = self._make(size)
        while (start := start.next) is not before:
            start.meta[IS_REMOVABLE] = True
        return made

    def _make(self, size: Any) -> Any:
        if isinstance(size, torch.Size):
            node = self._graph.call_function(torch.Size, ([self._make(n) for n in size],))
        elif isinstance(size, int) or size.node.expr.is_number:
            return example_of(size)
        else:
            expression = size.node.expr
            if expression not in self._known:
                proxy = sympy_interp(PythonReferenceAnalysis, self._known, expression)
                self._known[expression] = proxy
            node = self._known[expression].node
        node.meta.setdefault(EXAMPLE, size)
        return node


def _is_plain(node: Any) -> bool:
    return isinstance(node, fx.Node) and type(example_of_node(node)) is FakeTensor


def _replace(node: fx.Node, by: Any) -> None:
    """It may be by a number."""
    for user in list(node.users):
        user.args, user.kwargs = fx.map_arg(
            (user.args, user.kwargs), lambda each: by if each is node else each
        )
    node.graph.erase_node(node)


def _is_method_of_two_tensors(node: fx.Node) -> bool:
    has_two = node.op == "call_method" and not node.kwargs and len(node.args) == 2
    return has_two and all(map(_is_plain, node.args))


def _forget_other(node: fx.Node, sizes: _Sizes) -> None:
    tensor, other = node.args[0], example_of_node(node.all_input_nodes[-1])
    if node.target in ("type_as", "to"):
        node.target, node.args = "to", (tensor, other.device, other.dtype)
    elif node.target in _SHAPED_AS and sizes.can_make(other.shape):
        node.target, node.args = _SHAPED_AS[node.target], (tensor, sizes.make(other.shape, node))


def tidy(graph: fx.Graph) -> None:
    """Spares each node the tensors of which it reads only a size or a dtype."""
    sizes = _Sizes(graph)
    for node in list(graph.nodes):
        example = example_of_node(node)
        if node.op == "placeholder" or node.target == "item":
            continue
        if isinstance(example, torch.SymInt | torch.Size) and sizes.can_make(example):
            _replace(node, sizes.make(example, node))
        elif _is_method_of_two_tensors(node):
            _forget_other(node, sizes)


def remove_unused(graph: fx.Graph) -> None:
    """fx's own pass does not know which of Dynamo's nodes have effects."""
    for node in reversed(graph.nodes):
        if node.meta.get(IS_REMOVABLE) and not node.users:
            graph.erase_node(node)


# ---- The bias of a matrix product is a trip over its result, which the next region can save

# By product: the place of its bias, and the product that has none.
_PRODUCTS: dict[Any, tuple[int, Any]] = {
    torch.nn.functional.linear: (2, torch.nn.functional.linear),
    torch.addmm: (0, torch.mm),
}

Biases = dict[fx.Node, Any]  # from each sum to the product that it was part of


def _is_float32(node: Any) -> bool:
    return _is_plain(node) and example_of_node(node).dtype is torch.float32


def split_biases(graph: fx.Graph) -> Biases:
    """In 16 bits that would add a rounding."""
    biases: Biases = {}
    for node in list(graph.nodes):
        if node.op != "call_function" or node.target not in _PRODUCTS or node.kwargs:
            continue
        if len(node.args) != 3 or not all(map(_is_float32, (node, *node.args))):
            continue
        place, plain = _PRODUCTS[node.target]
        factors = [each for index, each in enumerate(node.args) if index != place]
        example: Tensor = example_of_node(node)
        with graph.inserting_before(node):
            product = graph.call_function(plain, tuple(factors))
        product.meta = node.meta | {EXAMPLE: torch.empty_like(example)}
        is_tracked = any(example_of_node(each).requires_grad for each in product.all_input_nodes)
        example_of_node(product).requires_grad_(example.requires_grad and is_tracked)
        biases[node] = node.target
        node.target, node.args = operator.add, (product, node.args[place])
    return biases


def merge_biases(graph: fx.Graph, biases: Biases) -> None:
    """Those that no region took."""
    for node in [node for node in graph.nodes if node in biases]:
        product: Any = node.args[0]
        arguments = list(product.args)
        arguments.insert(_PRODUCTS[biases[node]][0], node.args[1])
        node.target, node.args = biases[node], tuple(arguments)
        graph.erase_node(product)
