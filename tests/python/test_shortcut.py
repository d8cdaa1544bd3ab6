"""A kernel's call goes straight to C, and must still do all that a module's call does."""

import copy
import pickle
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.nn.modules import module as torch_module

import normforge
import normforge.torch as nft
from comparing import assert_near, assert_same, leaf
from normforge._call import Call

SPEC = "dropout(0.5), layer_norm()"


@pytest.fixture
def kernel():
    """One that has been called, so that its next call may take the shortcut."""
    made = nft.kernel(SPEC).eval()
    made(torch.randn(3, 20))
    return made


def python_functions_of(call):
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        call()
    finally:
        sys.setprofile(None)
    return names


def test_a_plain_call_skips_forward(kernel):
    x, w = torch.randn(3, 20), torch.randn(20)
    for each in (kernel, copy.deepcopy(kernel), pickle.loads(pickle.dumps(kernel))):

        def call(each=each):
            return each(x, gamma=w, beta=None, eps=0.5, channel_dim=1, training=False)

        assert_near(call(), F.layer_norm(x, (20,), w, None, 0.5))
        assert "forward" not in python_functions_of(call)
    assert "forward" in python_functions_of(lambda: kernel(x, eps=1))


def test_a_plain_call_on_numpy_arrays_skips_sorting():
    kernel, x, w = normforge.kernel(SPEC), torch.randn(3, 20, 5), torch.randn(20)

    def call(**keywords):
        return kernel(x.numpy(), gamma=w.numpy(), eps=0.5, channel_dim=1, **keywords)

    expected = F.layer_norm(x.mT, (20,), w, None, 0.5).mT
    assert_near(torch.from_numpy(call(training=False)), expected)
    assert "sort" not in python_functions_of(lambda: call(training=False))
    assert not np.array_equal(call(), call())
    with pytest.raises(TypeError, match="'beta' must be an array"):
        call(training=False, beta=1.0)


@pytest.mark.parametrize("copied", [False, True])
@pytest.mark.parametrize("training", [False, True])
def test_a_first_call_is_checked_and_planned_once(copied, training, monkeypatch):
    steps = []
    for name in ("__init__", "plan"):

        def noted(*given, name=name, method=getattr(Call, name), **more):  # noqa: B008
            steps.append(name)
            return method(*given, **more)

        monkeypatch.setattr(Call, name, noted)
    spec = f"{SPEC} -- called nowhere else: {copied}, {training}"
    kernel = nft.kernel(spec).train(training)
    x = (torch.randn(20, 3).T if copied else torch.randn(3, 20)).requires_grad_()
    for _ in range(2):
        kernel(x).sum().backward()
        assert steps == ["__init__", "plan"] * 2  # forward and backward
    steps.clear()
    normforge.kernel(spec)(x.detach().numpy(), training=training)
    assert steps == ["__init__", "plan"]


@pytest.mark.parametrize("mode", [False, True])
@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"training": None},
        {"training": True},
        {"training": False, "p": 0.75},
        {"training": 0},
        {"p": 0.0, "eps": 2.0},
        {"p": 0.25, "eps": 2},
        {"eps": torch.tensor(0.5)},
        {"channel_dim": None, "gamma": None},
        {"channel_dim": True},
    ],
)
def test_it_agrees_with_forward(kernel, mode, keywords):
    x, results = torch.randn(3, 20), []
    for call in (kernel.train(mode), kernel.forward):
        torch.manual_seed(1)
        results.append((call(x, **keywords), torch.rand(1)))
    assert_same(*results)


def test_wrong_calls(kernel):
    x = torch.randn(3, 20)
    for arguments, keywords in (
        ((), {"x": x}),
        ((x, x), {}),
        ((None,), {}),
        ((x,), {"gamma": 1.0}),
        ((x,), {"gamma": [1.0]}),
        ((x,), {"eps": None}),
        ((x,), {"gama": None}),
        ((x,), {"channel_dim": 1.0}),
    ):
        with pytest.raises(TypeError):
            kernel(*arguments, **keywords)
    with pytest.raises(ValueError, match="'p' must be from 0 to 1"):
        kernel(x, p=2.0, training=True)


@pytest.mark.parametrize("everywhere", [False, True])
@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward", "full_backward_pre"])
def test_hooks(kernel, kind, everywhere, monkeypatch):
    monkeypatch.setattr(torch_module, "_global_is_full_backward_hook", None)
    owner, prefix = (torch_module, "module_") if everywhere else (kernel, "")
    seen = []
    with getattr(owner, f"register_{prefix}{kind}_hook")(lambda module, *_: seen.append(module)):
        kernel(leaf(torch.randn(3, 20))).sum().backward()
    assert seen == [kernel]


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (None, "forward"),
        (None, "_call_impl"),
        (None, "_compiled_call_impl"),
        (nft.Kernel, "forward"),
        (torch.nn.Module, "_call_impl"),
        (torch.nn.Module, "__call__"),
    ],
)
def test_replaced_methods(kernel, owner, name, monkeypatch):
    monkeypatch.setattr(owner or kernel, name, lambda *_: "replaced")
    assert kernel(torch.randn(3, 20)) == "replaced"


def test_a_subclass(kernel):
    class Doubled(nft.Kernel):
        def forward(self, x):
            return 2 * super().forward(x)

    x = torch.randn(3, 20)
    assert_same(Doubled(SPEC).eval()(x), 2 * kernel(x))


def test_compiling_the_kernel_itself(kernel, kernels_run):
    torch._dynamo.reset()
    x, graphs = torch.randn(3, 20), []
    expected = -kernel(x, eps=0.5)
    kernel.register_forward_hook(lambda _, __, y: -y)
    options = {"fullgraph": True, "backend": lambda graph, _: graphs.append(graph) or graph}
    with kernels_run(2):
        assert_same(torch.compile(kernel, **options)(x, eps=0.5), expected)
        assert len(graphs) == 1
        torch._dynamo.reset()
        kernel.compile(**options)
        assert_same(kernel(x, eps=0.5), expected)
        assert len(graphs) > 1
