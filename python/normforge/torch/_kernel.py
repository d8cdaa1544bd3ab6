"""Fused kernels from a spec, as modules without parameters."""

import os
import sys
from typing import Any

from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn import Module
from torch.nn.modules import module as torch_module

from .. import _core
from .._definition import definition_of, key_of_text, keys_of_file
from .._parameters import Parameters
from ._apply import dispatch
from ._checks import check_tensor
from ._eager import keywords_of, try_launch
from ._writing import check_destinations, deliver


class Kernel(Module):
    """A fused kernel. Its repr says what a call takes, and `forward` describes the call.

    `spec` is its steps and any settings, or a whole spec that defines one kernel. It is a module so
    that `eval()`, on it or on a model that holds it, turns its dropout off and has its batch_norm
    read the running statistics.
    """

    __module__ = "normforge.torch"

    def __init__(self, spec: str) -> None:
        super().__init__()
        self._key = key_of_text(spec)
        self._arguments = Parameters(definition_of(self._key))

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        del state["_arguments"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._arguments = Parameters(definition_of(self._key))

    def extra_repr(self) -> str:
        return str(definition_of(self._key))

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        """Goes straight to C where `Module.__call__` would do nothing but call our `forward`."""
        if not is_dynamo_compiling() and (state := _state_if_untouched(self)):
            results = keywords_of(state["_key"]).offer(arguments, keywords, state["training"])
            if results is not None:
                return results
        return super().__call__(*arguments, **keywords)

    def forward(
        self,
        x: Tensor,
        /,
        *,
        channel_dim: int | None = None,
        training: bool | None = None,
        **arguments: Any,
    ) -> Any:
        """Gives y, or a tuple of y and the other outputs.

        `arguments` are the kernel's tensors and scalars, and `out`: a tensor to write y to, or a
        dict of tensors by output. `training` overrides the module's mode.
        """
        parameters, is_training = (
            self._arguments,
            bool(self.training if training is None else training),
        )
        tensors, scalars = parameters.sort(arguments, is_training)
        key, dim = parameters.keys[is_training], parameters.channels_in(channel_dim)
        tensors, into = [x, *tensors], parameters.destinations(arguments) or []
        results = (
            None if is_dynamo_compiling() else try_launch(key, tensors, scalars, dim, None, into)
        )
        if results is None:
            for name, tensor in zip(("x", *parameters.tensors), tensors, strict=True):
                check_tensor(name, tensor, optional=name != "x")
            if into:
                check_destinations(key, tensors, dim, into)
            outputs = dispatch(key, tensors, scalars, dim, None, parameters.states[is_training])
            # What torch.fx gives has no length.
            results = tuple([outputs[index] for index in range(len(parameters.outputs))])
            results = deliver(parameters.outputs, results, into) if into else results
        return results[0] if len(results) == 1 else results


_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_state_if_untouched = _core.Guard(
    Kernel,
    (*_HOOKS, "forward", "_call_impl", "_compiled_call_impl"),
    (
        *[(torch_module, sys.intern(f"_global{name}"), None) for name in _HOOKS],
        (Kernel, "forward", Kernel.forward),
        (Kernel, "_call_impl", Module._call_impl),
        (Module, "__call__", Module._wrapped_call_impl),  # which tracers replace
    ),
).state_of


def kernel(spec: str) -> Kernel:
    """A kernel from its steps and any settings, as in `'residual(), rms_norm { eps = 1e-6 }'`."""
    return Kernel(spec)


def load(path: str | os.PathLike[str]) -> dict[str, Kernel]:
    """The kernels of a spec file, by name."""
    return {name: Kernel(key) for name, key in keys_of_file(path).items()}
