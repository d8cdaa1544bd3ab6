"""Fused kernels from a spec, as modules without parameters."""

import os
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._call import Parameters, integer
from .._definition import definition_of, key_of_text, keys_of_file
from ._apply import check_tensor, dispatch
from ._eager import attempt


class Kernel(torch.nn.Module):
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


def kernel(spec: str) -> Kernel:
    """A kernel from its steps and any settings, as in `'residual(), rms_norm { eps = 1e-6 }'`."""
    return Kernel(key_of_text(spec))


def load(path: str | os.PathLike[str]) -> dict[str, Kernel]:
    """The kernels of a spec file, by name."""
    return {name: Kernel(key) for name, key in keys_of_file(path).items()}
