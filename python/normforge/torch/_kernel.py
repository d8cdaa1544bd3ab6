"""Fused kernels from a spec, as modules without parameters."""

import os
import sys
from typing import Any

from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn import Module
from torch.nn.modules import module as torch_module

from .. import _core
from .._call import Parameters, integer
from .._definition import definition_of, key_of_text, keys_of_file
from ._apply import dispatch
from ._checks import check_tensor
from ._eager import attempt, keywords_of


class Kernel(Module):
    """A fused kernel. `kernel` and `load` make one.

    It is a module so that `eval()`, on it or on a model that holds it, turns its dropout off.
    """

    def __init__(self, key: str) -> None:
        super().__init__()
        definition = definition_of(key)
        self._key, self._channel_dim = key, definition.channel_dim
        self._arguments, self._output_count = Parameters(definition), len(definition.outputs)

    def extra_repr(self) -> str:
        return definition_of(self._key).steps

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

        `arguments` are the kernel's tensors and scalars. `training` overrides the module's mode.
        """
        tensors, scalars = self._arguments.sort(
            arguments, self.training if training is None else training
        )
        dim = self._channel_dim if channel_dim is None else integer("channel_dim", channel_dim)
        tensors = [x, *tensors]
        results = None if is_dynamo_compiling() else attempt(self._key, tensors, scalars, dim, None)
        if results is None:
            for name, tensor in zip(("x", *self._arguments.tensors), tensors, strict=True):
                check_tensor(name, tensor, optional=name != "x")
            outputs = dispatch(self._key, tensors, scalars, dim, None)
            # What torch.fx gives has no length.
            results = tuple([outputs[index] for index in range(self._output_count)])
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
    return Kernel(key_of_text(spec))


def load(path: str | os.PathLike[str]) -> dict[str, Kernel]:
    """The kernels of a spec file, by name."""
    return {name: Kernel(key) for name, key in keys_of_file(path).items()}
