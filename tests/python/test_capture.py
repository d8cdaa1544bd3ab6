"""Calls in a CUDA graph. The GPU bundle runs these with each of PyTorch's allocators.

On the CPU a replay is another call, which checks what the tests expect of one.
"""

import os

import pytest
import torch
import torch.nn.functional as F

import normforge.torch as nft
from comparing import assert_near, assert_same, leaf


def captured(step, device, warm=True):
    """A function that replays `step` and gives copies of its results."""
    if device == "cpu":
        return step
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    if warm:
        with torch.cuda.stream(side):
            step()
    with torch.cuda.graph(graph, stream=side):
        results = step()

    def replay():
        graph.replay()
        return [result.clone() for result in results]

    return replay


def training_step(function, leaves, grad):
    def step():
        y = function(*leaves)
        return y.detach(), *torch.autograd.grad(y, leaves, grad)

    return step


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_cuda_allocator_is_the_one_that_was_asked_for():
    setting = os.environ.get("PYTORCH_CUDA_ALLOC_CONF", "")
    held = torch.ones(1 << 20, device="cuda")
    backend = "cudaMallocAsync" if "cudaMallocAsync" in setting else "native"
    assert torch.cuda.get_allocator_backend() == backend
    if "expandable_segments:True" in setting:
        assert any(segment["is_expandable"] for segment in torch.cuda.memory_snapshot()), held


@pytest.mark.parametrize(
    ("shape", "norm"),
    [
        ((300, 64), lambda library, x, w, b: library.layer_norm(x, (64,), w, b)),
        ((2, 64, 24, 24), lambda library, x, w, b: library.group_norm(x, 8, w, b)),
    ],
    ids=["layer_norm", "group_norm"],
)
def test_replays_read_new_inputs_and_keep_their_workspace(device, shape, norm, kernels_run):
    leaves = [leaf(torch.randn(each, device=device)) for each in (shape, 64, 64)]
    grad = torch.randn(shape, device=device)
    with kernels_run():
        replay = captured(training_step(lambda *given: norm(nft, *given), leaves, grad), device)
        for _ in range(3):
            for tensor in leaves:
                tensor.detach().normal_()
            bystanders = [torch.ones(1 << bits, device=device) for bits in range(6, 20)]
            found = replay()
            assert all(each.eq(1).all() for each in bystanders)
            copies = list(map(leaf, leaves))
            assert_near(found, training_step(lambda *given: norm(F, *given), copies, grad)())


def test_a_kernel_is_first_called_in_a_capture(device, kernels_run):
    kernel, x = nft.kernel("rms_norm { eps = 1e-6 }, tanh"), torch.randn(9, 136, device=device)
    with kernels_run(1):
        found = captured(lambda: [kernel(x)], device, warm=False)()
    assert_near(found, F.rms_norm(x, (136,), eps=1e-6).tanh())


def test_replays_draw_the_masks_of_eager_calls(device, kernels_run):
    drop, ones = nft.kernel("dropout(0.5)"), torch.ones(64, 256, device=device)
    with kernels_run():
        replay = captured(training_step(drop, [leaf(ones)], ones), device)
        torch.manual_seed(3)
        replays = [replay() for _ in range(3)]
        torch.manual_seed(3)
        for index, (y, grad) in enumerate(replays):
            assert_same((y, grad), (drop(ones),) * 2)
            assert 0.48 < (y == replays[index - 1][0]).float().mean() < 0.52
