"""The registered operators, and the tools that record them."""

import io

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils._python_dispatch import TorchDispatchMode

import normforge.torch as nft
from comparing import assert_near, assert_same, leaf, with_gradients

BLOCK = 'bias(), dropout(0.3), residual(), output "sum", layer_norm()'


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.block = nft.kernel(BLOCK)
        self.w, self.b = (torch.nn.Parameter(torch.randn(20)) for _ in range(2))

    def forward(self, x):
        y, total = self.block(x, bias=self.b, residual=x, gamma=self.w, beta=self.b)
        y = nft.layer_norm(y, (20,), self.w, self.b) + nft.rms_norm(total, (20,), self.w)
        return nft.group_norm(y.transpose(1, 2), 4, self.w, self.b)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch._dynamo.reset()


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "normforge":
            self.calls.append((operator, args))
        return operator(*args, **kwargs or {})


def test_opcheck(device):
    model = Model().to(device)
    with Recorder() as recorder:
        model(leaf(torch.randn(3, 5, 20, device=device))).square().sum().backward()
    forward, backward = torch.ops.normforge.forward.default, torch.ops.normforge.backward.default
    assert [operator for operator, _ in recorder.calls] == [forward] * 4 + [backward] * 4
    for operator, args in [recorder.calls[index] for index in (0, 3, 4, 7)]:
        tensors = [t.detach().clone().requires_grad_(operator is forward) for t in args[5]]
        torch.library.opcheck(operator, (*args[:5], tensors, *args[6:]))
    key, scalars, dim, _, _, tensors, given = recorder.calls[1][1]
    torch.library.opcheck(
        torch.ops.normforge.apply.default,
        (key, scalars, dim, None, list(map(leaf, tensors)), given),
    )


def test_new_batch_sizes_compile_nothing(device, kernels_run):
    model, counter = Model().to(device), CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=counter)
    counts = set()
    for shape in ((3, 5, 20), (7, 2, 20), (2, 9, 20)):
        x = torch.randn(shape, device=device)
        with kernels_run(8):
            actual = with_gradients(compiled, x)
        assert_near(actual, with_gradients(model, x))
        counts.add(counter.frame_count)
    assert len(counts) == 1


def test_inductor(device, kernels_run):
    kernel = nft.kernel(BLOCK)

    def call(x, r, w):
        y, total = kernel(x, bias=w, residual=r, gamma=w, beta=w, p=0.5)
        return y.sin(), total

    compiled = torch.compile(call, fullgraph=True, dynamic=True)
    for rows in (3, 6):
        x, r, w = (
            torch.randn(shape, device=device) for shape in ((rows, 5, 20), (rows, 5, 20), 20)
        )
        with kernels_run(2), torch._inductor.config.patch(fallback_random=True):
            actual = with_gradients(compiled, x, r, w)
        assert_near(actual, with_gradients(call, x, r, w))


def test_compiled_functions_take_their_sizes_as_arguments(kernels_run):
    def call(module):
        return lambda x, groups, eps: module.layer_norm(
            module.group_norm(x, groups, eps=eps), x.shape[-2:], eps=eps
        )

    compiled = torch.compile(call(nft), fullgraph=True, dynamic=True, backend="aot_eager")
    x = torch.randn(2, 8, 4, 6)
    for eps in (0.5, 0.25):
        with kernels_run(2):
            assert_near(compiled(x, 2, eps), call(F)(x, 2, eps))


def test_compiled_fallback():
    model, x = Model().double().eval(), torch.randn(3, 5, 20).double()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert_near(with_gradients(compiled, x), with_gradients(model, x), torch.float32)


@pytest.mark.parametrize("strict", [False, True])
def test_export(strict, device, kernels_run):
    model, file = Model().to(device).eval(), io.BytesIO()
    sizes = {"x": {0: torch.export.Dim("batch", min=2), 1: torch.export.Dim("length", min=2)}}
    example = torch.randn(3, 5, 20, device=device)
    program = torch.export.export(model, (example,), dynamic_shapes=sizes, strict=strict)
    torch.export.save(program, file)
    file.seek(0)
    loaded, x = torch.export.load(file), torch.randn(4, 7, 20, device=device)
    for module in (loaded.module(), loaded.run_decompositions().module()):
        with kernels_run(4):
            actual = module(x)
        assert_same(actual, model(x))


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no jit.trace")
@pytest.mark.filterwarnings("error:Converting a tensor::normforge")
def test_jit_trace():
    model, x = Model().eval(), torch.randn(4, 7, 20)
    assert_near(torch.jit.trace(model, torch.randn(3, 5, 20))(x), model(x))


def test_fx():
    model, x = Model().eval(), torch.randn(4, 7, 20)
    assert_near(torch.fx.symbolic_trace(model)(x), model(x))
