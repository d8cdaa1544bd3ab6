"""Dropout, checkpointing, what is kept for backward, and derivatives beyond the first."""

import contextlib
import itertools
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import normforge.torch as nft
from comparing import as_tuple, assert_near, assert_same, by_reference, leaf, with_gradients

BLOCK = 'bias(), dropout(0.3), residual(), output "sum", layer_norm()'


def inputs(device="cpu", width=20):
    shapes = [(3, 5, width), width, (3, 5, width), width, width]
    return [torch.randn(shape, device=device) for shape in shapes]


def block(kernel=None, **options):
    kernel = kernel or nft.kernel(BLOCK)
    return lambda x, bias, r, w, b: kernel(x, bias=bias, residual=r, gamma=w, beta=b, **options)


def unfused(x, bias, r, w, b):
    total = x + bias + r
    return F.layer_norm(total, total.shape[-1:], w, b), total


# ---- Dropout


def test_masks_follow_the_generator(device, kernels_run):
    drop, x = nft.kernel("dropout(0.25)"), torch.ones(512, 64, device=device)
    with kernels_run(3):
        torch.manual_seed(5)
        first, second = drop(x), drop(x)
        torch.manual_seed(5)
        assert torch.equal(drop(x), first)
    assert_near(first.unique(), torch.tensor([0, 4 / 3]))
    assert abs((first == 0).float().mean() - 0.25) < 0.01
    assert abs((first == second).float().mean() - 0.625) < 0.01
    with by_reference():
        torch.manual_seed(5)
        assert torch.equal(drop(x) == 0, first == 0)


@pytest.mark.quick
def test_no_dropout_draws_nothing(device, kernels_run):
    tensors, model = inputs(device), torch.nn.Sequential(nft.kernel(BLOCK))
    state = (torch.cuda if device == "cuda" else torch).get_rng_state
    expected = with_gradients(unfused, *tensors)
    before = state()
    for call in (block(p=0), block(training=False), block(model.eval()[0])):
        with kernels_run(3):
            assert_near(with_gradients(call, *tensors), expected)
            assert_near(call(*tensors), expected[:2])
        assert torch.equal(state(), before)
    assert not torch.allclose(block(model[0], training=True)(*tensors)[1], expected[1])


def test_dropping_everything(device):
    tensors = inputs(device)
    y, total, grad_x, grad_bias, *_ = with_gradients(block(p=1), *tensors)
    assert torch.equal(total, tensors[2])
    assert_near(y, F.layer_norm(total, (20,), *tensors[3:]))
    assert not grad_x.any()
    assert not grad_bias.any()


@pytest.mark.quick
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(reentrant, device, kernels_run):
    def gradients(run):
        torch.manual_seed(3)
        tensors = list(map(leaf, inputs(device)))
        y, total = run(block(), *tensors)
        (y * total).sum().backward()
        return [tensor.grad for tensor in tensors]

    with kernels_run(3):
        actual = gradients(lambda *given: checkpoint(*given, use_reentrant=reentrant))
    assert_same(actual, gradients(lambda function, *given: function(*given)))


# ---- What is kept


def large_saved(function, *tensors):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        outputs = as_tuple(function(*tensors))
    return outputs, [t.data_ptr() for t in saved if t.numel() >= tensors[0].numel()]


def test_backward_keeps_one_large_tensor():
    x, bias, r, w, b = map(leaf, inputs())
    (_, total), saved = large_saved(block(), x, bias, r, w, b)
    assert saved == [total.data_ptr()]
    assert large_saved(nft.layer_norm, x, (20,), w, b)[1] == [x.data_ptr()]
    assert large_saved(nft.kernel("dropout()"), x)[1] == []


def test_the_graph_does_not_hold_what_it_did_not_keep():
    for p in (0.0, 0.5):
        x, *rest = (leaf(tensor) * 1 for tensor in inputs())
        y, total = block(p=p)(x, *rest)
        dropped = weakref.ref(x), weakref.ref(y)
        del x, y
        assert total.grad_fn
        assert [each() for each in dropped] == [None, None]


def test_unused_outputs_and_unwanted_gradients(kernels_run):
    tensors = inputs()
    for output, wanted in ((0, 2), (1, 1)):
        given = [leaf(t) if i == wanted else t for i, t in enumerate(tensors)]
        with kernels_run(2):
            actual = torch.autograd.grad(block(p=0)(*given)[output].square().sum(), given[wanted])
        assert_near(
            actual, torch.autograd.grad(unfused(*given)[output].square().sum(), given[wanted])
        )


def test_a_dropped_input_of_another_dtype(kernels_run):
    x, r = torch.randn(3, 20).bfloat16(), torch.randn(3, 20)
    kernel = nft.kernel("residual()")
    with kernels_run(2):
        actual = with_gradients(lambda x, r: kernel(x, residual=r), x, r)
    assert_same(actual, with_gradients(lambda x, r: (x + r).bfloat16(), x, r))


def test_equal_gradients_are_written_once(device, kernels_run):
    x, _, r, w, _ = inputs(device)
    kernel = nft.kernel('residual(), output "sum", rms_norm { eps = 1e-5 }')

    def loss(x, r, fused):
        y, total = (
            kernel(x, residual=r, gamma=w) if fused else (F.rms_norm(x + r, (20,), w, 1e-5), x + r)
        )
        return (y * total).sum()

    x, r = leaf(x), leaf(r)
    expected = torch.autograd.grad(loss(x, r, False), x)[0]
    with kernels_run(2):
        grad_x, grad_r = torch.autograd.grad(loss(x, r, True), (x, r))
    assert grad_x.data_ptr() == grad_r.data_ptr()
    assert_near(grad_x, expected)
    for count in (1, 2):
        loss(x, r, True).backward()
        assert x.grad.data_ptr() != r.grad.data_ptr()
        assert_near((x.grad, r.grad), (count * expected,) * 2)
    # More is added to one of the two, and then they are added to each other.
    inner, other = x * 1, r * 1
    found = torch.autograd.grad(inner.square().sum() + loss(inner, other, True), (x, r))
    assert_near(found, (expected + 2 * x.detach(), expected))
    assert_near(*(torch.autograd.grad(loss(x, x, fused), x) for fused in (True, False)))


def test_gradients_that_differ_are_not_shared():
    for spec, dtype in (("residual()", torch.bfloat16), ("dropout(), residual()", torch.float32)):
        x, r = leaf(torch.randn(3, 20), dtype), leaf(torch.randn(3, 20))
        y = nft.kernel(spec)(x, residual=r)
        grad_x, grad_r = torch.autograd.grad(y, (x, r), torch.ones_like(y))
        assert grad_x.data_ptr() != grad_r.data_ptr()
        assert_same(grad_r, torch.ones(3, 20))


def test_backward_twice_needs_the_graph_retained():
    tensors = list(map(leaf, inputs()))
    loss = sum(each.square().sum() for each in block()(*tensors))
    first = torch.autograd.grad(loss, tensors, retain_graph=True)
    assert_same(torch.autograd.grad(loss, tensors), first)
    with pytest.raises(RuntimeError, match="second time"):
        torch.autograd.grad(loss, tensors)


# ---- Further derivatives


def second_derivatives(function, tensors, dtype):
    torch.manual_seed(4)
    leaves = [leaf(tensor, dtype) for tensor in tensors]
    loss = sum(output.sin().sum() for output in as_tuple(function(*leaves)))
    first = torch.autograd.grad(loss, leaves, create_graph=True)
    return *first, *torch.autograd.grad(sum(grad.square().sum() for grad in first), leaves)


def test_double_backward_of_the_functions(device):
    x, _, _, w, b = inputs(device)
    for call in (
        lambda module: lambda x, w, b: module.layer_norm(x, (20,), w, b),
        lambda module: lambda x, w, b: module.rms_norm(x, (20,), w, 1e-5) + b,
        lambda module: lambda x, w, b: module.group_norm(x.mT.contiguous(), 4, w, b),
    ):
        assert_near(
            second_derivatives(call(nft), (x, w, b), torch.float32),
            second_derivatives(call(F), (x, w, b), torch.float64),
        )


@pytest.mark.parametrize(
    "spec",
    [
        BLOCK,
        'scale "bias", residual(), output "sum", layer_norm()',
        'bias(), silu(), residual(), output "sum", layer_norm()',
        'bias(), output "first", relu(), residual(), output "sum", layer_norm(), tanh()',
    ],
)
def test_double_backward_where_an_output_is_kept(spec, device):
    call, tensors = block(nft.kernel(spec)), inputs(device)
    assert_near(
        second_derivatives(call, tensors, torch.float32),
        second_derivatives(call, tensors, torch.float64),
    )


def test_gradcheck():
    call = block()

    def seeded(*tensors):
        torch.manual_seed(0)
        return call(*tensors)

    tensors = [leaf(tensor, torch.float64) for tensor in inputs(width=4)]
    assert torch.autograd.gradcheck(seeded, tensors, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(seeded, tensors, fast_mode=True)


def test_torch_func():
    x, *rest = inputs()
    transforms = [
        lambda f: torch.func.grad(lambda x: f(x).sin().sum()),
        lambda f: lambda x: torch.func.vmap(f)(torch.stack([x, -x])),
        lambda f: lambda x: torch.func.jvp(f, (x,), (x.cos(),)),
        torch.func.jacrev,
        torch.func.functionalize,
    ]
    pairs = [
        (lambda x: block(p=0)(x, *rest)[0], lambda x: unfused(x, *rest)[0]),
        (
            lambda x: nft.layer_norm(x, (20,), *rest[2:]),
            lambda x: F.layer_norm(x, (20,), *rest[2:]),
        ),
    ]
    for transform, (ours, theirs) in itertools.product(transforms, pairs):
        assert_near(transform(ours)(x), transform(theirs)(x))


def test_forward_mode_and_batched_gradients(falls_back):
    x, _, _, w, b = inputs()

    def derivatives(module):
        with forward_ad.dual_level():
            y = module.layer_norm(forward_ad.make_dual(x, x.cos()), (20,), w, b)
            tangent = forward_ad.unpack_dual(y).tangent
        given = list(map(leaf, (x, w, b)))
        y, grads = module.layer_norm(given[0], (20,), *given[1:]), torch.stack([x.cos(), x.sin()])
        return tangent, *torch.autograd.grad(y, given, grads, is_grads_batched=True)

    with falls_back(2):
        assert_near(derivatives(nft), derivatives(F))


@pytest.mark.parametrize("watched", ["forward", "backward"])
def test_a_checkpoint_may_have_a_mode_around_one_direction(watched):
    x, w = leaf(torch.randn(2, 4, 20)), leaf(torch.randn(20))

    def within(direction):
        return FlopCounterMode(display=False) if direction == watched else contextlib.nullcontext()

    with within("forward"):
        y = checkpoint(lambda x: nft.layer_norm(x, (20,), w).sin(), x, use_reentrant=False)
    with within("backward"):
        found = torch.autograd.grad(y.sum(), (x, w))
    assert_near(found, torch.autograd.grad(F.layer_norm(x, (20,), w).sin().sum(), (x, w)))


@pytest.mark.filterwarnings("error:Dynamo does not know")
def test_compiled_autograd_runs_an_eager_call():
    x = leaf(torch.randn(8, 20))
    loss = nft.layer_norm(x, (20,)).sin().sum()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        loss.backward()
    assert_near([x.grad], torch.autograd.grad(F.layer_norm(x, (20,)).sin().sum(), x))
