"""batch_norm and instance_norm, with the signatures of torch.nn.functional."""

import math
from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .. import _core
from .._definition import definition_of, key_of_steps
from .._parameters import number
from ._apply import try_apply, try_outputs
from ._checks import by_torch, check_parameters
from ._eager import plan_call
from ._functional import key_of
from ._host import host
from ._layout import is_batch_norm_channels_last
from ._plain import with_running_statistics
from ._writing import check_states

# Each takes x, the running mean and variance, the weight and the bias; then momentum and eps.
_TRAINING, _EVALUATION = key_of("batch_norm"), key_of("batch_norm", "training = false")
_STATES = (1, 2)

_INSTANCE = key_of("instance_norm")

# It also gives the means, over the batch, of each instance's mean and of its unbiased variance.
_TRACKED_INSTANCE = key_of_steps(
    """backward = true,
    function(x)
      local fixed = detach(x)
      local mean = reduce_mean(fixed, "position")
      local variance = reduce_sum((fixed - mean) ^ 2, "position") / (size "position" - 1)
      output { "batch_mean", "f32" }(reduce_mean(mean, "sample"))
      output { "batch_variance", "f32" }(reduce_mean(variance, "sample"))
      return x
    end,
    instance_norm {}""",
    "instance_norm",
)


# ---- From C: plain tensors


def _fits(x: Any, others: Sequence[Any]) -> bool:
    """Of a launcher's views. A kernel takes more shapes than PyTorch does."""
    return x is not None and len(x[1]) > 1 and all(v is None or v[1] == x[1][1:2] for v in others)


def _plan_batch(given: tuple[Any, ...], raw: Sequence[Any], threads: int) -> "_core.Outcome":
    """For (training, input, mean, variance, weight, bias, momentum, eps)."""
    x = raw[1]
    if type(given[0]) is not bool or not _fits(x, raw[2:6]) or (raw[2] is None) != (raw[3] is None):
        return None
    definition = definition_of(_TRAINING if given[0] else _EVALUATION)
    return plan_call(definition, (1, is_batch_norm_channels_last(x[1], x[2])), given, raw, threads)


def _plan_instance(given: tuple[Any, ...], raw: Sequence[Any], threads: int) -> "_core.Outcome":
    """For (input, weight, bias, eps)."""
    if not _fits(raw[0], raw[1:3]) or math.prod(given[0].shape[2:]) == 1:
        return None
    return plan_call(definition_of(_INSTANCE), (1, False), given, raw, threads)


_try_batch_norm = _core.Launcher(host.native, _plan_batch, ignores_casting=True).offer
_try_instance_norm = _core.Launcher(host.native, _plan_instance, ignores_casting=True).offer


# ---- Every other call


def _check(x: Tensor, tensors: Sequence[Tensor | None], training: bool) -> None:
    mean, variance, weight, bias = tensors
    if x.ndim < 2:
        raise ValueError(f"'input' must have shape (N, C, ...), not {tuple(x.shape)}")
    check_parameters(x, (weight, bias, mean, variance), (x.shape[1],))
    if (mean is None) != (variance is None):
        raise ValueError("'running_mean' and 'running_var' must both be given, or both be None")
    if mean is None and not training:
        raise ValueError("'running_mean' and 'running_var' must be given in evaluation")


def _batch_norm(
    x: Tensor, tensors: Sequence[Tensor | None], training: bool, momentum: float, eps: float
) -> Tensor | None:
    """None leaves the call to PyTorch."""
    if x.ndim == 1 and x.shape[0] == 0:  # which PyTorch takes, though it has no channels
        return x.clone()
    _check(x, tensors, training)
    if training and x.shape[0] * math.prod(x.shape[2:]) == 1:
        raise ValueError(
            f"Expected more than 1 value per channel when training, got input size {x.shape}"
        )
    if eps < 0 or (training and eps == 0):
        raise ValueError(f"'eps' must be positive, or 0 in evaluation, not {eps}")
    key, states = (_TRAINING, _STATES) if training else (_EVALUATION, ())
    channels_last = bool(is_batch_norm_channels_last(x.shape, x.stride()))
    outputs = try_outputs(key, [x, *tensors], [momentum, eps], 1, channels_last, states)
    return None if outputs is None else outputs[0]


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """As `torch.nn.functional.batch_norm`. The other tensors need not have the input's dtype."""
    if not is_dynamo_compiling() and type(eps) is float and eps > 0:
        results = _try_batch_norm(
            training, input, running_mean, running_var, weight, bias, momentum, eps
        )
        if results is not None:
            return results[0]  # type: ignore[no-any-return]
    tensors = running_mean, running_var, weight, bias
    if not by_torch((input, weight, bias, running_mean, running_var)):
        y = _batch_norm(input, tensors, training, number("momentum", momentum), number("eps", eps))
        if y is not None:
            return y
    return with_running_statistics(F.batch_norm, input, tensors, training, momentum, eps)


def _instance_norm(
    x: Tensor, tensors: Sequence[Tensor | None], training: bool, momentum: float, eps: float
) -> Tensor | None:
    """None leaves the call to PyTorch, whose result is contiguous, as this one is."""
    _check(x, tensors, training)
    if not training:
        return try_apply(_EVALUATION, [x, *tensors], [momentum, eps], 1, False)
    if math.prod(x.shape[2:]) == 1:
        raise ValueError(
            f"Expected more than 1 spatial element when training, got input size {x.shape}"
        )
    mean, variance, weight, bias = tensors
    if mean is None or variance is None or x.numel() == 0:
        return try_apply(_INSTANCE, [x, weight, bias], [eps], 1, False)
    check_states(tensors, (0, 1))
    outputs = try_outputs(_TRACKED_INSTANCE, [x, weight, bias], [eps], 1, False)
    if outputs is None:
        return None
    for state, batch in ((mean, outputs[1]), (variance, outputs[2])):
        state.copy_((1 - momentum) * state.float() + momentum * batch.detach())
    return outputs[0]


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """As `torch.nn.functional.instance_norm`. The other tensors need not have the input's dtype."""
    is_usual = use_input_stats is True and running_mean is None and running_var is None
    if is_usual and not is_dynamo_compiling():
        results = _try_instance_norm(input, weight, bias, eps)
        if results is not None:
            return results[0]  # type: ignore[no-any-return]
    tensors = running_mean, running_var, weight, bias
    if not by_torch((input, weight, bias, running_mean, running_var)):
        scalars = number("momentum", momentum), number("eps", eps)
        y = _instance_norm(input, tensors, use_input_stats, *scalars)
        if y is not None:
            return y
    return with_running_statistics(F.instance_norm, input, tensors, use_input_stats, momentum, eps)
