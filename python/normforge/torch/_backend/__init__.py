"""The backend "normforge" of torch.compile.

    tidy       prepares Dynamo's graph for cutting
    flow       reads it: each node's ATen operations, and what must come before what
    cut        chooses the regions
    kernels    finds or compiles their kernels, side by side
    rewrite    puts a call of our operator in the place of each region
    sites      turns those calls, with the views around them, into planned launches
    reuse      lets a result take the memory of a tensor that is no longer needed

Regions are cut before autograd, so their backward is the kernel's own.
"""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import fx

from .cut import Cut, cut
from .flow import Flow, example_of_node
from .kernels import choose_kernels
from .rewrite import rewrite
from .sites import lower
from .tidy import merge_biases, remove_unused, split_biases, tidy

_RESTS = ("eager", "inductor")

# Told of each graph's cut, in place of compiling it.
observer: ContextVar[Callable[[Cut], None] | None] = ContextVar("observer", default=None)


def _rest_of(options: Mapping[str, Any], mode: str | None) -> str:
    if mode not in (None, "default"):
        raise ValueError(f"the backend normforge has no mode '{mode}'")
    if unknown := options.keys() - {"rest"}:
        raise ValueError(f"the backend normforge has no option '{min(unknown)}'; it takes 'rest'")
    rest = options.get("rest", "eager")
    if rest not in _RESTS:
        raise ValueError(f"the option 'rest' must be 'eager' or 'inductor', not {rest!r}")
    return str(rest)


def _graphs(module: fx.GraphModule) -> Iterator[fx.GraphModule]:
    """A graph, and the parts of it that are checkpointed."""
    yield module
    for node in module.graph.nodes:
        if node.target is torch.ops.higher_order.tag_activation_checkpoint:
            yield from _graphs(module.get_submodule(node.args[0].target))


def _cut(module: fx.GraphModule) -> Cut:
    tidy(module.graph)
    biases = split_biases(module.graph)
    return cut(Flow(module.graph, biases))


def _needs_autograd(module: fx.GraphModule) -> bool:
    return any(getattr(example_of_node(node), "grad_fn", None) for node in module.graph.nodes)


def _boxed(module: fx.GraphModule, _examples: Sequence[Any]) -> Callable[[list[Any]], Any]:
    """It empties its list of arguments, so that each is freed after its last use."""
    lower(module.graph)
    graph = module.graph
    old = [node for node in graph.nodes if node.op == "placeholder"]
    with graph.inserting_before(next(iter(graph.nodes))):
        box = graph.placeholder("box")
        for index, node in enumerate(old):
            node.replace_all_uses_with(graph.call_function(operator.getitem, (box, index)))
        graph.call_method("clear", (box,))
    for node in old:
        graph.erase_node(node)
    module.recompile()

    def run(arguments: list[Any]) -> Any:
        return module.forward(arguments)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def compile_graph(
    module: fx.GraphModule,
    examples: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    rest = _rest_of(options or {}, mode)
    graphs = list(_graphs(module))
    # What a call of our own functions comes to is decided as autograd traces it.
    targets = [node.target for each in graphs for node in each.graph.nodes]
    has_own_calls = any(str(target).startswith("normforge.") for target in targets)
    cuts = [_cut(each) for each in graphs]
    observe = observer.get()
    for each in cuts if observe else ():
        observe(each)
    chosen = {} if observe else choose_kernels([region for each in cuts for region in each.regions])
    for graph, each in zip(graphs, cuts, strict=True):
        rewrite(each.flow, {region: chosen[region] for region in each.regions if region in chosen})
        remove_unused(graph.graph)
        merge_biases(graph.graph, each.flow.biases)
        graph.recompile()

    if rest == "inductor":
        from torch._inductor.compile_fx import compile_fx  # noqa: PLC0415 (slow to import)

        return compile_fx(module, examples)
    if not chosen and not has_own_calls:
        return module.forward
    if has_own_calls or any(map(_needs_autograd, graphs)):
        from functorch.compile import default_partition  # noqa: PLC0415
        from torch._dynamo.backends.common import aot_autograd  # noqa: PLC0415

        with_autograd = aot_autograd(
            fw_compiler=_boxed, partition_fn=default_partition, keep_inference_input_mutations=True
        )
        return with_autograd(module, examples)
    for graph in graphs:
        lower(graph.graph)
        graph.recompile()
    return module.forward
