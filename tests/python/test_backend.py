"""What torch.compile(backend="normforge") promises, a test for each thing."""

import copy
import io
import sys
import time

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._dynamo.exc import BackendCompilerFailed
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import normforge.torch as nft
from comparing import FULL, assert_near, with_gradients
from compiling import Block, C, block, compiled, counting
from normforge.torch import _backend
from normforge.torch._backend import kernels

RESTS = ["eager", "inductor"] if FULL else ["eager"]  # Inductor takes seconds to compile C++


def operands(batch=4, length=6):
    return torch.randn(batch, length, C), torch.randn(batch, length, C), torch.randn(C)


def assert_trains_alike(function, *tensors, launches=2, **options):
    with counting() as counts:
        found = with_gradients(compiled(function, **options), *tensors)
    assert (counts["launches"], counts["fallbacks"]) == (launches, 0)
    assert_near(found, with_gradients(function, *tensors))


# ---- Finding it, and its options


def test_the_entry_point_needs_no_import_and_no_compiler(python, tmp_path):
    """It also shows that a machine with no compiler gets PyTorch's own operations."""
    code = """
        import sys, torch
        assert "normforge" not in sys.modules
        x = torch.randn(4, 32, requires_grad=True)
        f = lambda x: (x * 2 + 1).relu()
        y = torch.compile(f, backend="normforge")(x)
        assert torch.equal(y, f(x))
        assert torch.equal(torch.autograd.grad(y.sum(), x)[0], 2.0 * (y > 0))
        print(sys.modules["normforge"].stats())
    """
    printed = python(code, NORMFORGE_CC=tmp_path / "none", NORMFORGE_CACHE=tmp_path)
    assert printed == str({"launches": 0, "compiles": 0, "fallbacks": 1})


def test_importing_the_package_does_not_import_dynamo(python):
    code = "import sys, normforge.torch; print({'torch._dynamo', 'sympy'} & sys.modules.keys())"
    assert python(code) == "set()"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"options": {"rest": "triton"}}, "must be 'eager' or 'inductor', not 'triton'"),
        ({"options": {"fast": True}}, "has no option 'fast'"),
        ({"mode": "max-autotune"}, "has no mode 'max-autotune'"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(BackendCompilerFailed, match=message):
        compiled(block, **options)(*operands())


def test_inductor_takes_the_rest():
    """In CI the rest is a matrix product, for which Inductor compiles no C++."""

    def function(x, skip, weight, matrix):
        y = block(x, skip, weight).flatten(0, 1) @ matrix
        return y.cumsum(0).flip(1) if FULL else y

    torch._dynamo.utils.counters.clear()
    with torch._inductor.config.patch(force_disable_caches=True):
        assert_trains_alike(function, *operands(), torch.randn(C, C), options={"rest": "inductor"})
    assert torch._dynamo.utils.counters["inductor"]


# ---- Shapes, dtypes and formats


@pytest.mark.parametrize("dynamic", [None, True])
@pytest.mark.parametrize("training", [False, True])
def test_batch_and_length_vary_with_no_recompile(dynamic, training, kernels_run):
    model = Block()
    fast = compiled(model, dynamic=dynamic)

    def check(*size):
        x = torch.randn(*size, C)
        with torch.set_grad_enabled(training), kernels_run(1 + training):
            assert_near(
                *[with_gradients(each, x) if training else each(x) for each in (fast, model)]
            )

    check(2, 3)
    if not dynamic:  # Dynamo first takes every size to be fixed
        check(4, 5)
    with torch._dynamo.config.patch(error_on_recompile=True), counting() as counts:
        for size in ((3, 7), (9, 2), (5, 300)):
            check(*size)
    assert counts["compiles"] == 0


def test_a_float_that_changes_is_not_baked_in(kernels_run):
    def function(x, scale):
        return (x * scale).relu()

    x, fast = torch.randn(4, C), compiled(function, dynamic=False)
    for scale in (0.5, -1.5, 0.5):
        with kernels_run(1):
            assert torch.equal(fast(x, scale), function(x, scale))
    fast = compiled(lambda x, w, scale: function(x + w, scale), dynamic=True)
    for scale in (0.5, -1.5, 2.5):
        w = nn.Parameter(torch.randn(C))
        assert torch.equal(fast(x, w, scale), function(x + w, scale))


@pytest.mark.parametrize("inside", [False, True])
def test_autocast(inside, kernels_run):
    model, slope, x = Block(), nn.Parameter(torch.rand(1)), torch.randn(4, 6, C)

    def function(x):
        with torch.autocast(
            "cpu", torch.bfloat16, enabled=inside or torch.is_autocast_enabled("cpu")
        ):
            return F.prelu(F.prelu(model(x), slope) - 1, slope)

    with torch.autocast("cpu", torch.bfloat16, enabled=not inside):
        wanted = with_gradients(function, x)
        with kernels_run():
            found = with_gradients(compiled(function), x)
    assert [t.dtype for t in found] == [t.dtype for t in wanted] == [torch.bfloat16, torch.float32]
    assert (found[0] == wanted[0]).float().mean() > 0.99
    assert_near(found, wanted, torch.bfloat16)


def test_bfloat16_is_rounded_after_each_operation(kernels_run):
    def function(x, y, weight):
        h = (x * y + 0.1).float()
        return weight * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype) + x

    tensors = [tensor.bfloat16() for tensor in operands(16, 16)]
    with kernels_run(1):
        found = compiled(function)(*tensors)
    rounded_once = function(*[tensor.float() for tensor in tensors]).bfloat16()
    assert (found == function(*tensors)).float().mean() > 0.999
    assert (found == rounded_once).float().mean() < 0.8


@pytest.mark.parametrize("rest", RESTS)
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_batch_norm_keeps_its_format_and_updates_buffers_once(memory_format, rest, kernels_run):
    eager = nn.Sequential(nn.BatchNorm2d(C), nn.ReLU(inplace=True))
    model = copy.deepcopy(eager)
    fast = compiled(model, options={"rest": rest})
    for tracked in (True, True, False):
        x = (torch.randn(4, C, 5, 5) + 2).contiguous(memory_format=memory_format)
        with kernels_run(1 + tracked), torch.set_grad_enabled(tracked):
            found, wanted = ([*with_gradients(m, x)] if tracked else [m(x)] for m in (fast, eager))
        assert_close(found, wanted, check_stride=True)
        assert_close(model.state_dict(), eager.state_dict())
    assert model[0].num_batches_tracked == 3


def test_a_checkpointed_batch_norm_updates_its_buffers_once(kernels_run):
    eager = nn.Sequential(nn.BatchNorm2d(C), nn.ReLU(inplace=True))
    model, x = copy.deepcopy(eager), torch.randn(4, C, 5, 5)
    with kernels_run(3):
        found = with_gradients(compiled(lambda x: checkpoint(model, x, use_reentrant=False)), x)
    assert_near(found, with_gradients(eager, x))
    assert_close(model.state_dict(), eager.state_dict())


def test_a_model_may_run_twice_before_its_backward(kernels_run):
    eager = nn.Sequential(nn.BatchNorm2d(C), nn.ReLU(inplace=True))
    model, (first, second) = copy.deepcopy(eager), torch.randn(2, 4, C, 5, 5)
    fast = compiled(model)
    with kernels_run(4):
        found = with_gradients(lambda a, b: fast(a) * fast(b), first, second)
    assert_near(found, with_gradients(lambda a, b: eager(a) * eager(b), first, second))
    assert_close(model.state_dict(), eager.state_dict())


# ---- Dropout and checkpoints


def dropping(x):
    return F.dropout(x * 2, 0.25) + F.dropout(x * 2, 0.25) * 4


def test_dropouts_have_their_statistics_and_gradients_their_masks(kernels_run):
    x, fast = torch.ones(4096, C, requires_grad=True), compiled(dropping)
    with kernels_run(2):
        y = fast(x)
        y.sum().backward()
    assert_close(x.grad, y)
    shares = (y * 0.75 / 2).round().long().flatten().bincount() / y.numel()
    independent = torch.tensor([1 / 16, 3 / 16, 0, 0, 3 / 16, 9 / 16])
    assert_close(shares, independent, rtol=0, atol=0.007)  # five standard deviations
    assert not torch.equal(fast(x), y)
    torch.manual_seed(0)
    assert torch.equal(fast(x), y)


def test_a_mask_that_is_broadcast_is_the_same_all_along(kernels_run):
    def function(x, small):
        return ((x * F.dropout(small * 2, 0.5) + 1).relu() * x).abs()

    with kernels_run():
        y = compiled(function)(torch.ones(4, 2, 6, 2, 3, 2, C), torch.ones(4, 1, 6, 1, 3, 1, C))
    assert torch.equal(y, y[:, :1, :, :1, :, :1].expand_as(y))
    assert y.unique().tolist() == [1, 5]


def test_a_checkpoint_runs_its_kernel_again():
    def function(x, skip, weight, matrix):
        part = lambda *tensors: block(*tensors) @ matrix  # noqa: E731
        return checkpoint(part, x, skip, weight, use_reentrant=False)

    assert_trains_alike(function, *operands(), torch.randn(C, C), launches=3)


@pytest.mark.parametrize("rest", RESTS)
def test_a_checkpoint_draws_the_same_masks_again(rest, kernels_run):
    def function(x, matrix):
        return checkpoint(lambda x: dropping(x) @ matrix, x, use_reentrant=False)

    x, matrix = torch.ones(64, C, requires_grad=True), torch.eye(C, requires_grad=True)
    with kernels_run(3):
        y = compiled(function, options={"rest": rest})(x, matrix)
        y.sum().backward()
    assert y.unique().numel() == 4
    assert_close(x.grad, y)
    assert_close(matrix.grad[:, 0], y.sum(0))


# ---- Kernels and their calls


def test_equal_regions_share_a_kernel(kernels_run):
    def function(x):
        for _ in range(3):
            x = (x * unusual).tanh().flip(0)
        return x

    x, unusual = torch.randn(4, C), 1 + time.time() % 1  # so that no cache has the kernel
    with kernels_run(3), counting() as counts:
        assert_close(compiled(function)(x), function(x))
    assert counts["compiles"] == 1


def test_a_graph_has_one_autograd_function_however_many_kernels(kernels_run):
    model, x = nn.Sequential(Block(), Block(), Block()), torch.randn(4, 6, C, requires_grad=True)
    fast = compiled(model)
    fast(x).sum().backward()
    with kernels_run(6), torch.profiler.profile() as profile:
        y = fast(x)
        y.sum().backward()
    assert {type(node).__name__ for node, _ in y.grad_fn.next_functions} == {"AccumulateGrad"}
    assert not [event.name for event in profile.events() if "normforge" in event.name]


@pytest.mark.parametrize("is_terminal", [False, True])
def test_the_progress_bar_is_only_for_a_terminal(is_terminal, monkeypatch):
    stream, find = io.StringIO(), kernels._why_missing
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(kernels, "_why_missing", lambda need: time.sleep(0.7) or find(need))
    compiled(block)(*operands())
    assert ("normforge: compiling" in stream.getvalue()) == is_terminal


def test_a_result_takes_the_memory_of_a_spent_tensor(kernels_run):
    def function(x, skip, weight):
        return block(x.flip(0), skip, weight)

    tensors, fast = operands(), compiled(function)
    fast(*tensors)
    with kernels_run(1), torch.profiler.profile(profile_memory=True) as profile:
        y = fast(*tensors)
    assert_close(y, function(*tensors))
    allocated = sum(max(event.self_cpu_memory_usage, 0) for event in profile.events())
    assert allocated == y.nbytes


LIVE = {  # from a fresh tensor h and an input x, what the kernel reads and what must outlive it
    "an input": lambda h, x: (x, x),
    "a view of an input": lambda h, x: (x.view(4, 6, C), x),
    "an output": lambda h, x: (h, h),
    "a view's base": lambda h, x: (h.view(4, 6, C), h),
    "a view": lambda h, x: (h, h[1:]),
    "a piece of a list": lambda h, x: (h, h.chunk(3, 1)[2]),
    "what a dropout passes on": lambda h, x: (F.dropout(h, training=False), h),
    "a detached tensor": lambda h, x: (h.detach(), h),
    "its data": lambda h, x: (h.data, h),
    "what an operator passes on": lambda h, x: (torch.atleast_2d(h, x)[0], h),
}


@pytest.mark.parametrize("name", LIVE)
def test_a_result_never_takes_the_memory_of(name, kernels_run):
    def function(x, skip, weight):
        read, kept = LIVE[name](x.flip(0), x)
        y = block(read, skip, weight)
        return y, kept.cumsum(0) + y.flip(0)[0, 0, 0]

    tensors = operands()
    before, wanted = copy.deepcopy(tensors), function(*tensors)
    with kernels_run():
        assert_close(compiled(function)(*tensors), wanted)
    assert_close(tensors, before, rtol=0, atol=0)


def test_backward_may_run_twice_and_leaves_its_gradient_alone(kernels_run):
    model, x = nn.Sequential(Block(), Block()), torch.randn(4, 6, C, requires_grad=True)
    y, grad = compiled(model)(x), torch.randn(4, 6, C)
    before, wanted = grad.clone(), torch.autograd.grad(model(x), x, grad)
    for _ in range(2):
        with kernels_run(2):
            assert_near(torch.autograd.grad(y, x, grad, retain_graph=True), wanted)
    assert torch.equal(grad, before)


def test_a_gradient_may_be_lazily_negated(kernels_run):
    """As is that of the imaginary part of a conjugate."""
    x, skip, weight = (tensor.requires_grad_() for tensor in operands())
    grad = torch._neg_view(torch.randn(x.shape))
    with kernels_run(2):
        found = torch.autograd.grad(compiled(block)(x, skip, weight), x, grad)
    assert_near(found, torch.autograd.grad(block(x, skip, weight), x, grad))


def test_what_depends_on_no_input_is_made_once_unless_it_is_changed_or_handed_on():
    def function(x, skip, weight):
        mask = torch.arange(C).cumsum(0).float()
        changed, given, late = torch.zeros(C), torch.ones(C), torch.ones(C)
        changed.add_(weight)
        y = block(x, skip, weight) @ (mask + 1) + x @ changed + x @ late
        late.mul_(3)
        return y + x @ late, given, torch.rand(C)

    fast, tensors = compiled(function), operands()
    for seed in range(3):
        torch.manual_seed(seed)
        with torch.profiler.profile() as run:
            found = fast(*tensors)
        torch.manual_seed(seed)
        assert_near(found, function(*tensors))
        found[1].zero_()
    assert "aten::cumsum" not in {event.key for event in run.key_averages()}


# ---- What stays with PyTorch


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2 + 1

    @staticmethod
    def backward(ctx, grad):
        return -grad


@torch.compiler.allow_in_graph
def reversed_unseen(x):
    return Reversed.apply(x)


@pytest.mark.parametrize("reverse", [Reversed.apply, reversed_unseen])
def test_an_autograd_function_keeps_its_own_backward(reverse):
    assert_trains_alike(lambda x, skip, weight: block(reverse(x), skip, weight), *operands())


def test_hooks_run(kernels_run):
    model, seen = Block(), []
    model.linear.register_forward_hook(lambda _module, _inputs, y: seen.append(y) or y.flip(0))
    model.norm.register_forward_pre_hook(lambda _module, inputs: seen.append(inputs[0]))

    def function(x):
        x = x.flip(1)
        x.register_hook(lambda grad: grad * 3)
        return model(x)

    x = torch.randn(4, 6, C)
    with kernels_run():
        found = with_gradients(compiled(function), x)
    assert_near(found, with_gradients(function, x))
    assert_near(seen[:2], seen[2:])


TRANSFORMS = {
    "grad": lambda f: torch.func.grad(lambda *tensors: f(*tensors).square().sum()),
    "vmap": lambda f: torch.func.vmap(f, (0, 0, None)),
    "jvp": lambda f: lambda *tensors: torch.func.jvp(f, tensors, tensors)[1],
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_torch_func(name):
    function, tensors = TRANSFORMS[name](block), operands()
    with counting() as counts:
        assert_close(compiled(function)(*tensors), function(*tensors))
    assert counts["fallbacks"] == 0


class Tagged(torch.Tensor):
    pass


UNUSUAL = {
    "float64": lambda x: (x.double() * 2 + 1).relu(),
    "integers": lambda x: (x.long() * 2 + 1).relu(),
    "complex": lambda x: (torch.complex(x, x) * 2j + 1).abs(),
    "a complex number": lambda x: x * 2j + 1,
    "empty": lambda x: (x[:0] * 2 + 1).relu(),
    "no dimensions": lambda x: (x[0, 0] * 2 + 1).relu(),
    "meta": lambda x: (x.to("meta") * 2 + 1).relu(),
    "sparse": lambda x: (x.to_sparse() * 2).to_dense(),
    "a subclass": lambda x: (x.as_subclass(Tagged) * 2 + 1).relu(),
    "a negated view": lambda x: (torch._neg_view(x) * 2 + 1).relu(),
    "a shape from data": lambda x: (x[x > 0] * 2 + 1).relu(),
    "a number from data": lambda x: (x * x.max().item() + 1).relu(),
    "a new shape in place": lambda x: ((x * 2).t_() + 1).relu(),
    "a number beyond float32": lambda x: (x * 1e300).clamp(-1, 1),
    "a long chain": lambda x: sum((x + k).relu() for k in range(60)),
    "inference mode": torch.inference_mode()(lambda x: (x * 2 + 1).relu()),
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_the_unusual_is_never_an_error(name):
    x, function = torch.randn(4, C), UNUSUAL[name]
    capturing = {"capture_scalar_outputs": True, "capture_dynamic_output_shape_ops": True}
    with torch._dynamo.config.patch(capturing), counting() as counts:
        found = compiled(function)(x)
    assert type(found) is type(function(x))
    assert_close(found, function(x))
    assert counts["fallbacks"] == 0


def test_a_graph_that_it_cannot_read_is_left_whole(monkeypatch, falls_back):
    monkeypatch.setattr(_backend, "Flow", None)
    model, x = nn.Sequential(nn.Linear(C, C), nn.ReLU()), torch.randn(4, C)
    with falls_back():
        assert torch.equal(compiled(model)(x), model(x))


def test_a_patched_model(kernels_run):
    eager = nn.Sequential(nn.LayerNorm(C), nn.Linear(C, C), nn.ReLU())
    model, x = copy.deepcopy(eager), torch.randn(4, 6, C)
    assert nft.patch(model).replaced
    with kernels_run():
        assert_near(with_gradients(compiled(model, fullgraph=True), x), with_gradients(eager, x))
    with kernels_run(), torch.no_grad():
        assert_near(compiled(model, fullgraph=True)(x), eager(x))
