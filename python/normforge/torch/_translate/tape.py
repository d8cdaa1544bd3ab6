"""Records the ATen operations that some code runs on fake tensors, each with its row of the table."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch.fx.experimental.symbolic_shapes import guard_scalar
from torch.utils._python_dispatch import TorchDispatchMode

from .._host import SPEC_DTYPES
from .dimensions import UntranslatableError
from .table import ROWS, Row
from .values import Operation, Value, values_in

_UNRUNNABLE = {
    torch.Tag.inplace_view: "it changes a tensor's shape in place",
    torch.Tag.dynamic_output_shape: "its shape depends on data",
    torch.Tag.data_dependent_output: "it reads a tensor's data",
}


def _all_arguments(target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    rest = target._schema.arguments[len(args) :]
    return [*args, *(kwargs.get(each.name, each.default_value) for each in rest)]


def _written(target: Any, arguments: Sequence[Any]) -> list[Value]:
    """The schema of batch_norm does not tell of its running statistics."""
    if target is torch.ops.aten.batch_norm.default:
        return list(values_in(arguments[3:5])) if arguments[5] else []
    pairs = zip(target._schema.arguments, arguments, strict=True)
    return [
        v
        for each, given in pairs
        if each.alias_info and each.alias_info.is_write
        for v in values_in(given)
    ]


def _is_whole_slice(x: Value, _dim: int, start: Any, end: Any, step: Any) -> bool:
    if not all(n is None or isinstance(n, int) for n in (start, end, step)):
        return False
    return (
        not start
        and step == 1
        and (
            end is None or end >= 2**62 or (x.shape[_dim].is_fixed and end >= x.shape[_dim].example)
        )
    )


def _row_for(operation: Operation) -> Row | None:
    target, arguments = operation.target, operation.arguments
    if target.namespace != "aten" or any(each.is_out for each in target._schema.arguments):
        return None
    if not all(value.is_plain for value in operation.operands):
        return None
    name = target._opname.removesuffix("_")
    if name == "slice" and _is_whole_slice(*arguments):
        name = "alias"
    row = ROWS.get(f"{name}.{target._overloadname}") or ROWS.get(name)
    if not row or (
        not row.is_view and any(isinstance(each, torch.SymInt | complex) for each in arguments)
    ):
        return None
    return row if row.applies(*arguments) else None


def _refusal(operation: Operation, row: Row) -> str:
    """What no kernel can do about the tensors of an operation that has a row."""
    values = operation.operands + operation.results
    for value in values:
        if not value.is_plain or any(size.example == 0 for size in value.shape):
            return "its tensors are empty, or not plain"
        is_condition = value.dtype is torch.bool and (row.logical or value in operation.operands)
        if value.dtype not in SPEC_DTYPES and not is_condition:
            return f"it has a tensor of {str(value.dtype).removeprefix('torch.')}"
    kind = values[0].device.type
    if kind not in ("cpu", "cuda") or (kind == "cuda" and torch.version.hip):
        return f"its tensors are on {kind}"
    return "its tensors are on two devices" if len({value.device for value in values}) > 1 else ""


class Tape(TorchDispatchMode):
    """An operation that cannot be run on fake tensors without harm raises UntranslatableError."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.operations: list[Operation] = []
        self._values: dict[int, tuple[Tensor, Value]] = {}  # holding a tensor keeps its id its own

    def value_of(self, tensor: Tensor) -> Value:
        if id(tensor) not in self._values:
            self.bind(tensor, Value(tensor))
        return self._values[id(tensor)][1]

    def bind(self, tensor: Tensor, value: Value) -> None:
        self._values[id(tensor)] = tensor, value

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Below autograd, operations such as layer_norm and dropout arrive whole."""
        with enable_python_dispatcher(), torch._C._AutoDispatchBelowAutograd(), self:
            yield

    def _described(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return [self._described(each) for each in argument]
        if isinstance(argument, torch.SymFloat) and argument.node.has_hint():
            return guard_scalar(argument)  # so that the graph is traced again if it changes
        return self.value_of(argument) if isinstance(argument, Tensor) else argument

    def __torch_dispatch__(
        self, target: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if target.namespace == "prim":
            return target(*args, **kwargs)
        for tag, reason in _UNRUNNABLE.items():
            if tag in target.tags:
                raise UntranslatableError(reason)
        arguments = self._described(_all_arguments(target, args, kwargs))
        operation = Operation(
            target, arguments, list(values_in(arguments)), _written(target, arguments)
        )
        row = _row_for(operation)
        if not row:
            with self:
                results = target.decompose(*args, **kwargs)
            if results is not NotImplemented:
                return results
        results = target(*args, **kwargs)
        self._note_results(operation, results if isinstance(results, list | tuple) else [results])
        operation.refusal = _refusal(operation, row) if row else "the translator has no row for it"
        operation.row = None if operation.refusal else row
        self.operations.append(operation)
        return results

    def _note_results(self, operation: Operation, results: Sequence[Any]) -> None:
        is_tracked = torch.is_grad_enabled() and any(v.requires_grad for v in operation.operands)
        is_tracked &= operation.target is not torch.ops.aten.detach.default
        for tensor in results:
            if isinstance(tensor, Tensor):
                value = Value(tensor, operation)
                value.requires_grad = is_tracked and value.dtype.is_floating_point
                operation.results.append(value)
                self.bind(tensor, value)
