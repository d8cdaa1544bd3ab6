"""The kernels as registered operators, for tracers, modes and tensor subclasses.

Tensors that may be absent travel as a list of the others, and a mask that says which those are.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.functional_tensor import FunctionalTensorMode

from .._call import Checked, check
from .._definition import definition_of
from .._launchers import launchers_of
from ._autograd import Call, Kept, gradients, launch_backward, recipe_of
from ._host import allocator, host, is_onnx_export, view_of
from ._onnx import translate

library: Any = torch.library.Library("normforge", "DEF")  # type: ignore[no-untyped-call]

_CALL = "str kernel, float[] scalars, int channel_dim, bool channels_last, Tensor? seed"
library.define(f"forward({_CALL}, Tensor[] tensors, int given) -> Tensor[]")
library.define(f"backward({_CALL}, Tensor[] tensors, int given, int kept, int wanted) -> Tensor[]")


def squeeze(tensors: Sequence[Tensor | None]) -> tuple[list[Tensor], int]:
    given = sum([1 << i for i, tensor in enumerate(tensors) if tensor is not None])
    return [tensor for tensor in tensors if tensor is not None], given


def spread(tensors: Sequence[Tensor | None], given: int, count: int) -> list[Tensor | None]:
    rest = iter(tensors)
    return [next(rest) if given >> i & 1 else None for i in range(count)]


def _check(call: Call, inputs: Sequence[Tensor | None], backward: bool) -> Checked:
    views = [None if tensor is None else view_of(tensor) for tensor in inputs]
    return check(call.definition, views, call.channel_dim, call.channels_last, backward)


# ---- Forward: the outputs, and then the statistics


def run_forward(
    call: Call, seed: Tensor | None, tensors: Sequence[Tensor | None]
) -> Sequence[Tensor]:
    results: list[Tensor] = torch.ops.normforge.forward(
        call.definition.key, *call[1:], seed, *squeeze(tensors)
    )
    return results[: len(call.definition.outputs)]


def _read_forward(arguments: Sequence[Any]) -> tuple[Call, Tensor | None, list[Tensor | None]]:
    key, scalars, channel_dim, channels_last, seed, tensors, given = arguments
    call = Call(definition_of(key), scalars, channel_dim, channels_last)
    return call, seed, spread(tensors, given, len(call.definition.inputs))


def _forward(*arguments: Any) -> list[Tensor]:
    call, seed, tensors = _read_forward(arguments)
    launcher, layout = launchers_of(host, call.definition).forward, call[2:]
    return list(launcher.run(*layout, True, None, seed, *tensors, *call.scalars))


def _fake_forward(*arguments: Any) -> list[Tensor]:
    call, _, inputs = _read_forward(arguments)
    checked = _check(call, inputs, False)
    slots = call.definition.outputs + call.definition.statistics
    return [allocator(checked.result(slot.name))() for slot in slots]


def _functionalize(mode: Any, operator: Any, types: Any, arguments: Any, keywords: Any) -> Any:
    """The ONNX exporter traces a program again, and here meets one that was decomposed before."""
    if not is_onnx_export():
        return mode.__torch_dispatch__(operator, types, arguments, keywords)
    call, _, inputs = _read_forward(arguments)
    with mode:
        outputs = translate(call.definition, inputs, call.scalars, call[2:])
        # Only a backward reads the statistics, and ONNX has none.
        return outputs + [outputs[0].new_zeros(0) for _ in call.definition.statistics]


def _keep(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    call, seed, tensors = _read_forward(inputs)
    dtypes = tuple(None if tensor is None else tensor.dtype for tensor in tensors)
    wanted = sum(1 << i for i, t in enumerate(tensors) if t is not None and t.requires_grad)
    recipe = recipe_of(call.definition, call.channel_dim, call.channels_last, dtypes, wanted)
    ctx.recipe, ctx.scalars = recipe, call.scalars
    ctx.save_for_backward(*recipe.choose([seed, *tensors, *output], None))
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(*output[recipe.output_count :])


def _differentiate(ctx: Any, grads: Sequence[Tensor | None]) -> tuple[Any, ...]:
    recipe = ctx.recipe
    found = gradients(
        recipe, ctx.scalars, ctx.saved_tensors, grads[: recipe.output_count], run_backward
    )
    inputs = spread(found, recipe.wanted, len(recipe.dtypes))
    given = [grad for grad, dtype in zip(inputs, recipe.dtypes, strict=True) if dtype]
    return None, None if ctx.scalars else [], None, None, None, given, None


# ---- Backward: from the inputs, outputs, statistics and incoming gradients, the wanted gradients


def run_backward(call: Call, kept: Kept, grads: Sequence[Tensor | None]) -> Sequence[Tensor]:
    tensors = squeeze([*kept.inputs, *kept.outputs, *kept.statistics, *grads])
    found: list[Tensor] = torch.ops.normforge.backward(
        call.definition.key, *call[1:], kept.seed, *tensors, kept.slots, kept.wanted
    )
    return found


def _read_backward(arguments: Sequence[Any]) -> tuple[Call, Kept, list[Tensor | None]]:
    key, scalars, channel_dim, channels_last, seed, tensors, given, slots, wanted = arguments
    kernel = definition_of(key)
    groups = (kernel.inputs, kernel.outputs, kernel.statistics, kernel.outputs)
    rest = iter(spread(tensors, given, sum(map(len, groups))))
    inputs, outputs, statistics, grads = ([next(rest) for _ in group] for group in groups)
    kept = Kept(seed, inputs, outputs, statistics, slots, wanted)
    return Call(kernel, scalars, channel_dim, channels_last), kept, grads


def _backward(*arguments: Any) -> list[Tensor]:
    return list(launch_backward(*_read_backward(arguments)))


def _fake_backward(*arguments: Any) -> list[Tensor]:
    call, kept, _ = _read_backward(arguments)
    checked = _check(call, kept.inputs, True)
    return [
        allocator(checked.result(f"grad_{slot.name}", tuple(tensor.shape)))()
        for index, (slot, tensor) in enumerate(
            zip(call.definition.inputs, kept.inputs, strict=True)
        )
        if tensor is not None and kept.wanted >> index & 1
    ]


for _device in ("CPU", "CUDA"):
    library.impl("forward", _forward, _device)
    library.impl("backward", _backward, _device)
torch.library.register_fake("normforge::forward", _fake_forward, lib=library)
torch.library.register_fake("normforge::backward", _fake_backward, lib=library)
torch.library.register_autograd(
    "normforge::forward", _differentiate, setup_context=_keep, lib=library
)
if hasattr(torch.library, "register_torch_dispatch"):  # from PyTorch 2.5, as is that exporter
    torch.library.register_torch_dispatch(
        "normforge::forward", FunctionalTensorMode, _functionalize, lib=library
    )
