"""The kernels as registered operators, for tracers, modes and tensor subclasses.

Tensors that may be absent travel as a list of the others, and a mask that says which those are.
No operator changes its arguments, so running statistics come back as new tensors.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._subclasses.functional_tensor import FunctionalTensorMode

from .._call import Call
from .._definition import Definition, definition_of
from .._launchers import launchers_of
from ._autograd import Backward, backward_of
from ._host import all_resolved, allocator, host, input_views, is_onnx_export, wanting_gradients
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


# ---- Forward: the outputs, the statistics, and the running statistics that were given


class _Forward(NamedTuple):
    definition: Definition
    scalars: Sequence[float]
    layout: tuple[int, bool]
    seed: Tensor | None
    inputs: list[Tensor | None]


def _read_forward(arguments: Sequence[Any]) -> _Forward:
    key, scalars, channel_dim, channels_last, seed, tensors, given = arguments
    definition = definition_of(key)
    inputs = spread(tensors, given, len(definition.inputs))
    return _Forward(definition, scalars, (channel_dim, channels_last), seed, inputs)


def _states_of(definition: Definition, inputs: Sequence[Tensor | None]) -> dict[int, Tensor]:
    """Copies of the running statistics that are given, by input."""
    return {
        index: state.clone(memory_format=torch.contiguous_format)
        for index in definition.states
        if (state := inputs[index]) is not None
    }


def _forward(*arguments: Any) -> list[Tensor]:
    definition, scalars, layout, seed, inputs = _read_forward(arguments)
    launcher = launchers_of(host, definition).forward
    states = _states_of(definition, inputs)
    inputs = [states.get(index, tensor) for index, tensor in enumerate(inputs)]
    return [*launcher.run(*layout, True, None, seed, *inputs, *scalars), *states.values()]


def _fake_forward(*arguments: Any) -> list[Tensor]:
    definition, _, layout, _, inputs = _read_forward(arguments)
    call = Call(definition, input_views(definition, inputs), *layout)
    results = [allocator(view)() for view in call.outputs(True).values()]
    return [*results, *_states_of(definition, inputs).values()]


def _functionalize(mode: Any, operator: Any, types: Any, arguments: Any, keywords: Any) -> Any:
    """The ONNX exporter traces a program again, and here meets one that was decomposed before."""
    if not is_onnx_export():
        return mode.__torch_dispatch__(operator, types, arguments, keywords)
    definition, scalars, layout, _, inputs = _read_forward(arguments)
    with mode:
        outputs = translate(definition, inputs, scalars, layout)
        # Only a backward reads the statistics, and ONNX has none.
        return outputs + [outputs[0].new_zeros(0) for _ in definition.statistics]


def _save(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    definition, ctx.scalars, layout, seed, tensors = _read_forward(inputs)
    dtypes = tuple([None if tensor is None else tensor.dtype for tensor in tensors])
    wanted = wanting_gradients(tensors) & ~definition.without_gradient
    ctx.prepared = backward = backward_of(definition, *layout, dtypes, wanted)
    ctx.shape = output[0].shape if backward.notes_shape else None
    results = output[: backward.output_count + len(definition.statistics)]
    pairs = zip([seed, *tensors, *results], backward.saves, strict=True)
    ctx.save_for_backward(*[tensor if saves else None for tensor, saves in pairs])
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(*output[backward.output_count :])


def _differentiate(ctx: Any, grads: Sequence[Tensor | None]) -> tuple[Any, ...]:
    backward = ctx.prepared
    grads = grads[: backward.output_count]
    found = backward.gradients(
        ctx.scalars, ctx.saved_tensors, grads, backward_by_operator, ctx.shape
    )
    inputs = spread(found, backward.wanted, len(backward.dtypes))
    given = [grad for grad, dtype in zip(inputs, backward.dtypes, strict=True) if dtype]
    return None, None if ctx.scalars else [], None, None, None, given, None


# ---- Backward: from the inputs, outputs, statistics and incoming gradients, the wanted gradients


def backward_by_operator(
    backward: Backward, scalars: Sequence[float], tensors: Sequence[Tensor | None]
) -> Sequence[Tensor]:
    """The first tensor is the seed."""
    call = backward.definition.key, scalars, *backward.layout, tensors[0], *squeeze(tensors[1:])
    found = torch.ops.normforge.backward(*call, backward.kept, backward.made)
    return [found[place] for place in backward.sources]


def _backward(*arguments: Any) -> list[Tensor]:
    key, scalars, channel_dim, channels_last, seed, tensors, given, kept, wanted = arguments
    kernel = definition_of(key)
    count = len(kernel.inputs) + 2 * len(kernel.outputs) + len(kernel.statistics)
    tensors = all_resolved([seed, *spread(tensors, given, count)])
    launcher = launchers_of(host, kernel).backward
    return list(launcher.run(channel_dim, channels_last, wanted, kept, None, *tensors, *scalars))


def _fake_backward(*arguments: Any) -> list[Tensor]:
    definition, _, layout, _, inputs = _read_forward(arguments[:-2])  # the inputs come first
    call = Call(definition, input_views(definition, inputs), *layout, backward=True)
    return [allocator(view)() for view in call.gradients(arguments[-1]).values()]


for _device in ("CPU", "CUDA"):
    library.impl("forward", _forward, _device)
    library.impl("backward", _backward, _device)
torch.library.register_fake("normforge::forward", _fake_forward, lib=library)
torch.library.register_fake("normforge::backward", _fake_backward, lib=library)
torch.library.register_autograd(
    "normforge::forward", _differentiate, setup_context=_save, lib=library
)
if hasattr(torch.library, "register_torch_dispatch"):  # from PyTorch 2.5, as is that exporter
    torch.library.register_torch_dispatch(
        "normforge::forward", FunctionalTensorMode, _functionalize, lib=library
    )
