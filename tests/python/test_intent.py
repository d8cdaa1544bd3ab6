"""What a user states reaches the kernel, and what is unclear is an error."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import normforge
import normforge.torch as nft
from normforge import _core, _definition

SPECS = Path(__file__).parents[2] / "specs"


# ---- Layouts and shapes


@pytest.mark.parametrize("package", [nft, normforge])
def test_a_stated_layout_sets_the_default_channel_dim(package):
    x = torch.randn(2, 8, 8, 8)
    first = package.load(SPECS / "convnext.lua")["convnext_norm"]
    assert_close(first(x), F.layer_norm(x.movedim(1, -1), (8,), eps=1e-6).movedim(-1, 1))
    assert_close(first(x, channel_dim=-1), F.layer_norm(x, (8,), eps=1e-6))
    last = package.kernel('layout = "NHWC", group_norm(2)')
    assert_close(last(x), F.group_norm(x.movedim(-1, 1), 2).movedim(1, -1))
    assert_close(package.kernel("group_norm(2)")(x), F.group_norm(x, 2))


def test_a_stated_layout_keeps_samples_apart():
    x = torch.randn(3, 4, 5, 8).transpose(1, 2)
    y = nft.kernel('layout = "NHWC", group_norm(2)')(x)
    assert_close(y, F.group_norm(x.movedim(-1, 1), 2).movedim(1, -1))


def test_each_spec_suits_its_own_shapes_by_default():
    for name in ("unet_time_block", "vae_block"):
        key = nft.load(SPECS / "stable_diffusion.lua")[name]._key
        assert _definition.definition_of(key).channel_dim == -1


SAMPLE_AND_CHANNEL = 'bias { axes = { "sample", "channel" } }'


@pytest.mark.parametrize(
    ("steps", "x", "dim", "shape"),
    [
        (SAMPLE_AND_CHANNEL, (4, 4, 8), -1, (1, 4, 8)),
        (SAMPLE_AND_CHANNEL, (4, 4, 4, 8), -1, (4, 1, 8)),
        ("bias()", (2, 8, 8, 8), -1, (8, 1, 1)),
        ("bias()", (2, 8, 8, 8), 1, (1, 8)),
        ("bias()", (8, 8), -1, (8, 1)),
        ('bias { axes = "sample" }', (4, 4), -1, (1, 4)),
        ('bias { axes = "position" }', (4, 4, 4), -1, (1, 4)),
    ],
)
def test_ones_that_broadcast_elsewhere_are_refused(steps, x, dim, shape):
    for package in (nft, normforge):
        with pytest.raises(ValueError, match="'bias' must have shape"):
            package.kernel(steps)(torch.ones(x), bias=torch.ones(shape), channel_dim=dim)


@pytest.mark.parametrize(
    ("steps", "x", "dim", "shape"),
    [
        (SAMPLE_AND_CHANNEL, (4, 4, 8), -1, (4, 1, 8)),
        (SAMPLE_AND_CHANNEL, (1, 4, 8), -1, (8,)),
        ("bias()", (2, 8, 8, 8), 1, (8, 1, 1)),
        ("bias()", (2, 8, 8, 8), 1, (1, 8, 1, 1)),
        ("bias()", (8, 8), -1, (1, 1, 8)),
        ('bias { axes = "position" }', (4, 4, 4), -1, (4, 1)),
        ("bias { axes = {} }", (4, 4), -1, (1, 1)),
    ],
)
def test_ones_that_broadcast_to_the_axes_agree_with_pytorch(steps, x, dim, shape):
    x, bias = torch.randn(x), torch.randn(shape)
    assert_close(nft.kernel(steps)(x, bias=bias, channel_dim=dim), (x + bias).view(x.shape))


# ---- Forgotten tensors


@pytest.mark.parametrize(
    ("step", "names"),
    [
        ("residual()", ["residual"]),
        ("bias()", ["bias"]),
        ('scale "layer_scale"', ["layer_scale"]),
        ("modulate()", ["mod_scale", "mod_shift"]),
        ('clamp { axes = "channel" }', ["low", "high"]),
    ],
)
def test_only_a_norms_own_parameters_may_be_left_out(step, names):
    x, steps = torch.randn(2, 8), f"{step}, rms_norm()"
    compiled = torch.compile(nft.kernel(steps), backend="eager")
    for kernel, given in (
        (nft.kernel(steps), x),
        (compiled, x),
        (normforge.kernel(steps), x.numpy()),
    ):
        for _ in range(2):  # the second time, a plan for the call without it is at hand
            for name in names:
                with pytest.raises(TypeError, match=f"to do without, pass {name}=None"):
                    kernel(given, **dict.fromkeys(set(names) - {name}))
            y = kernel(given, **dict.fromkeys(names))
            assert_close(torch.as_tensor(y), F.rms_norm(x, (8,), eps=1e-5))


# ---- Saved tensors


def through_hooks(pack):
    x, residual = (torch.randn(64, 32, requires_grad=True) for _ in range(2))
    kernel = nft.kernel('dropout(0.5), residual(), output "sum", layer_norm()')
    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        y, _ = kernel(x, residual=residual)
    return torch.autograd.grad(y, x, torch.randn_like(y))[0]


@pytest.mark.parametrize(
    ("rank", "change", "name"),
    [
        (1, torch.Tensor.bfloat16, "mean"),
        (1, lambda tensor: tensor[:4].clone(), "mean"),
        (2, torch.Tensor.bfloat16, "sum"),
        (2, lambda tensor: tensor[:4].clone(), "sum"),
        (0, torch.Tensor.char, "seed"),
        (0, lambda tensor: tensor.new_empty(0), "seed"),
    ],
)
def test_a_saved_tensor_that_a_hook_has_changed_is_refused(rank, change, name):
    through_hooks(torch.Tensor.detach)
    with pytest.raises((TypeError, ValueError), match=f"'{name}' must be"):
        through_hooks(lambda tensor: (change if tensor.ndim == rank else torch.detach)(tensor))


def test_a_hook_may_change_strides():
    torch.manual_seed(0)
    wanted = through_hooks(torch.Tensor.detach)
    torch.manual_seed(0)
    assert through_hooks(lambda t: torch.stack([t, t], -1).detach()[..., 0]).equal(wanted)


# ---- Values at the edges


@pytest.mark.parametrize("p", [0.999, 0.9999, 0.99999, 0.999995, 1 - 2**-24])
def test_dropout_keeps_the_mean_near_one(p):
    y = normforge.kernel("dropout()")(np.ones((4096, 4096), np.float32), p=p, seed=1)
    assert abs(y.mean(dtype=np.float64) - 1) < 4 / max(np.count_nonzero(y), 1) ** 0.5 < 0.3


@pytest.mark.parametrize(
    ("operator", "function"), [("%", torch.remainder), ("//", torch.floor_divide)]
)
def test_division_with_a_rest(operator, function):
    kernel = nft.kernel(f'function(x) return x {operator} input("b", "channel") end')
    x = torch.tensor([1e9, 1, 1, -1, 7, -7, 7, 6])
    b = torch.tensor([3, 0.1, torch.inf, torch.inf, 2, 2, -2, 3])
    assert kernel(x, b=b).equal(function(x.double(), b.double()).float())


# ---- What a spec is


def test_a_kernels_meaning_is_fixed_when_it_is_read(tmp_path, python):
    def write(factor):
        (tmp_path / "factor.h").write_text(f"#define FACTOR {factor}\n")
        (tmp_path / "f.c").write_text(
            '#include "factor.h"\nfloat f(float x) { return FACTOR * x; }'
        )
        (tmp_path / "s.lua").write_text('kernel "k" { c_function("f.c", "f") }')
        return nft.load(tmp_path / "s.lua")["k"], nft.kernel(f'c_function("{tmp_path}/f.c", "f")')

    def factors(kernel):
        x = torch.ones(2, 4, 2, requires_grad=True)
        found = [kernel(x), kernel(x.bfloat16()), kernel(x.double()), kernel(x, channel_dim=1)]
        found += [*torch.autograd.grad(kernel(x).sum(), x), copy.deepcopy(kernel)(x.half())]
        return {value for tensor in found for value in tensor.flatten().tolist()}

    old = write(2)
    assert [kernel(torch.ones(1)).item() for kernel in old] == [2, 2]
    new = write(5)
    for name in ("f.c", "factor.h", "s.lua"):
        (tmp_path / name).unlink()
    assert [factors(kernel) for kernel in (*old, *new)] == [{2}, {2}, {5}, {5}]
    (tmp_path / "kernels").write_bytes(pickle.dumps(old + new))
    assert "[2.0, 2.0, 5.0, 5.0]" in python(f"""
        import pathlib, pickle, torch
        kernels = pickle.loads(pathlib.Path("{tmp_path}/kernels").read_bytes())
        print([kernel(torch.ones(1).half()).item() for kernel in kernels])
    """)


@pytest.mark.parametrize("room", [100, 500])
def test_a_file_is_read_once_however_many_kernels_it_has(tmp_path, monkeypatch, room):
    spec = tmp_path / "many.lua"
    spec.write_text("".join(f'kernel "k{i}" {{ leaky_relu({i}) }}\n' for i in range(400)))
    monkeypatch.setattr(_definition, "_MAX_DEFINITIONS", len(_definition._definitions) + room)
    reads, read = [], _core.read_spec
    monkeypatch.setattr(_core, "read_spec", lambda *given: reads.append(1) or read(*given))
    kernels = normforge.load(spec)
    assert kernels["k399"](np.float16([-1])) == -399
    assert len(reads) == 1
    assert all(_definition.source_of(kernel._key) for kernel in kernels.values())  # for record()
    assert len(pickle.dumps(kernels["k399"])) < spec.stat().st_size / 10


TWICE = "local function twice(x) return 2 * x end"


@pytest.mark.parametrize(
    "text",
    [
        f"{TWICE} twice, abs",
        f"{TWICE}\n\nbackward = true, twice, abs() -- kernel 'no'",
        f'{TWICE} kernel "k" {{ twice, abs }}',
        f'#!/usr/bin/env normforge\n{TWICE}\nkernel "k" {{ twice, abs }}',
        "local a, b = 1, 1; function f(x) return (a + b) * x end f, abs",
        "function(x) local kernel = 2 return kernel * x end, abs",
    ],
)
def test_steps_may_follow_declarations(text):
    assert nft.kernel(text)(torch.tensor([-3.0])).item() == 6


@pytest.mark.parametrize(
    ("text", "line"),
    [("rms_norm(", 1), (f"{TWICE}\ntwice, rleu", 2), ("local function f(x)\nreturn x", 2)],
)
def test_an_error_quotes_only_what_was_written(text, line):
    with pytest.raises(normforge.SpecError) as raised:
        nft.kernel(text)
    assert raised.value.line == line
    assert text.splitlines()[line - 1] in str(raised.value)
    assert not {"{", "}", '"'} & set(str(raised.value))
