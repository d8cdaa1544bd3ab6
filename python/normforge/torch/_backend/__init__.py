"""The backend "normforge" of torch.compile.

    tidy       prepares Dynamo's graph for cutting
    flow       reads it: each node's ATen operations, and what must come before what
    cut        chooses the regions
    kernels    finds or compiles their kernels, side by side
    rewrite    puts a call of our operator in the place of each region
    constants  works out once what depends on no input
    sites      turns those calls, with the views around them, into planned launches
    reuse      lets a result take the memory of a tensor that is no longer needed

Regions are cut before autograd, so their backward is the kernel's own.
"""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, cast

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import default_partition

from ..._stats import count_fallback
from .constants import fold_constants
from .cut import Cut, cut
from .flow import Flow, has_gradients, name_of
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
        if name_of(node) == "tag_activation_checkpoint":
            yield from _graphs(getattr(module, node.args[0].target))


def _cut(graph: fx.Graph, is_part: bool) -> Cut | None:
    """A part has the grad mode of the place that calls it, which only its tensors tell."""
    biases = split_biases(graph)
    try:
        tidy(graph)
        with torch.set_grad_enabled(has_gradients(graph) if is_part else torch.is_grad_enabled()):
            return cut(Flow(graph, biases))
    except Exception as error:  # noqa: BLE001 (the graph still computes what it did)
        count_fallback(f"a compiled graph that it could not read: {error!r}")
        merge_biases(graph, biases)
        return None


def _fuse(graphs: Sequence[fx.GraphModule]) -> bool:
    """Whether any region has become a kernel."""
    cuts = list(filter(None, [_cut(each.graph, each is not graphs[0]) for each in graphs]))
    chosen = {}
    if observe := observer.get():
        for each in cuts:
            observe(each)
    else:
        chosen = choose_kernels([region for each in cuts for region in each.regions])
    for flow, regions, _ in cuts:
        rewrite(flow, {region: chosen[region] for region in regions if region in chosen})
        remove_unused(flow.graph)
        merge_biases(flow.graph, flow.biases)
    for graph in graphs:
        graph.recompile()
    return bool(chosen)


def _boxed(module: fx.GraphModule, _examples: Sequence[Any]) -> Callable[[list[Any]], Any]:
    """It empties its list of arguments, so that each is freed after its last use."""
    lower(module.graph)
    graph = module.graph
    old = [node for node in graph.nodes if node.op == "placeholder"]
    with graph.inserting_before(next(iter(graph.nodes))):
        box = graph.placeholder("box")
        for index, node in enumerate(old):
            argument = graph.call_function(operator.getitem, (box, index))
            # No guard says that an incoming gradient is not lazily negated.
            if node.name.startswith("tangents") and isinstance(node.meta.get("val"), torch.Tensor):
                argument = graph.call_method("resolve_neg", (argument,))
            node.replace_all_uses_with(argument)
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
    has_regions = _fuse(graphs)
    if rest == "inductor":
        from torch._inductor.compile_fx import compile_fx  # noqa: PLC0415 (slow to import)

        return cast("Callable[..., Any]", compile_fx(module, examples))
    if not has_regions and not has_own_calls:
        return module.forward
    if has_own_calls or any(has_gradients(each.graph) for each in graphs):
        with_autograd = aot_autograd(
            fw_compiler=_boxed, partition_fn=default_partition, keep_inference_input_mutations=True
        )
        return with_autograd(module, examples)
    fold_constants(module)
    for graph in graphs:
        lower(graph.graph)
        graph.recompile()
    return module.forward
