"""Seeds that are drawn on the host. Without a GPU, a mock takes the place of a CUDA generator."""

import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import normforge.torch as nft
from comparing import assert_near, assert_same, by_reference, leaf
from normforge import _core, _definition
from normforge._call import View
from normforge.torch import _eager, _host, _philox, _seeds

BLOCK = "dropout(0.5), residual(), layer_norm()"
needs_reservations = pytest.mark.skipif(not _seeds._CAN_RESERVE, reason="needs philox_state")


def seed_at(seed, offset):
    return int.from_bytes(_core.seed_at(seed, offset), sys.byteorder)


class MockGenerator:
    """Both ways of drawing from a CUDA generator, and a list of those that were used."""

    def __init__(self):
        self.seed, self.offset, self.draws = -5, 0, []

    def philox_state(self, increment):
        self.draws.append("host")
        self.offset += increment
        return tuple(torch.tensor([each]) for each in (self.seed, self.offset - increment, 0))

    def randint(self, *_, device):
        self.draws.append("kernel")
        self.offset += 4
        return torch.tensor(seed_at(self.seed, self.offset - 4))


class Watching(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return operator(*args, **kwargs or {})


def forget_plans():
    for clear in _definition._clears:
        clear()


@pytest.fixture(params=[True, False], ids=["planned_for_bytes", "planned_for_a_tensor"])
def generator(request, monkeypatch):
    if not _seeds._CAN_RESERVE:
        pytest.skip("needs philox_state")
    mock = MockGenerator()
    monkeypatch.setattr(_seeds, "_generator_for", lambda _: mock)
    monkeypatch.setattr(torch, "randint", mock.randint)
    monkeypatch.setattr(_eager, "usually_on_host", lambda _: request.param)
    forget_plans()
    yield mock
    forget_plans()


def test_a_seed_is_the_start_of_its_block_of_philox():
    assert seed_at(0, 0) == 0x6627E8D5_E169C58D  # Random123's known answer
    for seed, offset in ((1, 4), (-1, 1 << 40), (0x123456789ABCDEF, 1 << 62)):
        high, low, *_ = _philox._philox(torch.tensor(seed), torch.tensor(offset // 4), 0).tolist()
        assert seed_at(seed, offset) == (high << 32 | low) % (2**63 - 1)


@pytest.mark.parametrize(
    ("gpu", "can_reserve", "capturing", "wanted"),
    [
        (1, True, False, "second"),
        (-1, True, False, None),
        (0, True, False, None),
        (1, False, False, None),
        (1, True, True, None),
    ],
)
def test_when_the_host_may_draw(monkeypatch, gpu, can_reserve, capturing, wanted):
    monkeypatch.setattr(_seeds, "_CAN_RESERVE", can_reserve)
    monkeypatch.setattr(torch.cuda, "default_generators", ("first", "second"))
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: capturing)
    assert _seeds._generator_for(SimpleNamespace(get_device=lambda: gpu)) == wanted


def test_each_call_takes_one_block_and_every_route_agrees(generator, kernels_run):
    drop, x = nft.kernel("dropout(0.5)"), torch.ones(64, 64)
    with kernels_run(3):
        first, second, _ = drop(x), drop(x), drop(x, p=0)
    assert (generator.draws, generator.offset) == (["host", "host"], 8)
    assert 0.45 < (first == second).float().mean() < 0.55
    generator.offset = 0
    with Watching():
        assert_same(drop(x), first)
    with by_reference():
        assert_same(drop(x), second)
    assert generator.draws[2:] == ["kernel", "kernel"]
    with pytest.raises(ValueError, match="'p' must be from 0 to 1"):
        drop(x, p=1.5)
    assert generator.offset == 8


@pytest.mark.parametrize("route", ["plain", "create_graph", "watched"])
def test_backward_has_the_mask_of_its_forward(generator, route):
    drop, x = nft.kernel("dropout(0.5)"), leaf(torch.ones(8, 64))
    outputs = drop(x), drop(x)
    for y in outputs:
        with Watching() if route == "watched" else torch.no_grad():
            grad = torch.autograd.grad(y, x, x, create_graph=route == "create_graph")
        assert_same(grad, y)
    assert generator.draws == ["host", "host"]


def test_a_checkpoint_may_repeat_the_call_by_another_route(generator):
    block, x = nft.kernel(BLOCK), leaf(torch.randn(8, 64))

    def run(x):
        generator.offset = 0  # as a checkpoint restores a real one
        return block(x, residual=x).sin()

    wanted = torch.autograd.grad(run(x).sum(), x)
    loss = checkpoint(run, x, use_reentrant=False).sum()
    with Watching():
        assert_near(torch.autograd.grad(loss, x), wanted)
    assert generator.draws == ["host", "kernel", "kernel"]


def test_results_are_allocated_on_their_own_gpu(monkeypatch):
    current = [1, 0]
    monkeypatch.setattr(_host, "_current_gpu", lambda: current.pop(0))
    monkeypatch.setattr(_host, "_empty_on_current_gpu", lambda *layout: layout)
    monkeypatch.setattr(torch, "empty_strided", lambda *_, dtype, device: device)
    allocate = _host.host.allocator(View("float16", "cuda:1", (2, 3), (3, 1)))
    assert allocate() == ((2, 3), (3, 1), torch.float16)
    assert allocate() == torch.device("cuda:1")


# ---- On a GPU

on_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@on_gpu
@needs_reservations
@pytest.mark.parametrize("seed", [0, 7, 2**64 - 3])
def test_the_host_draws_what_cuda_draws(seed):
    generator = torch.Generator("cuda").manual_seed(seed)
    for offset in (0, 4, 1 << 40):
        drawn = torch.randint(2**63 - 1, (), device="cuda", generator=generator.set_offset(offset))
        assert (int(drawn), generator.get_offset()) == (seed_at(seed, offset), offset + 4)


@on_gpu
@needs_reservations
def test_dropout_on_cuda_launches_nothing_else(monkeypatch, kernels_run):
    drop, x = nft.kernel("dropout(0.5)"), leaf(torch.ones(64, 64, device="cuda"))
    monkeypatch.setattr(torch, "randint", None)
    with kernels_run(2):
        y = drop(x)
        assert_same(torch.autograd.grad(y, x, x.detach()), y)
    assert torch.cuda.default_generators[0].get_offset() == 4


@on_gpu
def test_threads_share_no_part_of_the_cuda_generator():
    drop, x = nft.kernel("dropout(0.5)"), torch.ones(256, device="cuda")
    draws = [lambda: drop(x), lambda: torch.rand_like(x)] * 200
    with ThreadPoolExecutor(4) as pool:
        results = torch.stack(list(pool.map(lambda draw: draw(), draws)))
    assert len(results.unique(dim=0)) == len(draws)
    assert torch.cuda.default_generators[0].get_offset() == 4 * len(draws)
