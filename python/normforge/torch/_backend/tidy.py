"""Changes to Dynamo's graph that alter no result, and let larger regions be cut from it."""

import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from .flow import EXAMPLE, IS_REMOVABLE, example_of_node


def _size_from_symbols(graph: fx.Graph, symbols: dict[Any, fx.Proxy], size: Any) -> Any:
    if isinstance(size, torch.Size):
        return graph.call_function(
            torch.Size, ([_size_from_symbols(graph, symbols, n) for n in size],)
        )
    expression = size if isinstance(size, int) else size.node.expr
    if isinstance(expression, int) or expression.is_number:
        return int(expression)
    if expression not in symbols:
        symbols[expression] = sympy_interp(PythonReferenceAnalysis, symbols, expression)
        symbols[expression].node.meta[EXAMPLE] = size
    return symbols[expression].node


def tidy(graph: fx.Graph) -> None:
    """Works out each size from the graph's symbols, so that it needs no tensor to be stored."""
    tracer = fx.proxy.GraphAppendingTracer(graph)
    symbols: dict[Any, fx.Proxy] = {}
    for node in list(graph.nodes):
        example = example_of_node(node)
        if not isinstance(example, torch.SymInt | torch.Size):
            continue
        if node.op == "placeholder":
            if isinstance(example, torch.SymInt):
                symbols.setdefault(example.node.expr, fx.Proxy(node, tracer))
            continue
        sizes = example if isinstance(example, torch.Size) else [example]
        needed = {s for n in sizes if isinstance(n, torch.SymInt) for s in n.node.expr.free_symbols}
        if needed <= symbols.keys() and node.target != "item":
            with graph.inserting_before(node):
                size = _size_from_symbols(graph, symbols, example)
            if isinstance(size, fx.Node):
                size.meta.setdefault(EXAMPLE, example)
                size.meta[IS_REMOVABLE] = size.op != "placeholder"
            for user in list(node.users):
                user.args, user.kwargs = fx.map_arg(
                    (user.args, user.kwargs), lambda n: size if n is node else n
                )
            graph.erase_node(node)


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
    example = example_of_node(node) if isinstance(node, fx.Node) else None
    return type(example) is torch._subclasses.FakeTensor and example.dtype is torch.float32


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
        is_tracked = example.requires_grad and any(
            example_of_node(each).requires_grad for each in factors
        )
        example_of_node(product).requires_grad_(is_tracked)
        biases[node] = node.target
        node.target, node.args = operator.add, (product, node.args[place])
    return biases


def merge_biases(graph: fx.Graph, biases: Biases) -> None:
    """Those that no region took."""
    left: Iterable[fx.Node] = [node for node in graph.nodes if node in biases]
    for node in left:
        product: Any = node.args[0]
        arguments = list(product.args)
        arguments.insert(_PRODUCTS[biases[node]][0], node.args[1])
        node.target, node.args = biases[node], tuple(arguments)
        graph.erase_node(product)
