"""Every row of the translator's table against PyTorch, many to a kernel."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode

import normforge.torch as nft
from compiling import assert_as_accurate
from normforge.torch._translate.region import translations
from normforge.torch._translate.table import ROWS
from normforge.torch._translate.tape import Tape

SHAPE = (4, 16, 16)
KINKS = [0.0, 1.0, -1.0, 0.5, 2.0, 3.0, -3.0, 6.0, 21.0, -21.0]


def split(text):
    return [case.strip() for line in text.strip().splitlines() for case in line.split(";")]


# Each group is one kernel. x and y have kinks and ties, p is positive, and w has the channels.
POINTWISE = {
    "arithmetic": """
        x + y; x + 0.1; torch.add(x, y, alpha=0.3); x - y; torch.sub(x, 0.1, alpha=2); 0.1 - x
        x * y; x * 0.1; x / p; x / 0.3; -x; p.reciprocal(); x % p; x % -0.7; x * x + y
        torch.div(x, p, rounding_mode="floor"); torch.addcmul(x, y, p, value=0.5)
        torch.addcdiv(x, y, p, value=0.5); x.lerp(y, 0.25); x.lerp(y, p)
    """,
    "maths": """
        p.sqrt(); p.rsqrt(); x.exp(); x.exp2(); x.expm1(); p.log(); p.log1p(); p.log2(); p.log10()
        x.tanh(); x.sigmoid(); x.erf(); x.sin(); x.cos(); x.atan(); x ** 2; p ** 1.7; p ** x
        1.5 ** x
    """,
    "activations": """
        x.relu(); F.relu6(x); F.hardtanh(x); F.threshold(x, 0.5, -2.0); F.leaky_relu(x, 0.1)
        F.prelu(x, w); F.gelu(x); F.gelu(x, approximate="tanh"); F.silu(x); F.mish(x)
        F.hardsigmoid(x); F.hardswish(x); F.elu(x, 0.7); F.selu(x); F.celu(x, 0.5); F.softplus(x)
        F.softplus(x, 2, 4); F.logsigmoid(x)
    """,
    "choices": """
        x.abs(); x.floor(); x.ceil(); x.sign(); x.sgn(); x.copysign(y); x.maximum(y); x.minimum(y)
        x.clamp(-1, 2); x.clamp(max=0.5); x.clamp_min(0); x.clamp_max(1); x.clamp(1, -1)
        x.masked_fill(y > 0, -3); torch.where(x < y, x, 0.1)
    """,
    "conditions": """
        x * (x < y); x * (x <= 0.1); x * (x > y); x * (x >= y); x * (x == y); x * (x != 0)
        x * ((x > 0) & ~(y > 0) | (p > 1)); x * (x > 0).logical_and(y > 0).logical_not()
        x * (x > 0).logical_or(y > 0); x * (x / y).isnan(); x * (x / y).isinf(); (x > y).to(x.dtype)
        x.clone(); x.half(); y + torch.zeros_like(x); y + torch.ones_like(x)
        y * torch.full_like(x, 0.3); y + (x > 0).to(y.dtype).zero_()
        torch.zeros_like(y).copy_(x.detach())
    """,
}
OTHERS = {
    "reductions": """
        x.sum(-1); x.mean(-1, keepdim=True); x.amax(-1); x.amin(-1); x.logsumexp(-1); x.var(-1)
        x.std(-1, correction=0); torch.var_mean(x, -1)[1]; torch.std_mean(x, -1)[0]; x.norm(dim=-1)
        x.norm(1, dim=-1); x.softmax(-1); x.log_softmax(-1); x.sum(-1, dtype=torch.float32)
    """,
    "across rows": """
        x.max(); x.min(); x.sum(); x.mean((0, 1)); x - x.amax(1, keepdim=True)
    """,
    "pools": """
        F.adaptive_avg_pool2d(x.unflatten(2, (4, 4)), 1); F.adaptive_avg_pool1d(x, 1)
        F.adaptive_avg_pool3d(x.unflatten(2, (4, 2, 2)), 1)
    """,
    "norms of rows": """
        F.layer_norm(x, (16,), w, w, 1e-3); F.rms_norm(x, (16,), w); F.rms_norm(x, (16,), eps=0.1)
    """,
    "norms of channels": """
        F.group_norm(x, 4, w, w); F.instance_norm(x, weight=w)
        F.batch_norm(x, None, None, w, w, True); F.batch_norm(x, w.detach(), w.detach().abs(), w)
    """,
    "views": """
        (x * y).view(8, 8, 16).unsqueeze(0).squeeze(0)[...] + 1; (x * y).permute(1, 0, 2) + 1
        (x * y).flatten(0, 1).t() + 1; (x * y).transpose(0, 1).reshape(64, 16).detach() + 1
        w.expand(4, 16, 16) * x; torch.ops.aten._reshape_alias(x * y, (64, 16), (16, 1)) + 1
    """,
    "halves": """
        torch.cat([-x[..., 8:], x[..., :8]], -1); torch.cat(x.split(8, -1)[::-1], -1) * y
        torch.cat(x.split([8, 8], -1)[::-1], -1)
        torch.stack(x.view(4, 16, 2, 8).unbind(2)[::-1], 2)
    """,
    "pairs": """
        torch.stack([-x[..., 1::2], x[..., ::2]], -1)
        torch.stack([x.view(4, 16, 8, 2)[..., 1] * y[..., ::2], x.view(4, 16, 8, 2)[..., 0]], -1)
    """,
}
GROUPS = {name: split(text) for name, text in (POINTWISE | OTHERS).items()}
# PyTorch's own kernels for these round on the way, and ours only at the end.
ROUNDS_WITHIN = ("x.logsumexp(-1)", "x.log_softmax(-1)")


def tensors_of(dtype):
    source = torch.Generator().manual_seed(0)
    x, y, p = (torch.randn(SHAPE, generator=source) * 2 for _ in range(3))
    x[0, :10, :10] = torch.tensor(KINKS)
    y[0, :10, :10] = torch.tensor(KINKS)[:, None]
    made = {"x": x, "y": y, "p": p.abs() + 0.25, "w": torch.randn(16, generator=source)}
    return {name: tensor.bfloat16().to(dtype).requires_grad_() for name, tensor in made.items()}


def evaluate(cases, tensors):
    return [eval(case, {"torch": torch, "F": F}, tensors) for case in cases]


def record(cases, tensors):
    """The tape, the values of the cases, and the tensor of each input's value."""
    tape = Tape()
    with FakeTensorMode() as mode:
        fakes = {name: mode.from_tensor(tensor) for name, tensor in tensors.items()}
        inputs = {tape.value_of(fakes[name]): tensor for name, tensor in tensors.items()}
        with tape.recording():
            outputs = [tape.value_of(result) for result in evaluate(cases, fakes)]
    return tape, outputs, inputs


def by_one_kernel(cases, tensors):
    tape, outputs, inputs = record(cases, tensors)
    assert [each.refusal for each in tape.operations if not each.row] == []
    translation = next(translations(set(tape.operations), outputs, lambda _: True))
    region, given = translation.region(), [inputs[value] for value in translation.inputs]
    arguments = {slot.name: None for slot in region.definition.inputs} | region.arguments(given)
    made = nft.kernel(region.text)(arguments.pop("x"), **arguments, channel_dim=region.channel_dim)
    names = [slot.name for slot in region.definition.outputs]
    return region.results(given, dict(zip(names, made, strict=True)))


def gradients_of(results, chosen, tensors):
    """Every result gets a gradient, so that one backward kernel serves all the cases."""
    grad = torch.randn(math.prod(SHAPE), generator=torch.Generator().manual_seed(1)).bfloat16()
    tracked = [(index, y) for index, y in enumerate(results) if y.requires_grad]
    grads = [(grad[: y.numel()] * (i == chosen)).view(y.shape).to(y.dtype) for i, y in tracked]
    outputs, inputs = [y for _, y in tracked], list(tensors.values())
    return torch.autograd.grad(outputs, inputs, grads, retain_graph=True, materialize_grads=True)


def test_the_cases_cover_every_row():
    tensors, cases = tensors_of(torch.float32), [case for each in GROUPS.values() for case in each]
    seen = set()
    for each in record([*cases, "F.dropout(x)"], tensors)[0].operations:
        name = each.name.removesuffix("_")
        seen |= {name, f"{name}.{each.target._overloadname}"} if each.row else set()
    assert ROWS.keys() - seen == set()


@pytest.mark.parametrize("group", GROUPS)
def test_values_and_gradients(group, kernels_run):
    cases, narrow, wide = GROUPS[group], tensors_of(torch.float32), tensors_of(torch.float64)
    with kernels_run(1):
        found = by_one_kernel(cases, narrow)
    eager, exact = evaluate(cases, narrow), evaluate(cases, wide)
    for index, case in enumerate(cases):
        assert_as_accurate(found[index], eager[index], exact[index], case)
        assert torch.allclose(found[index], eager[index], rtol=1e-5, atol=1e-5), case
        assert found[index].requires_grad == eager[index].requires_grad, case
        ours = gradients_of(found, index, narrow)
        theirs, true = (
            gradients_of([results[index]], 0, tensors) if eager[index].requires_grad else ()
            for results, tensors in ((eager, narrow), (exact, wide))
        )
        for name, *three in zip(narrow, ours, theirs, true, strict=False):
            assert_as_accurate(*three, f"the gradient of {name} in {case}")


@pytest.mark.parametrize("group", [*POINTWISE, "reductions", "norms of rows"])
def test_bfloat16_rounds_where_eager_does(group):
    cases, tensors = GROUPS[group], tensors_of(torch.bfloat16)
    with torch.no_grad():
        found, eager = by_one_kernel(cases, tensors), evaluate(cases, tensors)
        exact = evaluate(cases, tensors_of(torch.float64))
    for case, ours, theirs, true in zip(cases, found, eager, exact, strict=True):
        assert_as_accurate(ours, theirs, true, case)
        if case not in ROUNDS_WITHIN:
            assert ours.isclose(theirs, 1e-6, 1e-6).float().mean() > 0.99, case
