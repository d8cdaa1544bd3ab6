"""Fused kernels from a spec, as modules without parameters."""

import os
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._call import Parameters, integer
from .._definition import definition_of, key_of_text, keys_of_file
from .._engine import engine_of
from .._errors import UnavailableError
from ._apply import apply
from ._host import host

_ZERO = bytes(8)


def check_tensor(name: str, tensor: object, optional: bool = True) -> None:
    if not isinstance(tensor, Tensor) and not (optional and tensor is None):
        raise TypeError(f"'{name}' must be a torch.Tensor, not {type(tensor).__name__}")


class Kernel(torch.nn.Module):
    """A fused kernel. `kernel` and `load` make one.

    It is a module so that `eval()`, on it or on a model that holds it, turns its dropout off.
    """

    def __init__(self, key: str) -> None:
        super().__init__()
        definition = definition_of(key)
        self._key, self._channel_dim = key, definition.channel_dim
        self._arguments = Parameters(definition)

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
        results = None if is_dynamo_compiling() else self._attempt(dim, x, tensors, scalars)
        if results is None:
            check_tensor("x", x, optional=False)
            for name, tensor in zip(self._arguments.tensors, tensors, strict=True):
                check_tensor(name, tensor)
            results = tuple(apply(self._key, [x, *tensors], scalars, dim))
        return results[0] if len(results) == 1 else results

    def _attempt(
        self, dim: int, x: Tensor, tensors: list[Any], scalars: list[float]
    ) -> tuple[Tensor, ...] | None:
        for index in self._arguments.probabilities:
            if scalars[index]:
                return None
        launcher = engine_of(host, definition_of(self._key)).forward
        try:
            return launcher.attempt(dim, None, False, _ZERO, _ZERO, x, *tensors, *scalars)
        except (TypeError, ValueError, UnavailableError):
            return None  # the full path has a fallback for it, or raises the error again


def kernel(spec: str) -> Kernel:
    """A kernel from its steps and any settings, as in `'residual(), rms_norm { eps = 1e-6 }'`."""
    return Kernel(key_of_text(spec))


def load(path: str | os.PathLike[str]) -> dict[str, Kernel]:
    """The kernels of a spec file, by name."""
    return {name: Kernel(key) for name, key in keys_of_file(path).items()}
