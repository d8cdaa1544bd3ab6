"""DDP, FSDP2 and DTensors on gloo ranks, against one process. Each rank runs this file.

Starting the ranks is most of the cost, so one start serves many checks.
"""

import contextlib
import copy
import datetime as dt
import functools
import os
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import normforge
import normforge.torch as nft
from comparing import FULL, as_tuple, assert_near, leaf, with_gradients

pytest.importorskip("torch.distributed.tensor.parallel")
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

WIDTH, STEPS = 24, 3
WHOLE = Replicate()


@contextlib.contextmanager
def counting(launches, fallbacks=0):
    before = normforge.stats()
    yield
    found = [normforge.stats()[name] - before[name] for name in ("launches", "fallbacks")]
    assert found == [launches, fallbacks], f"launches and fallbacks: {found}"


@functools.cache
def mesh_of(*shape):
    return init_device_mesh("cpu", shape or (dist.get_world_size(),))


# ---- Data parallelism


class ScaledNorm(nn.Module):
    """No prebuilt kernel has its 1 + weight, so the ranks must compile one."""

    def __init__(self):
        super().__init__()
        self.weight, self.eps = nn.Parameter(torch.randn(WIDTH) / 4), 1e-6

    def forward(self, x):
        return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + self.eps) * (1 + self.weight)


def two_norms():
    return nn.Sequential(
        nn.Linear(WIDTH, WIDTH), ScaledNorm(), nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH)
    )


class Block(nn.Module):
    def __init__(self, hidden=WIDTH):
        super().__init__()
        self.linear = nn.Sequential(nn.Linear(WIDTH, hidden, bias=False), nn.Linear(hidden, WIDTH))
        self.norm = ScaledNorm()

    def forward(self, x):
        return self.norm(F.silu(self.linear(x)) + x)


class Stack(nn.ModuleList):
    """Inside DDP, Dynamo would give each module of an nn.Sequential a graph of its own."""

    def forward(self, x):
        for block in self:
            x = block(x)
        return x


def train(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in batches:
        model(batch).sin().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


def trained_alone(start):
    """This rank's batches, and the parameters that one process gets from those of all ranks."""
    batches, alone = torch.randn(STEPS, dist.get_world_size(), 4, WIDTH), copy.deepcopy(start)
    train(alone, batches)
    return batches[:, dist.get_rank()], list(alone.parameters())


def whole_parameters(model):
    return [p.full_tensor() if isinstance(p, DTensor) else p for p in model.parameters()]


def shard(model, units=slice(-1, None)):
    from torch.distributed.fsdp import fully_shard

    for module in (*model[units], model):
        fully_shard(module, mesh=mesh_of())
    return model


def patched_data_parallel():
    start = two_norms()
    batches, wanted = trained_alone(start)
    for wrap, first in ((nn.parallel.DistributedDataParallel, True), (shard, True), (shard, False)):
        model = copy.deepcopy(start)
        wrapped = None if first else wrap(model)
        report = nft.patch(model)
        assert len(report.replaced) == 2, report
        with counting(4 * STEPS):
            train(wrap(model) if first else wrapped, batches)
        assert_close(whole_parameters(model), wanted)


def backend_under_ddp():
    """Dynamo cuts the graph at each bucket, and compiles the parts with fake tensors."""
    from normforge.torch._backend import compile_graph

    # No bucket may be smaller than a MiB.
    model, parts = Stack([Block(2**20 // 8 // WIDTH + 1) for _ in range(3)]), []
    batches, wanted = trained_alone(model)

    def backend(graph, examples):
        parts.append(graph)
        return compile_graph(graph, examples)

    assert torch._dynamo.config.optimize_ddp is True
    wrapped = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
    before = normforge.stats()
    train(torch.compile(wrapped, backend=backend), batches)
    assert len(parts) >= 3, len(parts)
    assert normforge.stats()["launches"] - before["launches"] >= 6 * STEPS
    assert normforge.stats()["fallbacks"] == before["fallbacks"]
    assert_close(whole_parameters(model), wanted)


def backend_under_fsdp():
    start = Stack([Block(), Block()])
    batches, wanted = trained_alone(start)
    for by_block in (True, False):
        torch.compiler.reset()
        model = copy.deepcopy(start)
        for block in model if by_block else ():
            block.compile(backend="normforge")
        shard(model, slice(None))
        with counting(4 * STEPS):
            train(model if by_block else torch.compile(model, backend="normforge"), batches)
        assert_close(whole_parameters(model), wanted)


# ---- DTensors


def spread(tensor, placement, mesh=None):
    placements = placement if isinstance(placement, list) else [placement]
    if placements == [Partial()]:
        share = tensor / dist.get_world_size()
        return DTensor.from_local(share, mesh_of(), placements)
    return distribute_tensor(tensor, mesh or mesh_of(), placements)


def compare(ours, theirs, *placed, launches=2, fallbacks=0, mesh=None, incoming=None):
    """`placed` are (tensor, placement). Gives the placements of the outputs and the gradients."""
    wanted = with_gradients(theirs, *(tensor for tensor, _ in placed))
    leaves = [leaf(spread(tensor, placement, mesh)) for tensor, placement in placed]
    source = torch.Generator().manual_seed(2)  # as with_gradients draws them
    with counting(launches, fallbacks):
        outputs = as_tuple(ours(*leaves))
        grads = [torch.randn(y.shape, generator=source).bfloat16().float() for y in outputs]
        grads = [
            spread(grad, incoming or list(y.placements), mesh)
            for grad, y in zip(grads, outputs, strict=True)
        ]
        found = *outputs, *torch.autograd.grad(outputs, leaves, grads)
    assert_near([each.full_tensor() for each in found], wanted)
    return [each.placements[0] if mesh is None else list(each.placements) for each in found]


def norms(library):
    return (
        lambda x, w, b: library.layer_norm(x, w.shape, w, b),
        lambda x, w: library.rms_norm(x, w.shape, w, 1e-6),
    )


def functions_on_shards():
    (layer_norm, rms_norm), (plain_layer_norm, plain_rms_norm) = norms(nft), norms(F)
    w, b = ((each, WHOLE) for each in torch.randn(2, WIDTH))
    # Even, uneven, and with nothing for the last rank.
    for shape, dim in (((2, 4), 1), ((2, 5), 1), ((3, 1), 1), ((1, 3), 0), ((5,), 0)):
        x = torch.randn(*shape, WIDTH), Shard(dim)
        placements = compare(layer_norm, plain_layer_norm, x, w, b)
        assert placements == [Shard(dim), Shard(dim), Partial(), Partial()]
    assert compare(layer_norm, plain_layer_norm, (x[0], WHOLE), w, b) == [WHOLE] * 4
    for incoming in (WHOLE, Partial(), Shard(1)):
        compare(layer_norm, plain_layer_norm, x, w, b, incoming=incoming)
    compare(layer_norm, plain_layer_norm, (x[0], WHOLE), w, b, incoming=Partial())
    compare(layer_norm, plain_layer_norm, (torch.randn(3, WIDTH, 5).mT, Shard(1)), w, b)
    w, b = ((each, WHOLE) for each in torch.randn(2, 4, WIDTH // 4))
    for rows in (3, 1):
        compare(layer_norm, plain_layer_norm, (torch.randn(rows, 4, WIDTH // 4), Shard(0)), w, b)
    compare(rms_norm, plain_rms_norm, x, (torch.randn(WIDTH), WHOLE))
    with torch.inference_mode(), counting(1):
        found = rms_norm(spread(*x), spread(torch.ones(WIDTH), WHOLE)).full_tensor()
    assert_near(found, plain_rms_norm(x[0], torch.ones(WIDTH)))


def other_placements_fall_back():
    ours, theirs, x = norms(nft)[0], norms(F)[0], torch.randn(3, 4, WIDTH)
    w, b = ((each, WHOLE) for each in torch.randn(2, WIDTH))
    by_torch = functools.partial(compare, launches=0, fallbacks=1)
    by_torch(ours, theirs, (x, Shard(2)), w, b)
    by_torch(ours, theirs, (x, Partial()), w, b, incoming=WHOLE)
    by_torch(ours, theirs, (x, Shard(1)), (w[0], Shard(0)), b)
    for width in (WIDTH, 5):
        sharded = (x[..., :width].clone(), Shard(2)), (w[0][:width].clone(), Shard(0))
        by_torch(norms(nft)[1], norms(F)[1], *sharded)
    w, b = ((each, WHOLE) for each in torch.randn(2, 4, WIDTH))
    by_torch(ours, theirs, (x, Shard(2)), w, b)
    by_torch(lambda x: nft.softmax(x, 1), lambda x: x.softmax(1), (x, Shard(1)))
    by_torch(lambda x: nft.softmax(x, 2), lambda x: x.softmax(2), (x.view(3, 4, 6, 4), Shard(1)))
    with pytest.raises(RuntimeError, match="mixed"), counting(0, 1):
        ours(spread(x, Shard(0)), w[0], b[0])


def sequence_parallel_model():
    """PyTorch's own styles, around our module and around patched ones."""
    from torch.distributed.tensor import parallel

    start = nn.Sequential(nn.LayerNorm(WIDTH), *two_norms())
    batches, alone = torch.randn(STEPS, 2, 4, WIDTH), copy.deepcopy(start)
    train(alone, batches)
    model = nn.Sequential(nft.LayerNorm(WIDTH), *start[1:])
    nft.patch(model[1:])
    gathered = {"input_layouts": Shard(1), "output_layouts": Shard(1), "use_local_output": False}
    styles = {name: parallel.SequenceParallel() for name in "024"}
    styles |= {name: parallel.ColwiseParallel(**gathered) for name in "13"}
    parallel.parallelize_module(model, mesh_of(), styles)
    model.register_forward_hook(lambda _, __, y: y.full_tensor())
    with counting(6 * STEPS):
        train(model, [spread(batch, Shard(1)) for batch in batches])
    assert_close(whole_parameters(model), list(alone.parameters()))


def patched_on_shards():
    original = ScaledNorm()
    patched = copy.deepcopy(original)
    assert nft.patch(patched).replaced

    def with_weight(module, x, weight):
        module._parameters["weight"] = weight
        return module(x)

    ours, theirs = (functools.partial(with_weight, module) for module in (patched, original))
    w = torch.randn(WIDTH), WHOLE
    for shape, dim in (
        ((2, 5), 1),
        ((3, 1), 1),
        ((1, 3), 0),
        ((5,), 0),
        ((2, 3, 2), 1),
        ((2, 2, 3), 2),
    ):
        placements = compare(ours, theirs, (torch.randn(*shape, WIDTH), Shard(dim)), w)
        assert placements == [Shard(dim), Shard(dim), Partial()]
    compare(ours, theirs, (torch.randn(2, 3, 5, WIDTH).transpose(1, 2), Shard(1)), w)
    compare(ours, theirs, (torch.randn(2, 3, WIDTH), Shard(2)), w, launches=0, fallbacks=1)


def kernels_on_shards():
    kernel = nft.kernel('residual(), output "sum", rms_norm { affine = false }, modulate()')

    def ours(x, residual, scale, shift):
        return kernel(x, residual=residual, mod_scale=scale, mod_shift=shift)

    def theirs(x, residual, scale, shift):
        y = F.rms_norm(x + residual, (WIDTH,), eps=1e-5)
        return y * (1 + scale[:, None]) + shift, x + residual

    tensors = *torch.randn(2, 3, 5, WIDTH), torch.randn(3, WIDTH), torch.randn(3, 1, WIDTH)

    def placed(*placements, **options):
        return compare(ours, theirs, *zip(tensors, placements, strict=True), **options)

    rows, samples = Shard(1), Shard(0)
    assert placed(rows, rows, WHOLE, WHOLE) == [rows] * 4 + [Partial()] * 2
    assert placed(samples, samples, samples, samples) == [samples] * 6
    assert placed(samples, WHOLE, WHOLE, samples)[:3] == [samples] * 3  # a replica is sliced
    assert placed(Shard(2), rows, samples, WHOLE, fallbacks=1)[:2] == [WHOLE] * 2
    assert placed(rows, samples, Partial(), WHOLE, fallbacks=1)[:2] == [rows] * 2
    x = spread(tensors[0], rows)
    with pytest.raises(TypeError, match="'residual' must be a DTensor on the same mesh"):
        kernel(x, residual=tensors[1], mod_scale=None, mod_shift=None)
    with pytest.raises(ValueError, match=r"'residual' must have shape \(3, 5, 24\)"):
        kernel(x, residual=x[:2], mod_scale=None, mod_shift=None)
    first = DeviceMesh("cpu", [0])
    y, _ = ours(*(spread(tensor, WHOLE, first) for tensor in tensors))
    assert_near(y.to_local(), torch.empty(0) if dist.get_rank() else theirs(*tensors)[0])


def what_crosses_shards_is_gathered():
    """Only sharded samples leave each of these alone."""
    x = torch.randn(3, 5, WIDTH)
    for text, theirs in (
        ('x - reduce_mean(x, "position")', lambda x: x - x.mean(1, True)),
        ('x * index "position"', lambda x: x * torch.arange(5.0)[:, None]),
        ('x / size "position"', lambda x: x / 5),
    ):
        kernel = nft.kernel(f"function(x) return {text} end")
        with torch.no_grad():
            for placement, fallbacks in ((Shard(0), 0), (Shard(1), 1)):
                with counting(1, fallbacks):
                    y = kernel(spread(x, placement), channel_dim=-1)
                assert_near(y.full_tensor(), theirs(x))


def batch_norm_by_channel():
    x, (mean, variance) = torch.randn(4, 5, 3), torch.rand(2, 5)
    for placement in (Shard(0), WHOLE):
        states = [spread(each.clone(), placement) for each in (mean, variance)]
        with counting(1):
            y = nft.batch_norm(spread(x, Shard(1)), *states, training=True)
        wanted = [mean.clone(), variance.clone()]
        wanted.append(F.batch_norm(x, *wanted, training=True))
        assert [each.placements[0] for each in (*states, y)] == [placement, placement, Shard(1)]
        assert_near([each.full_tensor() for each in (*states, y)], wanted)


def of_all_ranks(tensor):
    found = [torch.empty_like(tensor) for _ in range(dist.get_world_size())]
    dist.all_gather(found, tensor.contiguous())
    return found


def dropout_on_shards():
    """Shards get masks of their own and replicas the same, however the ranks were seeded."""
    kernel, ones = nft.kernel("dropout(0.5), drop_path(0)"), torch.ones(64, 4, WIDTH)
    for seed in (0, dist.get_rank()):
        torch.manual_seed(seed)
        x = leaf(spread(ones, Shard(1)))
        with counting(2):
            y = kernel(x)
            y.sum().backward()
        assert torch.equal(x.grad.to_local(), y.to_local())
        first, second = of_all_ranks(y.to_local().detach())
        assert abs((first == second).float().mean() - 0.5) < 0.05  # five deviations
        torch.manual_seed(seed)
        assert torch.equal(kernel(x).to_local(), y.to_local())
        assert torch.equal(*of_all_ranks(kernel(spread(ones, WHOLE)).to_local()))
        # A sample is dropped as a whole, on whichever ranks it lies.
        with counting(1):
            kept = kernel(x.detach(), p=0.0, p2=0.5).full_tensor().mean((1, 2))
        assert set(kept.tolist()) == {0, 2}
        with counting(1, 1):
            halves = kernel(x.detach(), p2=0.5).full_tensor().view(64, 2, -1).any(2)
        assert torch.equal(halves[:, 0], halves[:, 1])


def compiled_on_shards():
    w, b = ((each, WHOLE) for each in torch.randn(2, WIDTH))
    x, compile_ = torch.randn(2, 5, WIDTH), functools.partial(torch.compile, fullgraph=True)
    compiled = compile_(norms(nft)[0], backend="normforge")
    assert compare(compiled, norms(F)[0], (x, Shard(1)), w, b)[2:] == [Partial()] * 2
    # PyTorch's own operations on DTensors make no region.
    compare(
        compile_(norms(F)[0], backend="normforge"), norms(F)[0], (x, Shard(1)), w, b, launches=0
    )
    dropout = compile_(nft.kernel("dropout(0.5), drop_path(0)"), backend="aot_eager")
    with counting(1):
        y = dropout(spread(torch.ones(64, 4, WIDTH), Shard(1)))
    assert not torch.equal(*of_all_ranks(y.to_local()))


def more_kinds_of_kernel():
    x, (w, b) = torch.randn(3, WIDTH, 2, 2), ((each, WHOLE) for each in torch.randn(2, WIDTH))
    for norm, kept in (
        (lambda library, x, w, b: library.group_norm(x, 4, w, b), [0]),
        (lambda library, x, w, b: library.instance_norm(x, None, None, w, b), [0, 1]),
    ):
        ours, theirs = functools.partial(norm, nft), functools.partial(norm, F)
        for dim in kept:
            for laid in (x, x.contiguous(memory_format=torch.channels_last)):
                compare(ours, theirs, (laid, Shard(dim)), w, b)
    x, (cos, sin) = torch.randn(3, 5, WIDTH), torch.randn(2, 5, WIDTH // 2)
    ids = torch.randint(5, (3, 5))
    for text, given in (
        ("rope()", {"cos": cos, "sin": sin}),
        ("rope { indexed = true }", {"cos": cos, "sin": sin, "position_ids": ids}),
        ('glu(), quantize "int8"', {}),
    ):
        kernel = nft.kernel(text)
        for dim, fallbacks in ((0, 0), (1, 0), (2, 1)):
            with counting(1, fallbacks):
                found = kernel(spread(x, Shard(dim)), **{k: spread(given[k], WHOLE) for k in given})
            for each, wanted in zip(as_tuple(found), as_tuple(kernel(x, **given)), strict=True):
                assert torch.equal(each.full_tensor(), wanted)


def mesh_of_two_dimensions():
    mesh, x = mesh_of(2, 2), torch.randn(3, 5, WIDTH)
    w, b = ((each, [WHOLE] * 2) for each in torch.randn(2, WIDTH))
    for placements in ([Shard(0), Shard(1)], [Shard(0), Shard(0)], [WHOLE, Shard(1)]):
        found = compare(norms(nft)[0], norms(F)[0], (x, placements), w, b, mesh=mesh)
        assert found[2] == [WHOLE if each == WHOLE else Partial() for each in placements]
    torch.manual_seed(dist.get_rank())
    ones = spread(torch.ones(8, 4, WIDTH), [WHOLE, Shard(1)], mesh)
    masks = of_all_ranks(nft.kernel("dropout(0.5), drop_path(0)")(ones).to_local())
    assert [torch.equal(masks[0], mask) for mask in masks] == [True, False, True, False]


# ---- The ranks


def run_rank(rank, ranks, store, *checks):
    patience = dt.timedelta(minutes=4)
    dist.init_process_group("gloo", f"file://{store}", patience, int(ranks), int(rank))
    for name in checks:
        torch.manual_seed(0)
        globals()[name]()
    dist.barrier()
    dist.destroy_process_group()
    print(normforge.stats()["compiles"], flush=True)
    os._exit(0)  # a mesh keeps gloo's threads alive, and they can abort Python as it shuts down


def on_ranks(count, folder, *checks, **settings):
    """Gives the number of kernels that they compiled. A rank that fails ends the others' waits."""
    names = [check.__name__ for check in checks]
    ranks = [
        subprocess.Popen(
            [sys.executable, __file__, str(rank), str(count), folder / "store", *names],
            env=os.environ | settings | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(count)
    ]
    try:
        outputs = [rank.communicate(timeout=300)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0] * count
    return sum(int(output.split()[-1]) for output in outputs)


def test_two_ranks_that_share_a_cold_cache_compute_what_one_process_does(tmp_path):
    checks = (
        *(patched_data_parallel, backend_under_ddp, backend_under_fsdp),
        *(functions_on_shards, other_placements_fall_back, sequence_parallel_model),
        patched_on_shards,
        *(kernels_on_shards, what_crosses_shards_is_gathered, batch_norm_by_channel),
        *(dropout_on_shards, compiled_on_shards, *[more_kinds_of_kernel] * FULL),
    )
    assert on_ranks(2, tmp_path, *checks, NORMFORGE_CACHE=str(tmp_path / "cache")) >= 2


@pytest.mark.skipif(not FULL, reason="starts four ranks; set NORMFORGE_TEST_FULL=1")
def test_four_ranks_on_a_mesh_of_two_dimensions(tmp_path):
    on_ranks(4, tmp_path, mesh_of_two_dimensions)


if __name__ == "__main__":
    run_rank(*sys.argv[1:])
