"""Times small calls from Python beside PyTorch's own: interleaved rounds, and their medians."""

import statistics
import time
import timeit

import numpy as np
import torch
import torch.nn.functional as F

import normforge
import normforge.torch as nft
from resident import keep_memory_resident

ROUNDS, ROUND_SECONDS = 31, 0.003
NAMES = {"F": F, "nft": nft, "grad": torch.autograd.grad, "np": np}


def medians(statements, names):
    """Microseconds for each statement."""
    timers = [timeit.Timer(statement, globals=NAMES | names) for statement in statements]
    for timer in timers:
        timer.timeit(20)
    counts = [max(1, int(ROUND_SECONDS / timer.timeit(20) * 20)) for timer in timers]
    rounds = [
        [timer.timeit(count) / count for timer, count in zip(timers, counts, strict=True)]
        for _ in range(ROUNDS)
    ]
    return [statistics.median(times) * 1e6 for times in zip(*rounds, strict=True)]


def without_fallback(statements, names):
    before = normforge.stats()["fallbacks"]
    found = medians(statements, names)
    if normforge.stats()["fallbacks"] != before:
        raise SystemExit(f"{statements[0]}: a call fell back")
    return found


def other_over_mine(ours, theirs, names):
    mine, other = without_fallback([ours, theirs], names)
    return other / mine


def report(title, ours, theirs, names):
    mine, other = without_fallback([ours, theirs], names)
    print(f"| {title} | {mine:.1f} | {other:.1f} | {other / mine:.2f} |")


def report_function(title, call, names):
    report(title, call.format("nft"), call.format("F"), names)


def tensors(shape, tracked=False, channel_dim=-1):
    x, r, g = (torch.randn(shape) for _ in range(3))
    w, b = (torch.randn(shape[channel_dim]) for _ in range(2))
    if tracked:
        w, b = torch.nn.Parameter(w), torch.nn.Parameter(b)
    return {"x": x.requires_grad_(tracked), "r": r.requires_grad_(tracked), "g": g, "w": w, "b": b}


def functions():
    call = "{}.layer_norm(x, (768,), w, b, 1e-5)"
    report_function("LayerNorm 1x768", call, tensors((1, 768)))
    for mode in (torch.no_grad, torch.inference_mode):
        names = tensors((1, 768), tracked=True)
        with mode():
            names["x"] = names["x"].clone()
            report_function(f"The same with Parameters, under `{mode.__name__}`", call, names)
    report_function("The same, recording a gradient", call, tensors((1, 768), tracked=True))


def kernels():
    spec = 'residual(), output "sum", rms_norm { eps = 1e-6 }'
    ours, theirs = "block(x, residual=r, gamma=w)[0]", "F.rms_norm(x + r, (4096,), w, 1e-6)"
    block = {"block": nft.kernel(spec)}
    report(
        "`nft.kernel`: LayerNorm 1x768",
        "norm(x, gamma=w, beta=b)",
        "F.layer_norm(x, (768,), w, b, 1e-5)",
        tensors((1, 768)) | {"norm": nft.kernel("layer_norm()")},
    )
    report("`nft.kernel`: residual and RMSNorm 1x4096", ours, theirs, tensors((1, 4096)) | block)
    both = [f"grad({call}, (x, r, w), g)" for call in (ours, theirs)]
    report("The same, forward and backward", *both, tensors((1, 4096), tracked=True) | block)
    arrays = {name: tensor.numpy() for name, tensor in tensors((1, 4096)).items()}
    report(
        "`normforge.kernel`: the same forward, beside NumPy",
        ours,
        "s = x + r; s / np.sqrt((s * s).mean(-1, keepdims=True) + 1e-6) * w",
        arrays | {"block": normforge.kernel(spec)},
    )


def speed_ups(call, leaves, shapes, layout, tracked):
    for shape in shapes:
        names = tensors(shape, tracked, channel_dim=1)
        names |= {"mean": torch.zeros(shape[1]), "variance": torch.ones(shape[1])}
        for name in ("x", "g"):
            names[name] = names[name].detach().contiguous(memory_format=layout)
        names["x"].requires_grad_(tracked)
        whole = f"grad({call}, ({leaves}), g)" if tracked else call
        yield other_over_mine(whole.format("nft"), whole.format("F"), names)


def sizes(heading, shapes, cases):
    """A table of how many times as fast as PyTorch's each function is."""
    print(f"\n| {heading} | Pass | {' | '.join('x'.join(map(str, s)) for s in shapes)} |")
    print(f"|---|---|{'--:|' * len(shapes)}")
    for title, (call, leaves, layout) in cases.items():
        for tracked in (False, True):
            cells = [f"{each:.2f}" for each in speed_ups(call, leaves, shapes, layout, tracked)]
            print(f"| {title} | {'FB' if tracked else 'F'} | {' | '.join(cells)} |", flush=True)


def all_sizes():
    usual, last = torch.contiguous_format, torch.channels_last
    group = "{}.group_norm(x, 8, w, b)", "x, w, b"
    batch = "{}.batch_norm(x, mean, variance, w, b, True)", "x, w, b"
    rows = {
        "LayerNorm": ("{}.layer_norm(x, (768,), w, b, 1e-5)", "x, w, b", usual),
        "RMSNorm": ("{}.rms_norm(x, (768,), w, 1e-6)", "x, w", usual),
    }
    sizes("Rows", [(count, 768) for count in (1, 4, 16, 64, 128, 512, 2048)], rows)
    images = [(2, 64, 2, 2), (1, 64, 8, 8), (8, 64, 8, 8), (2, 64, 32, 32), (8, 512, 7, 7)]
    cases = {"GroupNorm, NCHW": (*group, usual), "GroupNorm, NHWC": (*group, last)}
    cases |= {"BatchNorm, NCHW": (*batch, usual), "BatchNorm, NHWC": (*batch, last)}
    sizes("Images", [*images, (8, 64, 32, 32)], cases)


def planning(title, tracked):
    """The first call with each batch size, less the second."""
    extra = []
    for rows in range(2, 100):
        x, _, g, w, b = tensors((rows, 768), tracked).values()
        times = []
        for _ in range(2):
            start = time.perf_counter()
            y = nft.layer_norm(x, (768,), w, b)
            if tracked:
                torch.autograd.grad(y, (x, w, b), g)
            times.append(time.perf_counter() - start)
        extra.append(times[0] - times[1])
    print(f"A new batch size adds {statistics.median(extra) * 1e6:.0f} µs to {title}.")


if __name__ == "__main__":
    keep_memory_resident()
    print(f"PyTorch {torch.__version__}, float32, {torch.get_num_threads()} threads\n")
    print("| Call | normforge, µs | PyTorch, µs | Times as fast |\n|---|--:|--:|--:|")
    functions()
    kernels()
    all_sizes()
    print()
    planning("a forward call", False)
    planning("a forward and backward call", True)
