"""Records the ATen operations that code runs on fake tensors, each with its row of the table."""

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

aten = torch.ops.aten

NOT_PLAIN = "it has a tensor that is not plain, such as a subclass or one sized by data"

_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_UNRUNNABLE = {
    torch.Tag.inplace_view: "it changes a tensor's shape in place",
    torch.Tag.dynamic_output_shape: "its shape depends on data",
    torch.Tag.data_dependent_output: "it reads a tensor's data",
}


def _check_runnable(target: Any, args: Sequence[Any]) -> None:
    if target is aten.index.Tensor and all(i is None or i.dtype.itemsize > 1 for i in args[1]):
        return  # only a mask makes its shape depend on data
    for tag, reason in _UNRUNNABLE.items():
        if tag in target.tags:
            raise UntranslatableError(reason)


def _all_arguments(target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    rest = target._schema.arguments[len(args) :]
    return [*args, *(kwargs.get(each.name, each.default_value) for each in rest)]


def _written(target: Any, arguments: Sequence[Any]) -> list[Value]:
    aliases = [each.alias_info for each in target._schema.arguments]
    pairs = zip(aliases, arguments, strict=True)
    return list(values_in([given for alias, given in pairs if alias and alias.is_write]))


def _is_whole_slice(x: Value, dim: int, start: Any, end: Any, step: Any) -> bool:
    if not all(n is None or isinstance(n, int) for n in (start, end, step)):
        return False
    extent = x.shape[dim].example if x.shape[dim].is_fixed else 2**62
    return not start and step == 1 and (end is None or end >= extent)


def _row_for(operation: Operation) -> Row | str:
    """Or why it has none."""
    target, arguments = operation.target, operation.arguments
    if not all(value.is_plain for value in operation.operands):
        return NOT_PLAIN
    name = operation.name.removesuffix("_")
    if name == "slice" and _is_whole_slice(*arguments):
        name = "alias"
    row = ROWS.get(f"{name}.{target._overloadname}") or ROWS.get(name)
    if not row or target.namespace != "aten":
        return f"normforge does not translate {operation.name}"
    if any(each.is_out for each in target._schema.arguments):
        return "it is given a tensor to write to"
    if not row.is_view and any(isinstance(each, _SYMBOLS) for each in arguments):
        return "it computes with a number that varies between calls"
    if any(isinstance(each, complex) for each in arguments) or not row.applies(*arguments):
        return f"normforge does not translate {operation.name} with these arguments"
    return row


def _refusal(operation: Operation, row: Row) -> str:
    """What no kernel can do about the tensors of an operation that has a row."""
    values = operation.operands + operation.results
    for value in values:
        if not value.is_plain:
            return NOT_PLAIN
        if any(size.example == 0 for size in value.shape):
            return "it has an empty tensor"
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
        caches_casts = torch.is_autocast_cache_enabled()
        torch.set_autocast_cache_enabled(False)  # a cached cast would go unrecorded
        try:
            with enable_python_dispatcher(), torch._C._AutoDispatchBelowAutograd(), self:
                yield
        finally:
            torch.set_autocast_cache_enabled(caches_casts)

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
        if target is aten.detach_.default and not args[0].requires_grad:  # as in torch.tensor
            return args[0]
        _check_runnable(target, args)
        arguments = self._described(_all_arguments(target, args, kwargs))
        operation = Operation(target, arguments, list(values_in(arguments)), [])
        operation.writes = _written(target, arguments) + operation.states
        row = _row_for(operation)
        if isinstance(row, str) and target.namespace == "aten":  # others may have own gradients
            with self:
                results = target.decompose(*args, **kwargs)
            if results is not NotImplemented:
                return results
        results = target(*args, **kwargs)
        self._note_results(operation, results if isinstance(results, list | tuple) else [results])
        operation.refusal = row if isinstance(row, str) else _refusal(operation, row)
        operation.row = None if operation.refusal else row
        self.operations.append(operation)
        return results

    def _note_results(self, operation: Operation, results: Sequence[Any]) -> None:
        is_tracked = operation.in_grad_mode and any(v.requires_grad for v in operation.operands)
        is_tracked &= operation.target is not aten.detach.default
        for tensor in results:
            if isinstance(tensor, Tensor):
                value = Value(tensor, operation)
                value.requires_grad = is_tracked and value.dtype.is_floating_point
                operation.results.append(value)
                self.bind(tensor, value)
