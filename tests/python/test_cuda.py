"""Streams, graphs and devices. These need a GPU."""

import pytest
import torch
import torch.nn.functional as F

import normforge.torch as nft
from comparing import assert_near, with_gradients

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_side_stream(kernels_run):
    x, side = torch.zeros(512, 768, device="cuda"), torch.cuda.Stream()
    values = torch.randn_like(x)
    nft.layer_norm(x, (768,))
    torch.cuda.synchronize()
    with torch.cuda.stream(side), kernels_run(1):
        torch.cuda._sleep(100_000_000)  # a kernel on another stream would still read zeros
        y = nft.layer_norm(x.copy_(values), (768,))
    torch.cuda.synchronize()
    assert_near(y, F.layer_norm(values, (768,)))


def test_graph_replays_draw_new_masks(kernels_run):
    drop, x = nft.kernel("dropout(0.5)"), torch.ones(64, 256, device="cuda", requires_grad=True)

    def step():
        y = drop(x)
        return y.detach(), *torch.autograd.grad(y, x, torch.ones_like(y))

    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.current_stream().wait_stream(side)
    with kernels_run(2), torch.cuda.graph(graph):
        y, grad = step()
    masks = []
    for _ in range(3):
        graph.replay()
        assert torch.equal(y, grad)
        masks.append(y != 0)
    for index in range(3):
        assert 0.48 < (masks[index] == masks[index - 1]).float().mean() < 0.52


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_second_device(kernels_run):
    x, w = torch.randn(64, 768, device="cuda:1"), torch.randn(768, device="cuda:1")
    with kernels_run(2):
        actual = with_gradients(lambda x, w: nft.layer_norm(x, (768,), w), x, w)
    assert torch.cuda.current_device() == 0
    assert {each.device for each in actual} == {x.device}
    assert_near(actual, with_gradients(lambda x, w: F.layer_norm(x, (768,), w), x, w))
    with pytest.raises(ValueError, match="'weight' must be on cuda:1"):
        nft.layer_norm(x, (768,), w.to("cuda:0"))
