"""A workload as tensors, and the check of a contender's results on them."""

import copy
import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .statements import HEAD, STATEMENTS
from .workloads import Workload

# Of the relative L2 error. PyTorch rounds after each operation, so these allow a few roundings.
TOLERANCE = {torch.float32: 2e-5, torch.float16: 2.5e-3, torch.bfloat16: 2e-2}
MOST_CHECKED = 1 << 17  # elements of a result
TABLE_LENGTH = 8192  # positions

# The inputs that all samples share.
PARAMETERS = ("gamma", "post_gamma", "beta", "bias")
STATES = ("running_mean", "running_var")  # a call updates them, and they have no gradient
TABLES = ("cos", "sin")


class AbsentError(Exception):
    """A peer cannot do this workload here."""


class Contender(NamedTuple):
    repeat: Callable[[int], object]  # makes this many calls
    results: Callable[[], Sequence[Tensor]]  # makes one, and gives the outputs and any gradients
    detail: str = ""
    pool: str = "openmp"  # whose threads it wakes


# Makes a contender, with dropout on or off. A peer has one for each configuration worth trying.
Maker = Callable[[bool], Contender]


def repeater(call: Callable[[], object]) -> Callable[[int], None]:
    def repeat(count: int) -> None:
        for _ in range(count):
            call()

    return repeat


def shape_for(workload: Workload, device: str, shrink: int) -> tuple[int, ...]:
    """On a GPU the first extent grows until x and y are five times the L2 cache.

    Those of decoding, which is about latency, and of a ragged twin stay as they are.
    """
    statement, shape = STATEMENTS[workload.kernel], list(workload.shape)
    if device == "cuda" and "decode:" not in workload.description and not workload.is_ragged:
        cache = torch.cuda.get_device_properties(0).L2_cache_size
        shape[0] *= math.ceil(5 * cache / (2 * math.prod(shape) * statement.dtype.itemsize))
    channel = 1 if statement.layout == "NCHW" else len(shape) - 1
    longest = max((dim for dim in range(len(shape)) if dim != channel), key=shape.__getitem__)
    shape[longest] = math.ceil(shape[longest] / shrink)
    return tuple(shape)


def sample(result: Tensor) -> Tensor:
    """Elements from all over a result, the same ones whatever its strides."""
    result, count = result.detach(), result.numel()
    if count <= MOST_CHECKED:
        return result.flatten().double()
    places = torch.randint(count, (MOST_CHECKED,), generator=torch.Generator().manual_seed(0))
    return result.take(places.to(result.device)).double()


def relative_error(found: Tensor, wanted: Tensor) -> float:
    return float((found - wanted).norm() / wanted.norm())


class Problem:
    """The inputs are in `tensors` and the outputs' gradients in `grads`, by the kernel's names."""

    def __init__(self, workload: Workload, shape: tuple[int, ...], device: str = "cpu") -> None:
        self.workload, self.statement = workload, STATEMENTS[workload.kernel]
        self.shape, self.device, self.backward = shape, device, workload.passes == "FB"
        self.channels = shape[1 if self.statement.layout == "NCHW" else -1]
        self.channels //= 1 + self.statement.doubled
        names = inspect.signature(self.statement.function).parameters
        self.has_dropout = "training" in names
        torch.manual_seed(workload.number)
        self.tensors = {name: self._make(name) for name in names if name != "training"}
        if self.statement.adjust:
            self.statement.adjust(self.tensors)
        for tensor in self.differentiable().values():
            tensor.requires_grad_()
        outputs = self.statement.outputs if self.backward else ()
        self.grads = {f"grad_{name}": self.logical(self._random(*shape)) for name in outputs}
        self._references: dict[bool, dict[str, Tensor]] = {}
        changed = [name for name in names if name in STATES] + ["x"] * self.statement.in_place
        self._originals = {name: self.tensors[name].clone() for name in changed}

    def differentiable(self) -> dict[str, Tensor]:
        return {n: t for n, t in self.tensors.items() if self.backward and n not in STATES}

    def restore(self) -> None:
        """Undoes what calls have done to the inputs."""
        for name, original in self._originals.items():
            self.tensors[name].copy_(original)

    def logical(self, tensor: Tensor) -> Tensor:
        """From memory order to PyTorch's, where an image is [N, C, ...]."""
        return tensor.movedim(-1, 1) if self.statement.layout == "NHWC" else tensor

    def _random(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        return torch.randn(shape, device=self.device).to(dtype or self.statement.dtype)

    def _make(self, name: str) -> Tensor:
        statement = self.statement
        if name == "x" and statement.row_width:
            return self._random(*self.shape[:-1], statement.row_width)[..., : self.channels]
        if name in ("x", "residual", "gate"):
            return self.logical(self._random(*self.shape))
        if name in PARAMETERS:
            width = statement.parameter_width or self.channels
            return self._random(width, dtype=statement.parameter_dtype)
        if name in STATES:
            return self._random(self.channels).abs()
        if name in TABLES:
            return self._table.chunk(2, -1)[TABLES.index(name)]
        if name == "position_ids":
            return torch.randint(TABLE_LENGTH, self.shape[:1], device=self.device)
        if name == "inverse_temperature":
            return 0.5 + torch.rand(self.shape[0], device=self.device)
        return self._random(self.shape[0], self.channels)

    @functools.cached_property
    def _table(self) -> Tensor:
        return self._random(TABLE_LENGTH, HEAD)

    def forward_alone(self) -> "Problem":
        """On the same data, with nothing kept for backward."""
        alone = copy.copy(self)
        alone.backward, alone.grads = False, {}
        alone.tensors = {name: tensor.detach() for name, tensor in self.tensors.items()}
        return alone

    def repeated(self, times: int) -> "Problem":
        """The same samples over and over, which are quicker to make than new ones."""

        def grown(name: str, tensor: Tensor) -> Tensor:
            if name in PARAMETERS + STATES + TABLES:
                return tensor
            shape = (times * len(tensor), *tensor.shape[1:])
            larger = torch.empty_strided(shape, tensor.stride(), dtype=tensor.dtype)
            torch.unflatten(larger, 0, (times, -1)).copy_(tensor.detach())
            return larger.requires_grad_(tensor.requires_grad)

        self.restore()
        other = copy.copy(self)
        other._originals = {}
        other.shape, other._references = (times * self.shape[0], *self.shape[1:]), {}
        other.tensors = {name: grown(name, tensor) for name, tensor in self.tensors.items()}
        other.grads = {name: grown(name, tensor) for name, tensor in self.grads.items()}
        return other

    def empty_results(self) -> dict[str, Tensor]:
        """Room for the outputs and any gradients."""
        statement = self.statement
        empty = functools.partial(
            torch.empty, self.shape, dtype=statement.dtype, device=self.device
        )
        results = {name: self.logical(empty()) for name in statement.outputs}
        if statement.quantized:
            results |= statement.quantized.empty(self.shape[0], self.channels, self.device)
        return results | {
            f"grad_{n}": torch.empty_like(t) for n, t in self.differentiable().items()
        }

    def forward_call(self, function: Callable[..., Any], training: bool) -> Callable[[], Any]:
        others: dict[str, Any] = {name: t for name, t in self.tensors.items() if name != "x"}
        if self.has_dropout:
            others["training"] = training
        return functools.partial(function, self.tensors["x"], **others)

    def in_python(self, function: Callable[..., Any], training: bool = True) -> Contender:
        """`function` takes what the statement takes."""
        forward = self.forward_call(function, training)
        inputs, grads = list(self.differentiable().values()), list(self.grads.values())

        def results() -> tuple[Tensor, ...]:
            found = forward()
            outputs = found if isinstance(found, tuple) else (found,)
            return outputs + torch.autograd.grad(outputs, inputs, grads) if grads else outputs

        return Contender(repeater(results if grads else forward), results)

    def named(self, results: Sequence[Tensor]) -> dict[str, Tensor]:
        """A call's results as plain numbers, and the states that it has left."""
        names = [*self.statement.outputs, *[f"grad_{name}" for name in self.differentiable()]]
        found = dict(zip(names, results, strict=True))
        if self.statement.quantized:
            found |= self.statement.quantized.values(found["y"], found["y_scale"])
        return found | {name: tensor for name, tensor in self.tensors.items() if name in STATES}

    def reference(self, training: bool) -> dict[str, Tensor]:
        """Samples of the results in float64. Forward alone shares those of the whole problem."""

        def widened(name: str, tensor: Tensor) -> Tensor:
            wide = self._originals.get(name, tensor).detach()
            wide = wide.to(torch.float64, copy=True) if wide.is_floating_point() else wide
            return wide.requires_grad_(tensor.requires_grad)

        if training not in self._references:
            exact = copy.copy(self)
            exact.grads = {name: grad.double() for name, grad in self.grads.items()}
            exact.tensors = {name: widened(name, tensor) for name, tensor in self.tensors.items()}
            results = exact.named(exact.in_python(self.statement.function, training).results())
            self._references[training] = {name: sample(each) for name, each in results.items()}
        return self._references[training]

    def fault_of(self, results: dict[str, Tensor]) -> str | None:
        """Why the results of a first call without dropout are wrong, if they are."""
        for name, found in results.items():
            error = relative_error(sample(found), self.reference(False)[name])
            if not error <= TOLERANCE[self.statement.dtype]:
                return f"{name} has a relative error of {error:.1e}"
        return None

    def dropout_fault_of(self, results: dict[str, Tensor]) -> str | None:
        """Each contender draws its own mask, but must move its full-size results about as far."""
        for name, found in results.items():
            if found.numel() == math.prod(self.shape):
                still = self.reference(False)[name]
                usual = relative_error(self.reference(True)[name], still)
                moved = relative_error(sample(found), still)
                if not 0.8 < moved / usual < 1.25:
                    return f"dropout moves {name} by {moved:.2f}, not {usual:.2f}"
        return None
