"""DDP and FSDP2 on two gloo ranks that share one cold cache. Each rank runs this file."""

import copy
import os
import subprocess
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.testing import assert_close

import normforge
import normforge.torch as nft

RANKS, WIDTH, STEPS = 2, 24, 3


class ScaledNorm(nn.Module):
    """No prebuilt kernel has its 1 + weight, so the ranks must compile one."""

    def __init__(self):
        super().__init__()
        self.weight, self.eps = nn.Parameter(torch.randn(WIDTH) / 4), 1e-6

    def forward(self, x):
        return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + self.eps) * (1 + self.weight)


def train(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in batches:
        model(batch).sin().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


def shard(model):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh("cpu", (RANKS,))
    for module in (model[3], model):
        fully_shard(module, mesh=mesh)
    return model


def run_rank(rank, store):
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=RANKS)
    torch.manual_seed(0)
    start = nn.Sequential(
        nn.Linear(WIDTH, WIDTH), ScaledNorm(), nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH)
    )
    batches, alone = torch.randn(STEPS, RANKS, 4, WIDTH), copy.deepcopy(start)
    train(alone, batches)
    for wrap, first in ((nn.parallel.DistributedDataParallel, True), (shard, True), (shard, False)):
        model = copy.deepcopy(start)
        wrapped = None if first else wrap(model)
        report = nft.patch(model)
        assert len(report.replaced) == 2, report
        before = normforge.stats()["launches"]
        train(wrap(model) if first else wrapped, batches[:, rank])
        assert normforge.stats()["launches"] - before == 4 * STEPS
        found = [p.full_tensor() if wrap is shard else p for p in model.parameters()]
        assert_close(found, list(alone.parameters()))
    assert normforge.stats()["fallbacks"] == 0
    dist.barrier()
    dist.destroy_process_group()
    print(normforge.stats()["compiles"])


def test_two_ranks_train_as_one_process_does(tmp_path):
    settings = {"NORMFORGE_CACHE": str(tmp_path / "cache"), "GLOO_SOCKET_IFNAME": "lo"}
    ranks = [
        subprocess.Popen(
            [sys.executable, __file__, str(rank), tmp_path / "store"],
            env=os.environ | settings | {"OMP_NUM_THREADS": "1"},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(RANKS)
    ]
    try:
        outputs = [rank.communicate(timeout=300)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0] * RANKS
    assert sum(int(output.split()[-1]) for output in outputs) >= 2


if __name__ == "__main__":
    run_rank(int(sys.argv[1]), sys.argv[2])
