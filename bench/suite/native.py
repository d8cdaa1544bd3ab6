"""normforge called from C, on outputs that exist already, and the copy limit."""

import ctypes
import math
import weakref
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int, c_int64, c_void_p

import torch
from torch import Tensor

from normforge._definition import definition_of, keys_of_file
from normforge.torch._autograd import backward_of

from .problems import TABLE_LENGTH, Contender, Problem

LINE = 64
METHODS = ("memcpy", "streaming copy", "merge", "streaming merge")  # as in copies.c
MOST_FOR_ONE_THREAD = 2 << 20  # bytes that may be copied faster without waking the others


class _Tensor(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("data", c_void_p), ("row_stride", c_int64))


class _Request(ctypes.Structure):
    _fields_ = (
        *[(name, c_char_p) for name in ("spec", "kernel")],
        *[(name, c_int64) for name in ("samples", "positions", "channels", "table_length")],
        *[(name, c_int) for name in ("threads", "backward", "training", "tensor_count")],
        ("tensors", POINTER(_Tensor)),
    )


class _Transfer(ctypes.Structure):
    _fields_ = (
        *[(name, c_void_p) for name in ("to", "from")],
        *[(name, c_int64) for name in ("read", "written")],
        *[(name, c_int) for name in ("method", "threads")],
    )


def _twins(problem: Problem) -> dict[str, str]:
    """The gradients that equal an earlier one, which is written once and stands for both."""
    if not problem.backward:
        return {}
    kernel = definition_of(keys_of_file(problem.workload.spec)[problem.workload.kernel])
    tensors = [problem.tensors.get(slot.name) for slot in kernel.inputs]
    dtypes = tuple(None if tensor is None else tensor.dtype for tensor in tensors)
    wanted = sum(1 << index for index, t in enumerate(tensors) if t is not None and t.requires_grad)
    backward = backward_of(kernel, -1, problem.statement.layout != "NCHW", dtypes, wanted)
    names = [f"grad_{slot.name}" for slot in kernel.inputs]
    return {names[twin]: names[first] for twin, first in backward.twins.items()}


class Call:
    """Planned for PyTorch's present number of threads."""

    def __init__(self, library: ctypes.CDLL, problem: Problem, training: bool = True) -> None:
        library.bench_call_open.restype, library.bench_call_bytes.restype = c_void_p, c_int64
        self._library, self._problem = library, problem
        self._error = ctypes.create_string_buffer(1024)  # an nf_error
        self._results, twins = problem.empty_results(), _twins(problem)
        self._results |= {twin: self._results[first] for twin, first in twins.items()}
        if problem.statement.in_place:
            self._results["y"] = problem.tensors["x"]
        tensors = [
            _Tensor(
                name.encode(),
                None if name in twins else tensor.data_ptr(),
                tensor.stride(0) if tensor.ndim == 2 and not tensor.is_contiguous() else 0,
            )
            for name, tensor in (problem.tensors | problem.grads | self._results).items()
        ]
        samples, positions = problem.shape[0], math.prod(problem.shape[1:])
        positions //= problem.channels * (1 + problem.statement.doubled)
        request = _Request(
            *(bytes(problem.workload.spec), problem.workload.kernel.encode()),
            *(samples, positions, problem.channels, TABLE_LENGTH),
            *(torch.get_num_threads(), problem.backward, training),
            *(len(tensors), (_Tensor * len(tensors))(*tensors)),
        )
        self._call = c_void_p(library.bench_call_open(ctypes.byref(request), self._error))
        if not self._call:
            raise RuntimeError(self._error.value.decode())
        weakref.finalize(self, library.bench_call_close, self._call)

    def repeat(self, count: int) -> None:
        if self._library.bench_call_repeat(self._call, c_int64(count), self._error):
            raise RuntimeError(self._error.value.decode())

    def results(self) -> list[Tensor]:
        self.repeat(1)
        return list(self._results.values())

    def contender(self) -> Contender:
        return Contender(self.repeat, self.results)

    def arithmetic(self) -> Contender:
        """As many vector instructions as the call has, with nothing to wait for."""
        repeat = self._library.bench_call_repeat_arithmetic
        return Contender(lambda count: repeat(self._call, c_int64(count)), list)

    def traffic(self) -> list[tuple[int, int]]:
        """The bytes that forward reads and writes, and then those of any backward."""
        count = self._library.bench_call_bytes
        directions = range(1 + self._problem.backward)
        return [(count(self._call, each, 0), count(self._call, each, 1)) for each in directions]


def copies(
    library: ctypes.CDLL, traffic: Sequence[tuple[int, int]], in_place: bool
) -> dict[str, Contender]:
    """The ways to move those bytes. Backward reads again what forward read, as a kernel does."""
    lines = [(-(-read // LINE), -(-written // LINE)) for read, written in traffic]
    source = torch.ones(max(map(max, lines)) * LINE, dtype=torch.uint8)
    targets = [torch.ones(max(each) * LINE, dtype=torch.uint8) for each in lines]

    def contender(method: int, threads: int, overwrites: bool = False) -> Contender:
        transfers = (_Transfer * len(lines))()
        for index, (read, written) in enumerate(lines):
            possible = method if read >= written else method % 2
            addresses = (source if overwrites else targets[index]).data_ptr(), source.data_ptr()
            transfers[index] = _Transfer(*addresses, read, written, possible, threads)
        return Contender(
            lambda count: library.bench_copy_repeat(transfers, len(lines), c_int64(count)),
            lambda: [source, *targets],  # which this keeps alive
        )

    threads = torch.get_num_threads()
    found = {name: contender(method, threads) for method, name in enumerate(METHODS)}
    if in_place:
        found["merge in place"] = contender(METHODS.index("merge"), threads, overwrites=True)
    if threads > 1 and sum(map(sum, traffic)) <= MOST_FOR_ONE_THREAD:
        found["memcpy on one thread"] = contender(0, 1)
    return found
