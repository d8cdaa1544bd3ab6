"""Whole models through the backend, against eager PyTorch.

NORMFORGE_TEST_FULL=1 takes every architecture in both dtypes, and a pretrained language model.
"""

import copy
from collections import defaultdict

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

from architectures import ARCHITECTURES, build, main_output
from comparing import FULL
from compiling import assert_as_accurate, compiled, counting, strides_of

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
QUICK = [("qwen3", "bf16"), ("resnet", "f32")]
ALL = [(name, dtype) for name in ARCHITECTURES for dtype in DTYPES]


def shuffled(tensor):
    values = tensor.flatten()[torch.randperm(tensor.numel())]
    return torch.empty_like(tensor).copy_(values.view(tensor.shape))


def batches_of(inputs, dtype):
    """In bf16 a few elements round to the other side of a ReLU or a maximum, and each moves the
    gradients a long way. It takes several batches for two runs to have about as many of those.
    """
    count = 8 if dtype is torch.bfloat16 else 1
    return [{key: shuffled(x) for key, x in inputs.items()} for _ in range(count)]


def train_and_infer(model, call, batches):
    """By name, the outputs and buffers, and the gradients of all the batches."""
    source, gradients = torch.Generator().manual_seed(1), defaultdict(list)
    for inputs in batches:
        y = main_output(call(**inputs))
        y.backward(torch.randn(y.shape, generator=source).bfloat16().to(y.dtype))
        for name, parameter in model.named_parameters():
            if parameter.grad is not None:
                gradients[name].append(parameter.grad)
        model.zero_grad()
    with torch.no_grad():
        model.eval()
        values = {"training": y, "inference": main_output(call(**batches[0]))}
    return values | dict(model.named_buffers()), {k: torch.stack(g) for k, g in gradients.items()}


def graphs_of(model, batches, backend):
    """The results, and how many graphs Dynamo made for them."""
    torch.compiler.reset()
    counter = CompileCounterWithBackend(backend)
    results = train_and_infer(model, torch.compile(model, backend=counter), batches)
    return results, counter.frame_count


@pytest.mark.parametrize(("name", "dtype"), ALL if FULL else QUICK)
def test_an_architecture_agrees_with_eager(name, dtype):
    dtype = DTYPES[dtype]
    model, inputs = build(name, dtype)
    batches = batches_of(inputs, dtype)
    eager, wide = copy.deepcopy(model), torch.nn.Module.to(copy.deepcopy(model), torch.float64)
    widened = [
        {k: x.double() if x.is_floating_point() else x for k, x in b.items()} for b in batches
    ]
    exact_values, exact_gradients = train_and_infer(wide, wide, widened)
    eager_values, eager_gradients = train_and_infer(eager, eager, batches)
    with counting() as counts:
        (values, gradients), graphs = graphs_of(model, batches, "normforge")

    assert counts["launches"] >= 2 * (2 * len(batches) + 1)  # two regions, in every pass
    assert counts["fallbacks"] == 0
    assert graphs == 2 or graphs == graphs_of(build(name, dtype)[0], batches, "eager")[1]
    for key, theirs in eager_values.items():
        assert_as_accurate(values[key], theirs, exact_values[key], key, dtype)
        assert strides_of(values[key]) == strides_of(theirs), key
    # Some gradients are nothing but rounding, as is that of a bias before a norm.
    typical = torch.stack([g.square().mean().sqrt() for g in exact_gradients.values()]).median()
    for key in gradients.keys() - eager_gradients.keys():  # torch.compile's, for an unused output
        assert not gradients[key].any(), key
    for key, theirs in eager_gradients.items():
        scale = typical.item() * theirs.numel() ** 0.5
        assert_as_accurate(gradients[key], theirs, exact_gradients[key], key, dtype, scale)


# ---- A pretrained model

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = """A kernel that reads its input once is quicker than three that each read it again, because
the processor spends most of its time waiting for memory. Rivers carry sand to the sea, where the
tide sorts it by weight and leaves the finest grains furthest out. To bake bread, mix flour with
water and salt, wait until the dough has doubled, and then put it into a very hot oven."""


@pytest.fixture
def smol():
    import transformers

    if not FULL:
        pytest.skip("set NORMFORGE_TEST_FULL=1 for a pretrained model")
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
        return model, transformers.AutoTokenizer.from_pretrained(SMOL)
    except OSError as error:
        pytest.skip(f"{SMOL} cannot be had from the Hugging Face hub: {error}")


def test_smollm2_generates_eagers_greedy_tokens(smol, kernels_run):
    model, tokenizer = smol
    chat = [{"role": "user", "content": "Why is the sky blue?"}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    options = {"do_sample": False, "min_new_tokens": 40, "max_new_tokens": 40}
    wanted = model.generate(**prompt, **options)
    model.forward = compiled(model.forward)
    with kernels_run():
        found = model.generate(**prompt, **options)
    print(tokenizer.decode(found[0]))
    assert found.tolist() == wanted.tolist()


def test_smollm2_follows_eagers_loss_curve(smol, kernels_run):
    """At ten times this rate training is chaotic, and even two ways to run eager soon part."""
    model, tokenizer = smol
    batches = tokenizer(TEXT, return_tensors="pt").input_ids[0].unfold(0, 8, 1)[:50, None]

    def curve(model, call):
        optimizer, losses = torch.optim.SGD(model.train().parameters(), lr=1e-4), []
        for batch in batches:
            loss = call(input_ids=batch, labels=batch, use_cache=False).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        return torch.tensor(losses)

    with torch.no_grad():
        untrained = torch.tensor([model(input_ids=b, labels=b).loss for b in batches[-5:]])
    wanted = curve(eager := copy.deepcopy(model), eager)
    with kernels_run():
        found = curve(model, compiled(model))
    print(f"{wanted=}\n{untrained=}\nlargest difference {(found - wanted).abs().max():.1e}")
    assert len(found) == 50
    assert (wanted[-5:] - untrained).abs().mean() > 0.1  # so that the gradients matter
    torch.testing.assert_close(found, wanted, rtol=1e-3, atol=0)
