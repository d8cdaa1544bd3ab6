"""A line of workloads.txt as tensors, and the check of a contender's results on them."""

import inspect
import math
from pathlib import Path
from typing import NamedTuple

import torch

from torch_workloads import STATEMENTS

ROOT = Path(__file__).resolve().parents[1]

# Of the relative L2 error. PyTorch rounds after each operation, so these allow a few roundings.
TOLERANCE = {torch.float32: 2e-5, torch.float16: 2.5e-3, torch.bfloat16: 2e-2}


class Workload(NamedTuple):
    number: int
    spec: Path
    kernel: str
    shape: tuple[int, ...]  # in memory order
    passes: str
    description: str


def read_workloads():
    workloads = []
    for line in (ROOT / "bench/workloads.txt").read_text().splitlines():
        if line and not line.startswith("#"):
            number, spec, kernel, shape, passes, description = line.split(None, 5)
            extents = tuple(map(int, shape.split("x")))
            workloads.append(
                Workload(int(number), ROOT / spec, kernel, extents, passes, description)
            )
    return workloads


def shape_for(workload, device, shrink):
    """On a GPU the first extent grows until x and y are five times the L2 cache."""
    statement, shape = STATEMENTS[workload.kernel], list(workload.shape)
    if device == "cuda" and "decode:" not in workload.description:
        cache = torch.cuda.get_device_properties(0).L2_cache_size
        shape[0] *= math.ceil(5 * cache / (2 * math.prod(shape) * statement.dtype.itemsize))
    channel = 1 if statement.layout == "NCHW" else len(shape) - 1
    longest = max((dim for dim in range(len(shape)) if dim != channel), key=shape.__getitem__)
    shape[longest] = math.ceil(shape[longest] / shrink)
    return tuple(shape)


def relative_error(found, wanted):
    return float((found.double().view_as(wanted) - wanted).norm() / wanted.norm())


class Problem:
    """A contender is a function of x and the other tensors, and of `training` if it has dropout."""

    def __init__(self, workload, shape, device):
        self.statement = STATEMENTS[workload.kernel]
        self.shape, self.device, self.backward = shape, device, workload.passes == "FB"
        names = inspect.signature(self.statement.function).parameters
        self.has_dropout = "training" in names
        torch.manual_seed(workload.number)
        self.tensors = {
            name: self._make(name).requires_grad_(self.backward)
            for name in names
            if name != "training"
        }
        self.grads = [self._full_size(), self._full_size()] if self.backward else []

    def _random(self, *shape, dtype=None):
        return torch.randn(shape, dtype=dtype or self.statement.dtype, device=self.device)

    def _full_size(self):
        tensor = self._random(*self.shape)
        return tensor.movedim(-1, 1) if self.statement.layout == "NHWC" else tensor

    def _make(self, name):
        statement = self.statement
        channels = self.shape[1 if statement.layout == "NCHW" else -1]
        if name == "x" and statement.row_width:
            return self._random(*self.shape[:-1], statement.row_width)[..., :channels]
        if name in ("x", "residual", "gate"):
            return self._full_size()
        if name in ("gamma", "beta", "bias"):
            width = statement.parameter_width or channels
            return self._random(width, dtype=statement.parameter_dtype)
        return self._random(self.shape[0], channels)

    def runner(self, contender, training=True, exact=False):
        """A function that gives the outputs, and then any gradients."""
        tensors, grads = self.tensors, self.grads
        if exact:
            tensors = {
                name: tensor.detach().double().requires_grad_(self.backward)
                for name, tensor in tensors.items()
            }
            grads = [grad.double() for grad in grads]
        inputs = list(tensors.values())
        others = {name: tensor for name, tensor in tensors.items() if name != "x"}
        if self.has_dropout:
            others["training"] = training

        def run():
            outputs = contender(inputs[0], **others)
            if not isinstance(outputs, tuple):
                outputs = (outputs,)
            if grads:
                return outputs + torch.autograd.grad(outputs, inputs, grads[: len(outputs)])
            return outputs

        return run

    def reference(self, training=False):
        run = self.runner(self.statement.function, training, exact=True)
        return [result.detach().double() for result in run()]

    def fault_of(self, contender, wanted):
        """Why its results are wrong, if they are. `wanted` is the reference without dropout."""
        found = [result.detach() for result in self.runner(contender, training=False)()]
        for index, pair in enumerate(zip(found, wanted, strict=True)):
            if not (error := relative_error(*pair)) <= TOLERANCE[self.statement.dtype]:
                return f"result {index} has a relative error of {error:.1e}"
        if self.has_dropout:  # each draws its own mask, but must move y about as far
            usual = relative_error(self.reference(training=True)[0], wanted[0])
            moved = relative_error(self.runner(contender)()[0].detach(), wanted[0])
            if not 0.8 < moved / usual < 1.25:
                return f"dropout moves y by {moved:.2f}, not {usual:.2f}"
        return None

    def least_bytes(self, results):
        """Each input, output and gradient once."""
        outputs = len(results) - len(self.tensors) * self.backward
        tensors = [*self.tensors.values(), *results, *self.grads[:outputs]]
        return sum(tensor.numel() * tensor.element_size() for tensor in tensors)
