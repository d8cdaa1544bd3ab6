"""Times whole models on the CPU, as they come and after `patch`.

Both versions share their parameters and take turns, so that drift in the machine reaches both.
Weights are random, which changes no time. Usage: python bench/models.py [SECONDS PER ROW]
"""

import copy
import functools
import statistics
import sys
import time
import timeit

import diffusers
import torch
import transformers
from transformers.models.llama.modeling_llama import LlamaRMSNorm

import normforge
import normforge.torch as nft


def tokens(count):
    return {"input_ids": torch.randint(1000, (1, count))}


def models():
    """A name, a model and its inputs, one at a time."""
    yield (
        "distilgpt2, 1 token",
        transformers.GPT2Model(transformers.GPT2Config(n_layer=6)),
        tokens(1),
    )
    yield "BERT base, 32 tokens", transformers.BertModel(transformers.BertConfig()), tokens(32)
    llama = transformers.LlamaConfig(
        vocab_size=1000,
        hidden_size=256,
        intermediate_size=688,
        num_hidden_layers=4,
        num_attention_heads=4,
    )
    for count in (1, 256):
        yield f"Llama 4 x 256, length {count}", transformers.LlamaModel(llama), tokens(count)
    convnext = transformers.ConvNextConfig(hidden_sizes=[40, 80, 160, 320], depths=[2, 2, 6, 2])
    image = {"pixel_values": torch.randn(1, 3, 224, 224)}
    yield "ConvNeXt atto, 224 x 224", transformers.ConvNextModel(convnext), image
    unet = diffusers.UNet2DModel(block_out_channels=(32, 64, 64, 64), layers_per_block=1)
    yield "UNet 32-64, 64 x 64", unet, {"sample": torch.randn(1, 3, 64, 64), "timestep": 10}


@torch.no_grad()
def infer(model, inputs):
    model(**inputs)


def train(model, inputs):
    """Forward with dropout, backward, and a step of SGD that leaves the weights as they are."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    model(**inputs)[0].square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()


def interleave(calls, seconds):
    """Each call's times, after one that compiles."""
    for call in calls:
        call()
    times, end = ([], []), time.perf_counter() + seconds
    while len(times[0]) < 6 or time.perf_counter() < end:
        for index in (0, 1) if len(times[0]) % 2 else (1, 0):
            start = time.perf_counter()
            calls[index]()
            times[index].append(time.perf_counter() - start)
    return times


@torch.no_grad()
def time_modules(seconds):
    """One norm on one row, where the call is most of the cost."""
    x = torch.randn(1, 768)
    print("\n| Module, on 1 x 768 | Original, µs | Patched, µs |\n|---|--:|--:|")
    for norm in (torch.nn.LayerNorm(768), LlamaRMSNorm(768)):
        patched = copy.deepcopy(norm)
        nft.patch(patched)
        timers = [timeit.Timer(functools.partial(each, x)) for each in (norm, patched)]
        times = interleave([functools.partial(timer.timeit, 1000) for timer in timers], seconds)
        before, after = (statistics.median(each) * 1e3 for each in times)
        print(f"| {type(norm).__name__} | {before:.1f} | {after:.1f} |")


def main(seconds):
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads, float32\n")
    print("| Model | Run | Original, ms | Patched, ms | Speed-up | Its quartiles | Pairs |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for name, model, inputs in models():
        patched = copy.deepcopy(model, {id(p): p for p in model.parameters()})
        nft.patch(patched)
        for run, label in ((infer, "inference"), (train, "training")):
            calls = [
                functools.partial(run, m.train(run is train), inputs) for m in (model, patched)
            ]
            times = interleave(calls, seconds)
            before, after = (statistics.median(each) * 1e3 for each in times)
            low, middle, high = statistics.quantiles(a / b for a, b in zip(*times, strict=True))
            print(
                f"| {name} | {label} | {before:.2f} | {after:.2f} | {middle:.2f} "
                f"| {low:.2f} to {high:.2f} | {len(times[0])} |",
                flush=True,
            )
    time_modules(seconds / 4)
    print(f"\nFallbacks: {normforge.stats()['fallbacks']}")


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 2.0)
