"""fairseq's quantile, which has no limit on the size of its input."""

from typing import Any

from torch import Tensor

from ..torch import quantiles


def torch_quantile(
    input: Tensor,
    q: Any,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "nearest",
    out: Tensor | None = None,
) -> Tensor:
    """The element of rank `q * (n - 1)`, from zero, rounded as `interpolation` says.

    That is "nearest" (ties to even), "lower" or "higher". `dim=None` takes all the elements. NaN
    sorts last, and the gradient reaches one element.
    """
    if out is not None:
        raise ValueError("'out' is not supported: use the tensor that is returned")
    return quantiles(input, [q], dim, keepdim, interpolation=interpolation).squeeze(0)
