"""The functions against PyTorch's, on the inputs of its own operator database."""

import functools
import inspect
import math
import statistics

import pytest
import torch
import torch.nn.functional as F

import normforge.torch as nft
from comparing import FULL, assert_near, with_gradients

DTYPES = [torch.float32, torch.bfloat16, torch.float16] if FULL else [torch.float32]


def samples_of(name, device, dtype):
    from torch.testing._internal.common_methods_invocations import op_db

    names = (name, f"nn.functional.{name}")
    infos = [i for i in op_db if i.name in names and i.variant_test_name != "without_cudnn"]
    makers = [info.reference_inputs if FULL else info.sample_inputs for info in infos]
    return [sample for make in makers for sample in make(device, dtype)]


def check_sample(name, sample, kernels_run):
    given = dict(zip(("size", "weight", "bias"), sample.args, strict=False)) | sample.kwargs
    size = given.pop("size")
    names = [each for each in ("weight", "bias") if given.get(each) is not None]
    tensors = [sample.input, *(given.pop(each) for each in names)]
    if name == "rms_norm" and given.get("eps") is None:
        given["eps"] = 2.0**-23  # the default in float64 is another

    def call(module):
        function = getattr(module, name)
        return lambda x, *rest: function(x, size, **given | dict(zip(names, rest, strict=True)))

    with kernels_run(2):
        ours = with_gradients(call(nft), *tensors)
    with kernels_run(1):
        assert torch.equal(call(nft)(*tensors).nan_to_num(), ours[0].nan_to_num())
    assert [each.dtype for each in ours] == [tensor.dtype for tensor in tensors[:1] + tensors]
    if sample.input.numel():
        theirs = with_gradients(call(F), *tensors, dtype=torch.float64)
        assert_near(ours, theirs, floor=1.0)
    else:
        assert ours[0].shape == sample.input.shape
        assert not any(grad.any() for grad in ours[1:])


def variety(name, sample):
    """What sets a sample apart, short of the widths, each of which costs two compiles."""
    x, rest = sample.input, [*sample.args[1:], *sample.kwargs.values()]
    return (
        sum(isinstance(each, torch.Tensor) for each in rest),
        x.numel() == 0,
        any(isinstance(each, float) and each < 0 for each in rest),
        name != "group_norm" and len(sample.args[0]) > 1,
    )


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", ["layer_norm", "rms_norm", "group_norm"])
def test_samples(name, dtype, device, kernels_run):
    samples = samples_of(name, device, dtype)
    if not FULL:
        samples = list({variety(name, sample): sample for sample in samples}.values())
    assert len(samples) >= 4
    for sample in samples:
        check_sample(name, sample, kernels_run)


def at_commonest_width(samples, width_of):
    """Each other width would cost its own compiles."""
    width = statistics.mode(map(width_of, samples))
    return [sample for sample in samples if FULL or width_of(sample) == width]


def check_running_sample(name, sample, kernels_run):
    given = inspect.signature(getattr(F, name)).bind(sample.input, *sample.args, **sample.kwargs)
    given = dict(given.arguments)
    names = [each for each in ("input", "weight", "bias") if given.get(each) is not None]
    tensors = [given.pop(each) for each in names]

    def run(module, dtype):
        states = {n: t.to(dtype, copy=True) for n, t in given.items() if torch.is_tensor(t)}

        def call(*leaves):
            return getattr(module, name)(**given | states | dict(zip(names, leaves, strict=True)))

        return *with_gradients(call, *tensors, dtype=dtype), *states.values()

    try:
        theirs = run(F, torch.float64)
    except ValueError:
        with pytest.raises(ValueError, match=r"must|Expected more than 1"):
            run(nft, sample.input.dtype)
        return
    with kernels_run(2 if sample.input.ndim > 1 else 0):
        ours = run(nft, sample.input.dtype)
    assert_near(ours, theirs, floor=1.0)
    assert ours[0].stride() == theirs[0].stride() or not sample.input.numel()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", ["batch_norm", "instance_norm"])
def test_samples_with_running_statistics(name, dtype, device, kernels_run):
    samples = at_commonest_width(samples_of(name, device, dtype), lambda s: s.input.shape[1:2])
    assert len(samples) >= 3
    for sample in samples:
        check_running_sample(name, sample, kernels_run)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_samples_of_softmax(name, dtype, device, kernels_run, falls_back):
    samples = samples_of(name, device, dtype)
    samples = at_commonest_width(samples, lambda s: (s.input.shape or (1,))[s.args[0]])
    assert len(samples) >= 6
    for sample in samples:
        x, (dim,), asked = sample.input, sample.args, sample.kwargs.get("dtype")
        call = functools.partial(getattr(nft, name), dim=dim, **sample.kwargs)
        with falls_back() if asked is torch.float64 else kernels_run(2):
            ours = with_gradients(call, x)
        theirs = with_gradients(
            functools.partial(getattr(F, name), dim=dim), x, dtype=torch.float64
        )
        assert ours[0].dtype == (asked or dtype)
        assert ours[0].is_contiguous()
        assert_near(ours, theirs, dtype, floor=0.1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_default_eps_of_rms_norm(dtype, device, kernels_run):
    x = torch.full((2, 24), math.sqrt(2.0**-21), dtype=dtype, device=device)
    with kernels_run(1):
        y = nft.rms_norm(x, (24,))
    assert_near(y, F.rms_norm(x.cpu(), (24,)) if dtype != torch.float32 else x / x * 0.8**0.5)


def test_result_has_the_inputs_dtype(device, kernels_run):
    x, w = torch.randn(3, 24, device=device).bfloat16(), torch.randn(24, device=device)
    with kernels_run(2):
        ours = with_gradients(lambda x, w: nft.rms_norm(x, (24,), w, 1e-6), x, w)
    assert [each.dtype for each in ours] == [torch.bfloat16, torch.bfloat16, torch.float32]
    assert_near(
        ours, with_gradients(lambda x, w: F.rms_norm(x, (24,), w, 1e-6), x, w, dtype=torch.float64)
    )


@pytest.mark.parametrize("size", [[24], torch.Size([24]), (24,)], ids=repr)
@pytest.mark.parametrize("eps", [1, 0.5, torch.tensor(0.25)], ids=repr)
def test_spellings_of_arguments(size, eps, kernels_run):
    x, w, b = torch.randn(3, 24), torch.randn(24), torch.randn(24)
    with kernels_run(1):
        y = nft.layer_norm(input=x, normalized_shape=size, weight=w, bias=b, eps=eps)
    assert_near(y, F.layer_norm(x, (24,), w, b, float(eps)))
