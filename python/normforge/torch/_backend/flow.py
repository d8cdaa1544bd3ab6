"""Reads Dynamo's graph: the ATen operations of each node, and which nodes must precede which.

Each node is run again on the fake tensors that Dynamo left with it.
"""

import contextlib
import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves

from .._host import is_transformed
from .._translate.dimensions import UntranslatableError
from .._translate.tape import Tape
from .._translate.values import Operation, Value

# Keys of a node's meta. The first is Dynamo's.
EXAMPLE = "example_value"
IS_REMOVABLE = "normforge_is_removable"
IS_RESHAPE = "normforge_is_reshape"  # a view that starts where its tensor does
MAY_ALIAS = (
    "normforge_may_alias"  # it copied a fake tensor, whose strides may not be the real one's
)

_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool, torch.Size)
_MODE_SWITCHES = (torch._C._set_grad_enabled, torch.amp._enter_autocast, torch.amp._exit_autocast)
_TRANSFORMS = ("increment_nesting", "_dual_level")


def example_of_node(node: fx.Node) -> Any:
    """Dynamo's, or that of a graph of ATen operations."""
    return node.meta.get(EXAMPLE, node.meta.get("val"))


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
    operations: list[Operation] = field(default_factory=list)
    after: list["Step"] = field(default_factory=list)  # for memory that both use, or random numbers
    ancestors: int = 0
    descendants: int = 0

    @property
    def place(self) -> int:
        return self.bit.bit_length()


def _tensors(example: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(example) if isinstance(leaf, Tensor)]


def _call(node: fx.Node, results: Mapping[fx.Node, Any]) -> Any:
    args, kwargs = fx.map_arg((node.args, node.kwargs), results.__getitem__)
    if node.op == "call_method":
        return getattr(args[0], str(node.target))(*args[1:], **kwargs)
    return node.target(*args, **kwargs)  # type: ignore[operator]


def name_of(node: fx.Node) -> str:
    return str(getattr(node.target, "__name__", node.target))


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
        self._keep_shared_changes()
        self._order()

    # ---- Reading

    def _read_all(self) -> None:
        names = [name_of(node) for node in self.graph.nodes]
        is_mapped = is_transformed() or any(name.endswith(_TRANSFORMS) for name in names)
        fakes = [t for t in _tensors(list(self._results.values())) if hasattr(t, "fake_mode")]
        fake_mode = fakes[0].fake_mode if fakes else None
        segment = 0
        with torch.set_grad_enabled(torch.is_grad_enabled()), fake_mode or contextlib.nullcontext():
            for index, node in enumerate(self.graph.nodes):
                step = self.steps[node] = Step(node, 1 << index, segment)
                try:
                    if is_mapped and node.op != "placeholder":
                        raise UntranslatableError("torch.func is at work")
                    self._read(step)
                except UntranslatableError as error:
                    step.kind, step.reason = Kind.BARRIER, str(error)
                self._hold_results(step)
                segment += step.kind is Kind.BARRIER
        for step in self.steps.values():
            storages = {v.storage for each in step.operations for v in each.operands + each.results}
            if storages & self._reshaped:
                step.kind, step.reason = Kind.OTHER, "one of its tensors changes shape in place"
            step.node.meta[MAY_ALIAS] = step.kind is Kind.BARRIER or any(
                each.target is torch.ops.aten.clone.default for each in step.operations
            )
            if step.kind is Kind.VIEW:
                step.bit, step.node.meta[IS_REMOVABLE] = 0, True
                rows = [each.row for each in step.operations]
                step.node.meta[IS_RESHAPE] = bool(rows) and not any(row.halves for row in rows)

    def _read(self, step: Step) -> None:
        node, example = step.node, self._results[step.node]
        if node.op in ("placeholder", "get_attr"):
            step.kind = Kind.INPUT
        elif node.op == "call_function" and node.target in _MODE_SWITCHES:
            self._results[node], step.kind = _call(node, self._results), Kind.BARRIER
        elif isinstance(example, _SYMBOLS) or node.meta.get(IS_REMOVABLE):
            step.kind = Kind.OTHER
        elif node.op not in ("call_function", "call_method") or not _tensors(example) or isinstance(node.target, torch._ops.HigherOrderOperator):
            step.kind = Kind.BARRIER
        else:
            self._run(step)

    def _run(self, step: Step) -> None:
        node, tape = step.node, self._tape
        operands = [value for each in node.all_input_nodes for value in self._values[each]]
        if not all(value.is_plain for value in operands):
            raise UntranslatableError("its tensors are not plain")
        step.operations = tape.operations = []
        try:
            with tape.recording():
                made = _tensors(_call(node, self._results))
        except Exception as error:
            if name_of(node).endswith("_"):
                self._reshaped.update(value.storage for value in operands)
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
        refused = next((each for each in operations if not each.row), None)
        is_listed = not isinstance(self._results[node], Tensor)
        if not all(value.is_plain for value in results) or (
            not operations and name_of(node).endswith("_")
        ):
            step.kind = Kind.BARRIER
        elif refused:
            step.reason = (
                refused.refusal
                if len(operations) == 1 or "row" not in refused.refusal
                else (f"the translator has no row for {refused.target._opname}")
            )
        elif not all(value in operands or value.producer in operations for value in results):
            step.reason = "its result comes of no ATen operation"
        elif all(each.row.is_view for each in operations):
            step.kind = Kind.VIEW
        elif is_listed and any(user.target is not operator.getitem for user in node.users):
            step.reason = "its results are used as a list"
        else:
            step.kind = Kind.FUSABLE

    def _hold_results(self, step: Step) -> None:
        """After a change in place, later nodes take the tensor from the node that changed it."""
        node, example = step.node, self._results[step.node]
        values = self._values[node] = [self._tape.value_of(each) for each in _tensors(example)]
        if not isinstance(example, Tensor):
            return
        self.holders.setdefault(values[0], node)
        if step.kind is Kind.INPUT:
            source = node.meta.get("grapharg")
            real = getattr(source, "example", None)
            values[0].is_weight = isinstance(real, torch.nn.Parameter) or "buffers" in node.name
        if any(each.writes for each in step.operations):
            for old in [each for each in node.all_input_nodes if self._results[each] is example]:
                old.replace_all_uses_with(node, lambda user: user not in self.steps)

    # ---- Order

    def _storages(self, node: fx.Node) -> set[int]:
        return {value.storage for value in self._values[node]}

    def _keep_shared_changes(self) -> None:
        """A change in place may become a new tensor only if nothing else could see it."""
        last_use: dict[int, int] = {}  # by storage, of the nodes so far
        places = {node: place for place, node in enumerate(self.steps)}
        for node, step in self.steps.items():
            for each in step.operations if step.kind is Kind.FUSABLE else ():
                is_state = each.target is torch.ops.aten.batch_norm.default
                if not is_state and any(
                    last_use.get(v.storage, 0) > places[node] for v in each.writes
                ):
                    step.kind, step.reason = (
                        Kind.OTHER,
                        "it changes a tensor that is seen elsewhere",
                    )
            end = (
                len(places)
                if step.kind is Kind.INPUT
                else max(map(places.get, node.users), default=0)
            )
            for storage in self._storages(node):
                last_use[storage] = max(last_use.get(storage, 0), end)

    def _order(self) -> None:
        writers: dict[int, Step] = {}
        readers: dict[int, list[Step]] = {}
        drawer = None
        for node, step in self.steps.items():
            read = (
                set()
                if step.kind is Kind.VIEW
                else {s for each in node.all_input_nodes for s in self._storages(each)}
            )
            written = {value.storage for each in step.operations for value in each.writes}
            step.after += [writers[storage] for storage in read if storage in writers]
            step.after += [reader for storage in written for reader in readers.pop(storage, [])]
            for storage in read - written:
                readers.setdefault(storage, []).append(step)
            writers.update(dict.fromkeys(written, step))
            if any(
                torch.Tag.nondeterministic_seeded in each.target.tags for each in step.operations
            ):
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
            bits, ancestors, descendants = (
                bits | step.bit,
                ancestors | step.ancestors,
                descendants | step.descendants,
            )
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
        nodes = (
            [step.node] if isinstance(self._results[step.node], Tensor) else list(step.node.users)
        )
        return [(node, self._values[node][0]) for node in nodes]
