"""BatchNorm and InstanceNorm: the modules, and running statistics on every route to a kernel."""

import contextlib
import copy
import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import normforge
import normforge.torch as nft
from comparing import FULL, assert_near, assert_same, by_reference, with_gradients
from normforge._call import View, frame_for
from normforge._definition import definition_of

C, F64 = 6, torch.float64

# ---- Modules

MODULES = [
    ("BatchNorm1d", {}, (4, C)),
    ("BatchNorm1d", {"momentum": None}, (4, C, 3)),
    ("BatchNorm2d", {"momentum": 0.3, "eps": 0.1}, (2, C, 3, 4)),
    ("BatchNorm3d", {"track_running_stats": False, "affine": False}, (2, C, 2, 3, 2)),
    ("InstanceNorm1d", {}, (C, 5)),
    ("InstanceNorm2d", {"affine": True, "track_running_stats": True}, (3, C, 3, 4)),
    (
        "InstanceNorm3d",
        {"affine": True, "track_running_stats": True, "momentum": None},
        (C, 2, 3, 2),
    ),
]


def pair(name, **options):
    theirs = getattr(nn, name)(C, **options, dtype=F64)
    for parameter in theirs.parameters():
        parameter.data = torch.randn(C).double()
    ours = getattr(nft, name)(C, **options)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def assert_states_near(ours, theirs):
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert_near(list(ours.buffers()), list(theirs.buffers()), torch.float32)


@pytest.mark.parametrize(("name", "options", "shape"), MODULES, ids=[m[0] for m in MODULES])
def test_modules(name, options, shape, kernels_run):
    ours, theirs = pair(name, **options)
    assert isinstance(ours, type(theirs))
    inputs = [torch.randn(shape) + 2 for _ in range(3)]
    if FULL or name == "BatchNorm2d":
        inputs += [x.movedim(1, -1).contiguous().movedim(-1, 1) for x in inputs]
    for step, x in enumerate(inputs):
        for module in (ours, theirs):
            module.train(step % 3 != 2).zero_grad()
        with kernels_run(2):
            y = ours(x.requires_grad_())
            found = torch.autograd.grad(y, [x, *ours.parameters()], x.detach().sin())
        expected = theirs(x.double())
        wanted = torch.autograd.grad(expected, [x, *theirs.parameters()], x.detach().sin().double())
        assert_near((y, *found), (expected, *wanted), floor=1.0)
        assert y.stride() == expected.stride()
        assert_states_near(ours, theirs)
    assert_same(pickle.loads(pickle.dumps(ours))(x), ours(x))


def test_buffers_stay_when_tracking_is_turned_off():
    (ours, theirs), x = pair("BatchNorm1d"), torch.randn(4, C)
    for training in (True, False):
        for module in (ours, theirs):
            module.train(training).track_running_stats = False
        assert_near(ours(x), theirs(x.double()))
        assert_states_near(ours, theirs)


def test_bfloat16_with_statistics_in_float32(kernels_run):
    (ours, theirs), x = pair("BatchNorm1d"), torch.randn(16, C).bfloat16()
    with kernels_run(1), torch.autocast("cpu"):
        y = ours(x)
    assert y.dtype == torch.bfloat16
    assert_near(y, theirs(x.double()))
    assert_states_near(ours, theirs)


def test_a_mix_of_dtypes_falls_back_too(falls_back):
    x, states = torch.randn(16, C), [torch.zeros(C).half(), torch.ones(C).bfloat16()]
    expected = [state.double() for state in states]
    with falls_back(), by_reference():
        y = nft.batch_norm(x, *states, training=True)
    assert_near((y, *states), (F.batch_norm(x.double(), *expected, training=True), *expected))


@pytest.mark.parametrize("name", ["BatchNorm1d", "InstanceNorm1d"])
def test_an_empty_batch_changes_no_statistic(name):
    module = getattr(nft, name)(C, affine=True, track_running_stats=True)
    y = module(torch.randn(0, C, 3))
    y.sum().backward()
    assert y.shape == (0, C, 3)
    assert_same((module.running_var, module.weight.grad), (torch.ones(C), torch.zeros(C)))


def test_patch_leaves_their_results_alone():
    model = nn.Sequential(nft.BatchNorm1d(C), nft.InstanceNorm1d(C, track_running_stats=True))
    expected, x = copy.deepcopy(model), torch.randn(4, C, 3)
    assert not nft.patch(model).replaced
    assert_same((model(x), *model.buffers()), (expected(x), *expected.buffers()))


def test_fx_traces_a_model_in_evaluation():
    model, x = nn.Sequential(nft.BatchNorm1d(C)).eval(), torch.randn(4, C)
    assert_near(torch.fx.symbolic_trace(model)(x), model(x))


# ---- Running statistics, by each route


class Fused(nn.Module):
    """A BatchNorm1d, by a kernel."""

    def __init__(self, norm):
        super().__init__()
        self.norm, self.kernel = norm, nft.kernel("batch_norm()")

    def forward(self, x):
        norm = self.norm
        states = {"running_mean": norm.running_mean, "running_var": norm.running_var}
        return self.kernel(x, gamma=norm.weight, beta=norm.bias, **states)


def within(context):
    def wrap(model, _):
        def call(x):
            with context():
                return model(x)

        return call

    return wrap


def compiled(backend):
    return lambda model, _: torch.compile(model, fullgraph=True, dynamic=True, backend=backend)


def exported(strict, decomposed):
    def wrap(model, x):
        program = torch.export.export(model, (x,), strict=strict)
        assert "normforge" in str(program.graph)
        return (program.run_decompositions() if decomposed else program).module()

    return wrap


ROUTES = {
    "with a gradient": within(contextlib.nullcontext),
    "without": within(torch.no_grad),
    "operator": within(lambda: torch.device("cpu")),
    "fallback": within(by_reference),
    "compiled": compiled("aot_eager"),
    "exported": exported(False, False),
}
if FULL:
    ROUTES |= {"inductor": compiled("inductor"), "decomposed": exported(False, True)}
    ROUTES |= {"strict": exported(True, False), "inference": within(torch.inference_mode)}


def statistics_of(module):
    named = dict(module.named_buffers())
    return [buffer for name, buffer in named.items() if "running" in name]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("kind", ["kernel", "BatchNorm1d", "InstanceNorm1d"])
def test_statistics_change_once_for_each_forward(kind, route):
    if route in ("compiled", "exported") and kind != "kernel" and not FULL:
        pytest.skip("slow to trace, and the same operator")
    name = "BatchNorm1d" if kind == "kernel" else kind
    norm, theirs = pair(name, affine=True, track_running_stats=True)
    model = Fused(norm) if kind == "kernel" else norm
    for training in (True, False):
        theirs.train(training)
        run = ROUTES[route](model.train(training), torch.randn(4, C, 3))
        for _ in range(2):
            x = torch.randn(4, C, 3, requires_grad=True)
            y, expected = run(x), theirs(x.double())
            assert_near(y, expected)
            if y.requires_grad:
                grads = [torch.autograd.grad(each.sin().sum(), x) for each in (y, expected)]
                assert_near(*grads, floor=1.0)
            owner = run if isinstance(run, nn.Module) else model
            assert_near(statistics_of(owner), statistics_of(theirs), floor=0.1)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_repeats_the_update_as_pytorch_does(reentrant):
    (norm, theirs), x = pair("BatchNorm1d"), torch.randn(4, C, requires_grad=True)
    for module, given in ((Fused(norm), x), (theirs, x.double())):
        checkpoint(lambda x, m=module: m(x).sin(), given, use_reentrant=reentrant).sum().backward()
    assert_near(statistics_of(norm), statistics_of(theirs))


def test_two_forwards_before_one_backward_and_a_second_derivative():
    (norm, theirs), x = pair("BatchNorm1d"), torch.randn(8, C, requires_grad=True)
    found = []
    for module, given in ((Fused(norm), x), (theirs, x.double())):
        (grad,) = torch.autograd.grad(module(module(given).sin()).sin().sum(), x, create_graph=True)
        found.append((grad, *statistics_of(module)))
    assert_near(*found, torch.float32, floor=1.0)


@pytest.mark.parametrize("shape", [(4, C), (4, C, 3)], ids=str)
@pytest.mark.parametrize("host", ["torch", "plain torch", "numpy"])
def test_statistics_of_any_strides_are_updated(host, shape):
    x, table = torch.randn(shape), torch.rand(C, 2)
    expected = table.double().T.contiguous()
    F.batch_norm(x.double(), *expected, training=True)
    kernel = (nft if host == "torch" else normforge).kernel("batch_norm()")
    convert = torch.Tensor.numpy if host == "numpy" else torch.Tensor.detach
    states = {"running_mean": convert(table[:, 0]), "running_var": convert(table[:, 1])}
    kernel(convert(x), **states)
    assert_near(table.T, expected)
    y = kernel(convert(x), training=False, **states)
    assert_near((torch.as_tensor(y), table.T), (F.batch_norm(x.double(), *expected), expected))


@pytest.mark.parametrize("package", [nft, normforge])
def test_a_lazily_negated_statistic_is_updated(package):
    x, mean = torch.randn(4, C), torch.ones(C)._neg_view()
    package.kernel("batch_norm()")(x, running_mean=mean)
    assert_near(mean, 0.1 * x.double().mean(0) - 0.9)


@pytest.mark.skipif(not FULL, reason="it compiles many candidates")
def test_tuning_changes_no_statistic(python, tmp_path):
    code = """
        import numpy as np, normforge
        mean = np.zeros(8, np.float32)
        normforge.kernel("batch_norm()")(np.ones((4096, 8), np.float32), running_mean=mean)
        print(f"{mean[0]:.4f}")"""
    assert python(code, NORMFORGE_TUNE=20, NORMFORGE_CACHE=tmp_path) == "0.1000"
    assert list(tmp_path.glob("tuning/*/*.txt"))


@pytest.mark.skipif(not FULL, reason="it imports PyTorch again")
def test_statistics_change_once_without_a_compiler(python, tmp_path):
    code = """
        import torch, normforge, normforge.torch as nft
        normforge._definition._PACKS = b""  # the wheel's own has two of these kernels
        x, mean = torch.ones(4, 8, 3), torch.zeros(8)
        nft.kernel("batch_norm()")(x, running_mean=mean)
        nft.batch_norm(x, mean, torch.ones(8), training=True)
        nft.instance_norm(x, mean, torch.ones(8))
        print(f"{mean[0]:.4f}", normforge.stats()["fallbacks"])"""
    assert python(code, NORMFORGE_CC=tmp_path / "no-cc", NORMFORGE_CACHE=tmp_path) == "0.2710 3"


def test_a_call_that_fails_changes_nothing():
    norm, kernel, x = nft.BatchNorm1d(C), nft.kernel("batch_norm()"), torch.randn(4, C)
    mean, variance = norm.running_mean, norm.running_var
    frozen = np.ones(C, np.float32)
    frozen.flags.writeable = False
    for call, message in (
        (lambda: norm(x[:1]), "more than 1 value per channel"),
        (lambda: norm(x[:, :3]), "'weight' must have shape"),
        (lambda: nft.batch_norm(x, mean, None, training=True), "both be given"),
        (lambda: nft.batch_norm(x, mean, variance, training=True, eps=0.0), "'eps' must be"),
        (lambda: nft.batch_norm(x, None, None), "must be given in evaluation"),
        (lambda: nft.instance_norm(x[..., None], mean, variance), "more than 1 spatial element"),
        (lambda: kernel(x, running_mean=mean, training=False), "'running_var'.* is missing"),
        (lambda: kernel(x, running_mean=mean, out=x[:2]), "'out' for 'y' must be"),
        (lambda: kernel(x, running_mean=mean, running_var=variance[:1].expand(C)), "share memory"),
        (lambda: kernel(x, running_mean=mean, running_var=norm.weight), "cannot require a grad"),
        (
            lambda: normforge.kernel("batch_norm()")(
                x.numpy(), running_mean=mean, running_var=frozen
            ),
            "'running_var' is written to, but is read-only",
        ),
    ):
        with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
            call()
        assert_same(list(norm.buffers()), list(nn.BatchNorm1d(C).buffers()))


def test_bits_depend_on_neither_strides_nor_threads(threads):
    x, w, b = torch.randn(9, 40, 33, C), torch.randn(C), torch.randn(C)
    padded = F.pad(x, (0, 2, 0, 1))[:, :, :33, :C]
    kernel = nft.kernel("batch_norm()")

    def results(x):
        found = with_gradients(lambda x, w, b: kernel(x, gamma=w, beta=b, channel_dim=-1), x, w, b)
        return [each.flatten() for each in found]

    expected = results(x.view(-1, C))
    for count, given in ((1, x), (1, padded), (3, x)):
        threads(count)
        assert_same(results(given), expected)
    view = View("float32", "cpu", tuple(x.shape), x.stride())
    assert frame_for(definition_of(kernel._key), view, -1, None).extents == (1, 9 * 40 * 33, C)


@pytest.mark.parametrize("spec", ["batch_norm { training = false }", "batch_norm()"])
def test_evaluation_has_its_channels_in_dimension_1_and_survives_a_pickle(spec):
    kernel = pickle.loads(pickle.dumps(nft.kernel(spec).eval()))
    x, (mean, variance) = torch.randn(1, C, 1), torch.rand(2, C)
    y = kernel(x, running_mean=mean, running_var=variance)
    assert_near(y, F.batch_norm(x.double(), mean.double(), variance.double()))
