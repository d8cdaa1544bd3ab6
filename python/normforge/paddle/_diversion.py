"""`main_grad` for a linear layer that Paddle's own operations run, as in a static graph.

They write to `grad`, so a hook on each parameter moves what arrives there.
"""

import functools
import weakref
from collections.abc import Sequence
from typing import Any

import paddle
from paddle.jit.dy2static.parameter_recorder import _global_parameter_recorder

from ._host import view_of
from ._linear import prepare_main_grad


def _parameter_behind(value: Any) -> Any:
    """The dynamic graph's leaf that a tensor or a static graph's value is, or else None."""
    if isinstance(value, paddle.Tensor):
        return value if value.is_leaf else None
    for program, parameters in _global_parameter_recorder.params_dict.items():
        values = _global_parameter_recorder.tensor2value[program]
        for parameter in parameters:
            if values[id(parameter)].is_same(value):
                return parameter
    return None


def _move(owner: Any, layer: Sequence[Any]) -> None:
    """Its arguments are weak references, as the parameter holds its hook."""
    parameter = owner()
    if parameter is None or not all(hasattr(each(), "main_grad") for each in layer):
        return
    if (grad := parameter.grad) is not None:
        prepare_main_grad(parameter, view_of(grad).device)
        with paddle.no_grad():
            parameter.main_grad.add_(grad.astype("float32"))
        parameter.clear_gradient(False)


def divert_to_main_grad(values: Sequence[Any]) -> None:
    """From now on a layer's gradients go to `main_grad`, whenever all its parameters have one."""
    parameters = [_parameter_behind(value) for value in values]
    if any(each is None for each in parameters):
        return
    layer = [weakref.ref(each) for each in parameters]
    for parameter, owner in zip(parameters, layer, strict=True):
        if not parameter.stop_gradient and _hooked.get(id(parameter)) is not parameter:
            _hooked[id(parameter)] = parameter
            parameter._register_backward_hook(functools.partial(_move, owner, layer))


# By identity, since == on tensors compares their elements.
_hooked: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
