"""Streams and devices. These need a GPU."""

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
