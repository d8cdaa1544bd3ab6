"""Where a kernel's graph in PyTorch's operations must repeat what the runtime does."""

import pytest
import torch

import normforge.torch as nft


@pytest.mark.parametrize(
    ("p", "scale"), [(0.99, 100), (0.9999, 65536 / 7), (0.99999, 65536), (0.999999, 65536)]
)
def test_dropout_near_1_scales_by_the_share_that_it_keeps(p, scale, falls_back):
    with falls_back():
        y = nft.kernel("dropout()")(torch.ones(512, 1024, dtype=torch.float64), p=p)
    assert y.unique().tolist() == pytest.approx([0, scale], rel=1e-6)
