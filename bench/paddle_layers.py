"""normforge.paddle beside plain Paddle, forward and backward in f32: time and peak memory."""

import statistics
import time

import paddle
import paddle.nn.functional as F
from paddle.base import core

import normforge.paddle as nf
from resident import keep_memory_resident


def measure(step):
    core.host_memory_stat_reset_peak_value("Allocated", 0)
    held, start = core.host_memory_stat_current_value("Allocated", 0), time.perf_counter()
    step()
    seconds = time.perf_counter() - start
    return seconds * 1e3, (core.host_memory_stat_peak_value("Allocated", 0) - held) / 2**20


def compare(rows, width):
    x, grad = paddle.randn([rows, width]), paddle.randn([rows, width])
    x.stop_gradient = False
    scale, bias, weight = (
        paddle.create_parameter(shape, "float32") for shape in ([width], [width], [width, width])
    )
    weight.main_grad, bias.main_grad = paddle.zeros_like(weight), paddle.zeros_like(bias)

    def run(y):
        y.backward(grad)
        x.clear_gradient(False)

    def plain_linear():
        run(F.linear(x, weight, bias))
        for parameter in (weight, bias):
            parameter.main_grad.add_(parameter.grad.detach())
            parameter.clear_gradient(False)

    def plain_layer_norm():
        run(F.layer_norm(x, [width], weight=scale, bias=bias))

    pairs = {
        "fused_ln": (plain_layer_norm, lambda: run(nf.fused_ln(x, scale, bias, 1e-5)[0])),
        "fast_ln": (plain_layer_norm, lambda: run(nf.fast_ln(x, scale, bias, 1e-5)[0])),
        "fused_rms_norm": (
            lambda: run(x * paddle.rsqrt((x * x).mean(-1, keepdim=True) + 1e-5) * scale),
            lambda: run(nf.fused_rms_norm(x, scale, 1e-5)[0]),
        ),
        "FusedLinearWithGradAdd": (
            plain_linear,
            lambda: run(nf.FusedLinearWithGradAdd.apply(x, weight, bias)),
        ),
    }
    for name, pair in pairs.items():
        rounds = [[*measure(pair[0]), *measure(pair[1])] for _ in range(10)][1:]
        cells = [f"{statistics.median(column):.2f}" for column in zip(*rounds, strict=True)]
        print(f"| `{name}` | {rows}x{width} | {' | '.join(cells)} |")


if __name__ == "__main__":
    keep_memory_resident()
    print("| Layer | Shape | Paddle, ms | MiB | normforge, ms | MiB |\n|---|---|--:|--:|--:|--:|")
    compare(8, 1024)
    compare(2048, 1024)
