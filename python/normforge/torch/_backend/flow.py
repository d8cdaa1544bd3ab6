"""Reads Dynamo's graph: the ATen operations of each node, and which nodes must precede which.

Each node is run again on the fake tensors that Dynamo left with it.
"""

import contextlib
import operator
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch._subclasses import FakeTensor
from torch.amp.autocast_mode import _enter_autocast, _exit_autocast
from torch.utils._pytree import tree_leaves

from .._host import is_transformed
from .._translate.dimensions import UntranslatableError
from .._translate.tape import NOT_PLAIN, Tape
from .._translate.values import Operation, Value

# Keys of a node's meta. The first is Dynamo's.
EXAMPLE = "example_value"
IS_REMOVABLE = "normforge_is_removable"
IS_RESHAPE = "normforge_is_reshape"  # a view that starts where its tensor does
MAY_ALIAS = "normforge_may_alias"  # with other strides than the example's, it might make no copy
IS_REPEATABLE = "normforge_is_repeatable"  # equal arguments give it equal results
WRITES = "normforge_writes"  # it changes an argument

_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool, torch.Size)
_MODE_SWITCHES = (torch._C._set_grad_enabled, _enter_autocast, _exit_autocast)
_TRANSFORMS = ("increment_nesting", "_dual_level")
_OWN_MODULES = re.compile(r"_operator|torch(\.(_C|_ops|_tensor|functional|nn\.functional)\b.*)?")


def example_of_node(node: fx.Node) -> Any:
    """Dynamo's, or that of a graph of ATen operations."""
    return node.meta.get(EXAMPLE, node.meta.get("val"))


def storage_of(example: Any) -> int | None:
    """None unless it is a plain fake tensor."""
    is_plain = type(example) is FakeTensor and example.layout is torch.strided
    return example.untyped_storage()._cdata if is_plain else None


class Kind(Enum):
    INPUT = auto()
    VIEW = auto()  # it computes nothing, so its users depend on what it does
    FUSABLE = auto()
    OTHER = auto()
    BARRIER = auto()  # nothing moves across it


@dataclass(eq=False)
class Step:
    node: fx.Node
    bit: int  # in a mask of steps; 0 for a view
    segment: int  # the barriers before it
    kind: Kind = Kind.OTHER
    reason: str = ""  # why it is not fusable
    is_cast: bool = False  # autocast is on
    operations: list[Operation] = field(default_factory=list)
    after: list["Step"] = field(default_factory=list)  # for memory that both use, or random numbers
    ancestors: int = 0
    descendants: int = 0

    @property
    def place(self) -> int:
        return self.bit.bit_length()

    @property
    def changed(self) -> list[Value]:
        """What it changes in place, but for running statistics."""
        return [v for each in self.operations for v in each.writes if v not in each.states]

    def leave(self, reason: str) -> None:
        self.kind, self.reason = Kind.OTHER, reason


def _tensors(example: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(example) if isinstance(leaf, Tensor)]


def has_gradients(graph: fx.Graph) -> bool:
    return any(t.grad_fn for node in graph.nodes for t in _tensors(example_of_node(node)))


def _runs_graph(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.HigherOrderOperator)


def call_node(node: fx.Node, results: Mapping[fx.Node, Any]) -> Any:
    args, kwargs = fx.map_arg((node.args, node.kwargs), results.__getitem__)
    if node.op == "call_method":
        return getattr(args[0], str(node.target))(*args[1:], **kwargs)
    return node.target(*args, **kwargs)  # type: ignore[operator]


def name_of(node: fx.Node) -> str:
    return str(getattr(node.target, "__name__", node.target))


def _is_foreign(node: fx.Node) -> bool:
    """Whether it calls a function that `allow_in_graph` let in, which may hide a gradient."""
    module = getattr(node.target, "__module__", None) or "torch"
    return node.op == "call_function" and not _OWN_MODULES.fullmatch(module)


def _changes_in_place(node: fx.Node) -> bool:
    name = name_of(node).partition(".")[0]
    return name.endswith("_") and not name.endswith("__") and name not in ("and_", "or_")


def _is_weight(node: fx.Node, example: Tensor) -> bool:
    """Dynamo names a placeholder for the way to its tensor."""
    return isinstance(example, nn.Parameter) or "_buffers_" in node.name


def _may_skip_copy(operation: Operation) -> bool:
    if operation.name not in ("clone", "_to_copy"):
        return False
    return operation.operands[0].dtype is operation.results[0].dtype


def _is_repeatable(step: Step) -> bool:
    if step.kind in (Kind.INPUT, Kind.BARRIER) or step.is_cast or _is_foreign(step.node):
        return False
    return all(
        each.target.namespace == "aten"
        and torch.Tag.nondeterministic_seeded not in each.target.tags
        and "empty" not in each.name
        for each in step.operations
    )


class Flow:
    def __init__(self, graph: fx.Graph, biases: dict[fx.Node, Any]) -> None:
        self.graph, self.biases = graph, biases
        self.steps: dict[fx.Node, Step] = {}
        self.holders: dict[Value, fx.Node] = {}  # the first node that gives each
        self.step_of: dict[Operation, Step] = {}
        self._tape, self._results = Tape(), {node: example_of_node(node) for node in graph.nodes}
        self._values: dict[fx.Node, list[Value]] = {}
        self._reshaped: set[int] = set()  # storages whose fake tensors have since changed shape
        self._read_all()
        self._mark_nodes()
        self._keep_shared_changes()
        if has_gradients(graph):
            self._keep_reads_of_changed_inputs()
            self._mark_dead_ends()
        self._order()

    # ---- Reading

    def _read_all(self) -> None:
        names = [name_of(node) for node in self.graph.nodes]
        is_mapped = is_transformed() or any(name.endswith(_TRANSFORMS) for name in names)
        tensors = _tensors(list(self._results.values()))
        fakes = [each for each in tensors if isinstance(each, FakeTensor)]
        fake_mode = fakes[0].fake_mode if fakes else contextlib.nullcontext()
        segment = 0
        with torch.set_grad_enabled(torch.is_grad_enabled()), fake_mode:
            for index, node in enumerate(self.graph.nodes):
                step = self.steps[node] = Step(node, 1 << index, segment)
                step.is_cast = torch._C._is_any_autocast_enabled()
                try:
                    self._read(step, is_mapped)
                except UntranslatableError as error:
                    step.kind, step.reason = Kind.BARRIER, str(error)
                self._hold_results(step)
                segment += step.kind is Kind.BARRIER

    def _read(self, step: Step, is_mapped: bool) -> None:
        node, example = step.node, self._results[step.node]
        if node.op in ("placeholder", "get_attr"):
            step.kind = Kind.INPUT
        elif node.target in _MODE_SWITCHES:
            self._results[node], step.kind = call_node(node, self._results), Kind.BARRIER
        elif isinstance(example, _SYMBOLS) or node.meta.get(IS_REMOVABLE):
            step.kind = Kind.OTHER
        elif node.op not in ("call_function", "call_method") or not _tensors(example):
            step.kind = Kind.BARRIER
        elif is_mapped:
            raise UntranslatableError("the graph uses torch.func or forward-mode differentiation")
        elif _runs_graph(node):
            raise UntranslatableError("it runs a graph of its own")
        else:
            self._run(step)

    def _run(self, step: Step) -> None:
        node, tape = step.node, self._tape
        operands = [value for each in node.all_input_nodes for value in self._values[each]]
        if not all(value.is_plain for value in operands):
            raise UntranslatableError(NOT_PLAIN)
        step.operations = tape.operations = []
        try:
            with tape.recording():
                made = _tensors(call_node(node, self._results))
        except Exception as error:
            if _changes_in_place(node) and operands:
                self._reshaped.add(operands[0].storage)
            raise UntranslatableError(str(error).partition("\n")[0]) from error
        self.step_of.update(dict.fromkeys(step.operations, step))
        examples = _tensors(self._results[node])
        if [(t.dtype, t.ndim) for t in made] != [(t.dtype, t.ndim) for t in examples]:
            raise UntranslatableError("it gave another result when it was traced again")
        for tensor, example in zip(made, examples, strict=True):
            value = tape.value_of(tensor)
            if value.producer in step.operations:
                value.describe(example)
            tape.bind(example, value)
        self._classify(step, operands, [tape.value_of(example) for example in examples])

    def _classify(self, step: Step, operands: list[Value], results: list[Value]) -> None:
        node, operations = step.node, step.operations
        if not all(value.is_plain for value in results):
            raise UntranslatableError(NOT_PLAIN)
        if not operations and _changes_in_place(node):
            if name_of(node) == "detach_":  # the example no longer tells what it was before
                self._reshaped.add(operands[0].storage)
            raise UntranslatableError("it changes a tensor's attributes in place")
        refused = next((each for each in operations if not each.row), None)
        used = results + [value for each in operations for value in each.operands]
        is_tracked = any(value.requires_grad for value in results)
        if refused:  # a view costs nothing, wherever it is
            step.leave("" if all(each.target.is_view for each in operations) else refused.refusal)
        elif not all(value in operands or value.producer in operations for value in used):
            step.leave("it uses a tensor from outside the graph")
        elif _is_foreign(node) and (is_tracked or len(results) > 1):
            step.leave("it is a function that Dynamo did not look into")
        elif all(each.row.is_view for each in operations):
            sources = [each for each in node.all_input_nodes if self._values[each]]
            step.kind = Kind.VIEW if len(sources) == 1 else Kind.OTHER
        elif not all(value in self.holders for value in operands):
            step.leave("it takes a list of tensors whole")
        elif not self._gives_tensor(node) and any(
            user.target is not operator.getitem for user in node.users
        ):
            step.leave("its results are used as a list")
        elif is_tracked and not torch.is_grad_enabled():
            step.leave("it changes a tensor in place, unseen by autograd")
        else:
            step.kind = Kind.FUSABLE

    def _gives_tensor(self, node: fx.Node) -> bool:
        return isinstance(self._results[node], Tensor)

    def _hold_results(self, step: Step) -> None:
        """After a change in place, later nodes take the tensor from the node that changed it."""
        node, example = step.node, self._results[step.node]
        values = self._values[node] = [self._tape.value_of(each) for each in _tensors(example)]
        if not isinstance(example, Tensor):
            return
        self.holders.setdefault(values[0], node)
        if step.kind is Kind.INPUT:
            values[0].is_weight = _is_weight(node, example)
        if any(each.writes for each in step.operations):
            for old in [each for each in node.all_input_nodes if self._results[each] is example]:
                old.replace_all_uses_with(node, lambda user: user not in self.steps)

    def _mark_nodes(self) -> None:
        for node, step in self.steps.items():
            operations = step.operations
            for value in [value for each in operations for value in each.results]:
                value.is_hidden = value not in self.holders
            storages = {v.storage for each in operations for v in each.operands + each.results}
            if storages & self._reshaped and step.kind is not Kind.BARRIER:
                step.leave("one of its tensors changes shape, or is detached, in place")
            node.meta[MAY_ALIAS] = step.kind is Kind.BARRIER or any(map(_may_skip_copy, operations))
            node.meta[WRITES] = any(each.writes for each in operations)
            node.meta[IS_REPEATABLE] = _is_repeatable(step)
            if step.kind is Kind.VIEW:
                step.bit, node.meta[IS_REMOVABLE] = 0, True
                rows = [each.row for each in operations]
                node.meta[IS_RESHAPE] = bool(rows) and not any(row.halves for row in rows)

    def _mark_dead_ends(self) -> None:
        reached: set[fx.Node] = set()
        for node, step in reversed(self.steps.items()):
            is_tracked = any(value.requires_grad for value in self._values[node])
            has_effects = step.kind is Kind.BARRIER or bool(step.changed)
            if has_effects or (is_tracked and not reached.isdisjoint(node.users)):
                reached.add(node)
            elif step.kind is Kind.FUSABLE:
                for value in [value for each in step.operations for value in each.results]:
                    value.is_dead_end = True

    # ---- Changes in place

    def _storages(self, nodes: Iterable[fx.Node]) -> set[int]:
        return {value.storage for node in nodes for value in self._values[node]}

    def _keep_shared_changes(self) -> None:
        """A change in place may become a new tensor only if nothing else could see it."""
        last_use: dict[int, int] = {}  # by storage, of the nodes so far
        places = {node: place for place, node in enumerate(self.steps)}
        for node, step in self.steps.items():
            is_seen = any(last_use.get(value.storage, 0) > places[node] for value in step.changed)
            if step.kind is Kind.FUSABLE and is_seen:
                step.leave("it changes an input, or a tensor that has another view, in place")
            uses = [len(places)] if step.kind is Kind.INPUT else [places[u] for u in node.users]
            for storage in self._storages([node]):
                last_use[storage] = max([last_use.get(storage, 0), *uses])

    def _keep_reads_of_changed_inputs(self) -> None:
        """A kernel's backward may read an input again, where PyTorch's would have no need to."""
        inputs = self._storages(n for n, step in self.steps.items() if step.kind is Kind.INPUT)
        changed: set[int] = set()  # later on
        for node, step in reversed(self.steps.items()):
            states = {state.storage for each in step.operations for state in each.states}
            read = self._storages(node.all_input_nodes)
            if step.kind is Kind.FUSABLE and read & changed - states:
                step.leave("it reads an input that is later changed in place")
            changed |= inputs & self.changed_by(step)

    def changed_by(self, step: Step) -> set[int]:
        """The storages that it may write."""
        node = step.node
        if step.kind is Kind.BARRIER and node.op != "output" and not _runs_graph(node):
            return self._storages(node.all_input_nodes)
        return {value.storage for each in step.operations for value in each.writes}

    # ---- Order

    def _order(self) -> None:
        writers: dict[int, Step] = {}
        readers: dict[int, list[Step]] = {}
        drawer = None
        for node, step in self.steps.items():
            read = set() if step.kind is Kind.VIEW else self._storages(node.all_input_nodes)
            written = {value.storage for each in step.operations for value in each.writes}
            step.after += [writers[storage] for storage in read if storage in writers]
            step.after += [reader for storage in written for reader in readers.pop(storage, [])]
            for storage in read - written:
                readers.setdefault(storage, []).append(step)
            writers.update(dict.fromkeys(written, step))
            if any(each.is_random for each in step.operations):
                step.after += [drawer] if drawer else []
                drawer = step
            for parent in self._parents(step):
                step.ancestors |= parent.ancestors | parent.bit
        for step in reversed(self.steps.values()):
            for parent in self._parents(step):
                parent.descendants |= step.descendants | step.bit

    def _parents(self, step: Step) -> list[Step]:
        return [self.steps[node] for node in step.node.all_input_nodes] + step.after

    def join(self, members: list[Step]) -> None:
        """From now on they run at one moment."""
        bits = ancestors = descendants = 0
        for step in members:
            bits |= step.bit
            ancestors |= step.ancestors
            descendants |= step.descendants
        for step in self.steps.values():
            if step.ancestors & bits:
                step.ancestors |= ancestors | bits
            if step.descendants & bits:
                step.descendants |= descendants | bits

    # ---- Neighbours, through views

    def producers(self, node: fx.Node) -> Iterator[Step]:
        for each in node.all_input_nodes:
            step = self.steps[each]
            yield from self.producers(each) if step.kind is Kind.VIEW else [step]

    def consumers(self, node: fx.Node) -> Iterator[Step]:
        for each in node.users:
            step = self.steps[each]
            yield from self.consumers(each) if step.kind is Kind.VIEW else [step]

    def carriers(self, step: Step) -> list[tuple[fx.Node, Value]]:
        """The nodes that give a fusable step's results, one each."""
        nodes = [step.node] if self._gives_tensor(step.node) else list(step.node.users)
        return [(node, self._values[node][0]) for node in nodes]
