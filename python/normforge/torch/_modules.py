"""PyTorch's norm modules, with our kernels in their forward."""

from typing import Any

from torch import Tensor, nn

from ._batch_norm import batch_norm, instance_norm
from ._checks import is_stand_in
from ._functional import group_norm, layer_norm, rms_norm
from ._layout import group_norm_input


def parameter(module: nn.Module, name: str) -> Any:
    """As getattr, which takes about as long on a module as a small kernel does.

    Pruning and parametrizations move a parameter out of the table.
    """
    table = module._parameters
    return table[name] if name in table else getattr(module, name)


def _buffer(module: nn.Module, name: str) -> Any:
    table = module._buffers
    return table[name] if name in table else getattr(module, name)


class LayerNorm(nn.LayerNorm):
    """As `torch.nn.LayerNorm`, with its arguments and state_dict."""

    __module__ = "normforge.torch"

    def forward(self, input: Tensor) -> Tensor:
        weight, bias = parameter(self, "weight"), parameter(self, "bias")
        return layer_norm(input, self.normalized_shape, weight, bias, self.eps)


class RMSNorm(nn.RMSNorm):
    """As `torch.nn.RMSNorm`, with its arguments and state_dict."""

    __module__ = "normforge.torch"

    def forward(self, x: Tensor) -> Tensor:
        return rms_norm(x, self.normalized_shape, parameter(self, "weight"), self.eps)


class GroupNorm(nn.GroupNorm):
    """As `torch.nn.GroupNorm`, with its arguments and state_dict."""

    __module__ = "normforge.torch"

    def forward(self, input: Tensor) -> Tensor:
        weight, bias = parameter(self, "weight"), parameter(self, "bias")
        return group_norm(group_norm_input(input), self.num_groups, weight, bias, self.eps)


class _BatchNorm(nn.modules.batchnorm._BatchNorm):
    def forward(self, input: Tensor) -> Tensor:
        if not is_stand_in(input):
            self._check_input_dim(input)  # type: ignore[no-untyped-call]
        mean, variance = _buffer(self, "running_mean"), _buffer(self, "running_var")
        weight, bias = parameter(self, "weight"), parameter(self, "bias")
        count, momentum = None, self.momentum or 0.0
        if self.training and not self.track_running_stats:
            mean = variance = None
        elif self.training:
            count = _buffer(self, "num_batches_tracked")
            if count is not None and self.momentum is None:
                momentum = 1 / (float(count) + 1)
        training = self.training or (mean is None and variance is None)
        y = batch_norm(input, mean, variance, weight, bias, training, momentum, self.eps)
        if count is not None:  # last, so that a call that fails changes nothing
            count.add_(1)
        return y


class _InstanceNorm(nn.modules.instancenorm._InstanceNorm):
    def _apply_instance_norm(self, input: Tensor) -> Tensor:
        mean, variance = _buffer(self, "running_mean"), _buffer(self, "running_var")
        weight, bias = parameter(self, "weight"), parameter(self, "bias")
        own = self.training or not self.track_running_stats
        return instance_norm(
            input, mean, variance, weight, bias, own, self.momentum or 0.0, self.eps
        )


class BatchNorm1d(_BatchNorm, nn.BatchNorm1d):
    """As `torch.nn.BatchNorm1d`, with its arguments and state_dict."""

    __module__ = "normforge.torch"


class BatchNorm2d(_BatchNorm, nn.BatchNorm2d):
    """As `torch.nn.BatchNorm2d`, with its arguments and state_dict."""

    __module__ = "normforge.torch"


class BatchNorm3d(_BatchNorm, nn.BatchNorm3d):
    """As `torch.nn.BatchNorm3d`, with its arguments and state_dict."""

    __module__ = "normforge.torch"


class InstanceNorm1d(_InstanceNorm, nn.InstanceNorm1d):
    """As `torch.nn.InstanceNorm1d`, with its arguments and state_dict."""

    __module__ = "normforge.torch"


class InstanceNorm2d(_InstanceNorm, nn.InstanceNorm2d):
    """As `torch.nn.InstanceNorm2d`, with its arguments and state_dict."""

    __module__ = "normforge.torch"


class InstanceNorm3d(_InstanceNorm, nn.InstanceNorm3d):
    """As `torch.nn.InstanceNorm3d`, with its arguments and state_dict."""

    __module__ = "normforge.torch"
