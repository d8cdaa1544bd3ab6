"""Puts a call of our operator, between views, in the place of each region of Dynamo's graph."""

import heapq
from collections.abc import Collection, Mapping
from typing import Any, cast

import torch
from torch import fx

from .._operators import squeeze
from .._translate.region import Translation
from .cut import Candidate
from .flow import EXAMPLE, IS_REMOVABLE, IS_RESHAPE, Flow

_RESHAPES = ("reshape", "permute", "expand")


def _emit(flow: Flow, translation: Translation, changed: Collection[int]) -> list[fx.Node]:
    """Gives the region's outputs.

    Backward may read any of its tensors but y, so those in a `changed` storage are copied.
    """
    graph, region = flow.graph, translation.region()
    definition, tracer = region.definition, fx.proxy.GraphAppendingTracer(graph)
    inputs: list[Any] = [fx.Proxy(flow.holders[value], tracer) for value in translation.inputs]
    for index, value in enumerate(translation.inputs):
        if value.storage in changed and value not in translation.walk.states:
            inputs[index] = inputs[index].clone()
    arguments = region.arguments(inputs)
    tensors, given = squeeze([arguments.get(slot.name) for slot in definition.inputs])
    seed = None
    if definition.probabilities:
        device = translation.inputs[0].device
        seed = graph.call_function(torch.randint, (2**63 - 1, ()), {"device": device})
    scalars = [slot.value for slot in definition.scalars]
    nodes = [cast("fx.Proxy", tensor).node for tensor in tensors]
    call = graph.call_function(
        torch.ops.normforge.forward.default,
        (region.key, scalars, region.channel_dim, region.channels_last, seed, nodes, given),
    )
    made: Any = fx.Proxy(call, tracer)
    states = [definition.inputs[index].name for index in definition.states]
    first = len(definition.outputs) + len(definition.statistics)
    for place, name in enumerate([name for name in states if name in arguments], first):
        graph.call_function(torch.ops.aten.copy_.default, (arguments[name].node, made[place].node))
    places = {slot.name: place for place, slot in enumerate(definition.outputs)}
    outputs = {name: made[places[name]] for name, _ in region.outputs}
    results = region.results(inputs, outputs)
    for index, value in enumerate(translation.outputs):
        if value.storage in changed and region.outputs[index][0] != "y":
            results[index] = results[index].clone()
    return [result.node for result in results]


def _sort(graph: fx.Graph, after: Mapping[fx.Node, set[fx.Node]]) -> None:
    """Delays each node that needs one which now comes later, and keeps the order otherwise."""
    nodes = list(graph.nodes)
    places = {node: place for place, node in enumerate(nodes)}
    waits = {node: {*node.all_input_nodes, *after.get(node, ())} - {node} for node in nodes}
    followers: dict[fx.Node, list[fx.Node]] = {node: [] for node in nodes}
    for node, earlier in waits.items():
        for each in earlier:
            followers[each].append(node)
    ready, last, count = [places[node] for node in nodes if not waits[node]], None, 0
    while ready:
        node = nodes[heapq.heappop(ready)]
        if last and last.next is not node:
            last.append(node)
        last, count = node, count + 1
        for follower in followers[node]:
            waits[follower].remove(node)
            if not waits[follower]:
                heapq.heappush(ready, places[follower])
    assert count == len(nodes), "regions depend on each other in a circle"


def rewrite(flow: Flow, regions: Mapping[Candidate, Translation]) -> None:
    graph = flow.graph
    stands_for = {node: [node] for node in flow.steps}
    replacements: dict[fx.Node, fx.Node] = {}
    fused = {step for region in regions for step in region.members}
    left = [step for step in flow.steps.values() if step not in fused]
    last_changes = {storage: step.place for step in left for storage in flow.changed_by(step)}
    for region, translation in regions.items():
        is_tracked = any(value.requires_grad for value in translation.outputs)
        first = region.members[0].place
        changed = {each for each, place in last_changes.items() if is_tracked and place > first}
        last = region.members[-1].node
        start = last.prev
        with graph.inserting_before(last):
            results = _emit(flow, translation, changed)
        added = []
        while (start := start.next) is not last:
            added.append(start)
            start.meta["stack_trace"] = last.meta.get("stack_trace")
            start.meta[IS_RESHAPE] = start.op == "call_method" and start.target in _RESHAPES
        outputs = dict(zip(translation.outputs, results, strict=True))
        for step in region.members:
            stands_for[step.node] = added
            step.node.meta[IS_REMOVABLE] = True
            for node, value in flow.carriers(step):
                if value in outputs:
                    replacements[node] = outputs[value]
    for old, new in replacements.items():
        new.meta[EXAMPLE] = old.meta[EXAMPLE]
        old.replace_all_uses_with(new)

    after: dict[fx.Node, set[fx.Node]] = {}
    for node, step in flow.steps.items():
        for earlier in [stands_for[each.node] for each in step.after]:
            if earlier is not stands_for[node]:
                for each in stands_for[node]:
                    after.setdefault(each, set()).update(earlier)
    _sort(graph, after)
