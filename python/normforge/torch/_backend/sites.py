"""Turns each call of our operators in a graph, with the views around it, into a planned launch.

The graph is Dynamo's, or one of ATen operations that autograd has made of that.
"""

import operator
from typing import Any

import torch
from torch import Tensor, fx

from ..._definition import definition_of
from .._host import example_of
from .._operators import spread
from .flow import EXAMPLE, IS_REMOVABLE, IS_RESHAPE, example_of_node
from .launch import Instruction, KernelCall, Place, Site
from .reuse import SITE, reuse_memory
from .tidy import remove_unused

aten, normforge = torch.ops.aten, torch.ops.normforge

_RESHAPES = {
    *(aten.view.default, aten._unsafe_view.default, aten.expand.default, aten.alias.default),
    *(aten.permute.default, aten.transpose.int, aten.t.default, aten.detach.default),
    *(aten.unsqueeze.default, aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims),
}
_SIZES = ("size", aten.sym_size.int, operator.mul, operator.floordiv)


def _is_reshape(node: fx.Node) -> bool:
    is_view = node.op != "output" and (node.target in _RESHAPES or node.meta.get(IS_RESHAPE))
    return bool(is_view and node.args and isinstance(node.args[0], fx.Node))


def _repeats(node: fx.Node) -> bool:
    """Such a view cannot be allocated."""
    example = example_of_node(node)
    return isinstance(example, Tensor) and 0 in map(example_of, example.stride())


def _is_size(node: fx.Node) -> bool:
    return (
        node.op.startswith("call")
        and node.target in _SIZES
        and not isinstance(example_of_node(node), Tensor)
    )


def _read_call(node: fx.Node) -> tuple[KernelCall, list[Any]]:
    """With its arguments, as its launcher takes them."""
    args: Any = node.args
    key, scalars, channel_dim, channels_last, seed, tensors, given, *masks = args
    definition = definition_of(key)
    slots = definition.inputs + (definition.outputs + definition.statistics if masks else [])
    names = [slot.name for slot in slots] + [
        f"grad_{slot.name}" for slot in definition.outputs if masks
    ]
    arguments = [seed, *spread(tensors, given, len(names)), *map(float, scalars)]
    names = ["seed", *names, *(slot.name for slot in definition.scalars)]
    kept, wanted = masks or (-1, 0)
    return KernelCall(definition, (channel_dim, channels_last), names, wanted, kept), arguments


def _update_states(
    node: fx.Node, kernel: KernelCall, arguments: list[Any], items: dict[int, fx.Node]
) -> None:
    """The operator gives new running statistics, and a launch changes those that it is given."""
    definition, graph = kernel.definition, node.graph
    given = [1 + index for index in definition.states if arguments[1 + index]]
    for place, index in enumerate(given, len(definition.outputs) + len(definition.statistics)):
        state, item = arguments[index], items.pop(place, None)
        copies = [
            u
            for u in (item.users if item else ())
            if u.target is aten.copy_.default and u.args[0] is state
        ]
        if item and len(copies) == len(item.users) == 1 and set(state.users) == {node, *copies}:
            copies[0].replace_all_uses_with(state)
            graph.erase_node(copies[0])
        else:
            with graph.inserting_before(node):
                arguments[index] = graph.call_function(aten.clone.default, (state,))
        if item:
            item.replace_all_uses_with(arguments[index])
            graph.erase_node(item)


class _Program:
    """The nodes that a site takes over, as instructions on the nodes that it does not."""

    def __init__(self, places: dict[fx.Node, int], at: fx.Node, scalars: list[float]) -> None:
        self._places, self._at = places, at
        self.inputs: list[Any] = scalars
        self.nodes: dict[fx.Node, Any] = {}  # with their arguments

    def can_take(self, node: fx.Node) -> bool:
        """Of a node that comes after the call."""
        if node in self.nodes or self._places.get(node, 0) < self._places[self._at]:
            return True
        if _repeats(node):
            return False
        return (_is_size(node) or _is_reshape(node)) and all(
            map(self.can_take, node.all_input_nodes)
        )

    def take(self, node: fx.Node, arguments: Any = None) -> None:
        if node in self.nodes or node in self.inputs:
            return
        if arguments is None and not _is_reshape(node) and not self._is_own_size(node):
            self.inputs.append(node)
            return
        arguments = arguments or (node.args, node.kwargs)
        fx.map_arg(arguments, self.take)
        self.nodes[node] = arguments

    def _is_own_size(self, node: fx.Node) -> bool:
        """An earlier size comes as a number, unless it is of a tensor that comes anyway."""
        if not _is_size(node):
            return False
        sources = node.all_input_nodes
        is_at_hand = all(
            each in self.nodes or each in self.inputs or self._is_own_size(each) for each in sources
        )
        return is_at_hand or self._places.get(node, 0) > self._places[self._at]

    def place(self, node: fx.Node) -> Any:
        return Place([*self.inputs, *self.nodes].index(node))

    def instructions(self) -> list[Instruction]:
        return [
            Instruction(
                None if node is self._at else node.target, *fx.map_arg(arguments, self.place)
            )
            for node, arguments in self.nodes.items()
        ]


def _lower_call(node: fx.Node, places: dict[fx.Node, int]) -> None:
    graph, (kernel, arguments) = node.graph, _read_call(node)
    definition = kernel.definition
    items: dict[Any, fx.Node] = {user.args[1]: user for user in node.users}
    if not kernel.wanted:
        _update_states(node, kernel, arguments, items)
    has_statistics = any(
        index >= len(definition.outputs) and item.users for index, item in items.items()
    )
    count = kernel.wanted.bit_count() or len(definition.outputs) + has_statistics * len(
        definition.statistics
    )
    program = _Program(places, node, arguments[len(arguments) - len(definition.scalars) :])
    program.take(node, (arguments, {}))
    ends = []
    for index in range(count):
        with graph.inserting_after(node):
            end = items.get(index) or graph.call_function(operator.getitem, (node, index))
        program.take(end, (end.args, {}))
        while (
            len(end.users) == 1
            and _is_reshape(user := next(iter(end.users)))
            and program.can_take(user)
        ):
            program.take(end := user)
        ends.append(end)
    site = Site(
        kernel._replace(has_statistics=has_statistics),
        program.instructions(),
        list(map(program.place, ends)),
    )

    with graph.inserting_before(node):
        launch = graph.call_function(site.run, tuple(program.inputs))
        launch.meta[SITE], places[launch] = site, places[node]
        for index, end in enumerate(ends):
            result = graph.call_function(operator.getitem, (launch, index))
            result.meta |= {EXAMPLE: example_of_node(end), IS_REMOVABLE: True}
            places[result] = places[node]
            end.replace_all_uses_with(result)
    for each in [*program.nodes, *items.values()]:
        each.meta[IS_REMOVABLE] = True


def lower(graph: fx.Graph) -> None:
    places = {node: place for place, node in enumerate(graph.nodes)}
    for node in list(graph.nodes):
        if node.target in (normforge.forward.default, normforge.backward.default):
            _lower_call(node, places)
    remove_unused(graph)
    reuse_memory(graph)
