"""Finds the form of a norm by running a stand-in for it beside each candidate formula.

Float32 trials settle the formula, the ranks and the layout. Trials in each mix of dtypes settle
where it rounds. What was not seen to match stays out of the form, and so with the norm's own code.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ._form import Form, Rounding, Setting
from ._host import SPEC_DTYPES
from ._layout import LAYOUTS, arranged, order_of, result_order
from ._stand_in import NotReplaceableError, StandIn, attributes_of, autocast_as, isolated

_F32 = torch.float32
_EXACT = Rounding(_F32, _F32, _F32)
_ROW_NORMS = ("layer_norm", "rms_norm", "simple_norm", "l2_norm")
_USUAL_EPS = (1e-5, 1e-6, 1e-8, 1e-12, 0.0)
_OTHER_EXTENTS = (2, 3, 2, 2)
_WIDTHS = (24, 1540)  # for a norm that names none
_WIDEST_SQUARE = 1024  # a trial of width x width elements is too slow beyond it


def eps_attributes(module: nn.Module) -> list[str]:
    found = attributes_of(module).items()
    return [name for name, value in found if "eps" in name.lower() and type(value) in (float, int)]


def _width_of(stand_in: StandIn) -> int:
    shapes = set(stand_in.shapes.values())
    declared = getattr(stand_in.module, "normalized_shape", None)
    if not shapes and isinstance(declared, tuple | list):
        shapes = {torch.Size(declared)}
    if len(stand_in.shapes) > 2 or len(shapes) > 1:
        names = ", ".join(stand_in.shapes)
        raise NotReplaceableError(f"its parameters ({names}) are not a weight and a bias")
    for shape in shapes:
        if shape.numel() != max(shape, default=0):
            raise NotReplaceableError(f"its shape {tuple(shape)} is not that of one dimension")
        return shape.numel()
    counts = [getattr(stand_in.module, name, None) for name in ("num_channels", "num_features")]
    return next((count for count in counts if isinstance(count, int)), 0)


def _candidates(stand_in: StandIn) -> Iterator[Form]:
    width = _width_of(stand_in)
    counts = [getattr(stand_in.module, name, 0) for name in ("num_groups", "groups")] + [width]
    groups = {n: None for n in counts if isinstance(n, int) and 0 < n <= width and width % n == 0}
    # These would match as row norms on the trials' shapes, but on none that they are meant for.
    has_rows = width != 1 and not isinstance(stand_in.module, nn.InstanceNorm1d)
    norms = [(norm, 1, dim) for dim in (-1, 1) for norm in _ROW_NORMS if has_rows]
    norms += [("group_norm", count, 1) for count in groups]
    epsilons: list[str | float] = [*eps_attributes(stand_in.module), *_USUAL_EPS]
    for eps, names in itertools.product(epsilons, itertools.permutations(stand_in.shapes)):
        weight, bias = (*names, "", "")[:2]
        for norm, zero_centered in itertools.product(norms, (False, True)[: 1 + bool(weight)]):
            yield Form(*norm, weight, bias, zero_centered, eps, width)


def _normalize(form: Form, x: Tensor, eps: float) -> Tensor:
    """In the dtype of x, with a rounding after each operation."""
    grouped = form.norm == "group_norm"
    rows, dim = (x.reshape(len(x), form.groups, -1), -1) if grouped else (x, form.channel_dim)
    if grouped or form.norm == "layer_norm":
        rows = rows - rows.mean(dim, keepdim=True)
    if form.norm == "simple_norm":
        spread = rows.var(dim, keepdim=True)
    else:
        spread = (torch.sum if form.norm == "l2_norm" else torch.mean)(rows.pow(2), dim, True)
    return (rows * torch.rsqrt(spread + eps)).reshape(x.shape)


def _finish(form: Form, n: Tensor, parameters: Mapping[str, Tensor], rounding: Rounding) -> Tensor:
    shape = [-1 if dim == form.channel_dim % n.ndim else 1 for dim in range(n.ndim)]
    y = n.to(rounding.normalized).float()
    if form.weight:
        y = y * (parameters[form.weight].float().view(shape) + form.zero_centered)
    if form.bias:
        y = y.to(rounding.product).float() + parameters[form.bias].float().view(shape)
    return y.to(rounding.result)


def _is_close(found: Tensor | None, wanted: Tensor, floor: float = 0) -> bool:
    if found is None or found.dtype is not wanted.dtype:
        return False
    if (missing := wanted.isnan()).any():
        if not found.isnan().equal(missing):
            return False
        found, wanted = found.masked_fill(missing, 0), wanted.masked_fill(missing, 0)
    typical = wanted.square().mean().sqrt() + floor
    return bool(((found - wanted).abs() <= 1e-4 * (wanted.abs() + typical)).all())


def _rounds_alike(found: Tensor, wanted: Tensor) -> bool:
    """The order of a sum moves a few values over a tie. Another rounding moves about a quarter."""
    error, size = (found.float() - wanted.float()).abs(), wanted.float().abs() + 1
    same = error <= (2e-6 * size if found.dtype is _F32 else 0)
    return bool(same.float().mean() > 0.97 and (error <= size / 16).all())


class _Probe:
    def __init__(self, stand_in: StandIn) -> None:
        self.stand_in, self.generator = stand_in, torch.Generator().manual_seed(0)
        self.parameters = {
            name: self._random(*shape) / 2 + 0.75 for name, shape in stand_in.shapes.items()
        }
        self._first_trials: dict[tuple[int, int], tuple[Tensor, Tensor | None]] = {}

    def _random(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, dtype=_F32)

    def _input(self, form: Form, rank: int, width: int = _WIDTHS[0], elements: int = 0) -> Tensor:
        shape, width = list(_OTHER_EXTENTS[: rank - 1]), form.width or width
        if shape:
            shape[0] = max(shape[0], elements // (width * math.prod(shape[1:])))
        shape.insert(form.channel_dim % rank, width)
        return self._random(*shape) + 0.5

    def _eps(self, form: Form) -> float:
        return getattr(self.stand_in.module, form.eps) if isinstance(form.eps, str) else form.eps

    def _exact(self, form: Form, x: Tensor, parameters: Mapping[str, Tensor], eps: float) -> Tensor:
        return _finish(form, _normalize(form, x.double(), eps), parameters, _EXACT)

    def ranks(self, form: Form) -> tuple[int, ...]:
        """Those at which one trial agrees. Most candidates end here, so they share the trials."""
        found: list[int] = []
        for rank in (4, 3, 5, 2, 1)[: 5 if form.channel_dim == -1 else 4]:
            if rank < 3 and not found:
                break
            if (form.channel_dim, rank) not in self._first_trials:
                x = self._input(form, rank)
                self._first_trials[form.channel_dim, rank] = x, self.stand_in(x, self.parameters)
            x, y = self._first_trials[form.channel_dim, rank]
            if y is not None and _is_close(
                y, self._exact(form, x, self.parameters, self._eps(form))
            ):
                found.append(rank)
        return tuple(found)

    def ran(self) -> bool:
        return any(y is not None for _, y in self._first_trials.values())

    def _agrees(self, form: Form, x: Tensor, gain: float = 1, **attributes: Any) -> bool:
        parameters = {name: tensor * gain for name, tensor in self.parameters.items()}
        eps = attributes.get(str(form.eps), self._eps(form))
        found = self.stand_in(x, parameters, **attributes)
        return _is_close(found, self._exact(form, x, parameters, eps))

    def holds(self, form: Form) -> bool:
        """At scales that show eps and any clamp, with a NaN, at other sizes, in both modes."""
        rank = form.ranks[0]
        x = self._input(form, rank, _WIDTHS[1])
        inputs = [x * scale for scale in (0, 1e-7, 1e-5, 1e-3, 1e2, 1e6)]
        for outlier in (1e3, math.nan):
            inputs.append(x.clone())
            inputs[-1].view(-1)[0] = outlier
        inputs += [x[:1], self._input(form, rank, elements=1 << 15)]
        if 0 < form.width <= _WIDEST_SQUARE:  # some norms tell their dimension by its extent
            inputs.append(self._random(1, form.width, *[1] * (rank - 3), form.width))
        return (
            all(self._agrees(form, each) for each in inputs)
            and all(self._agrees(form, x, gain, training=False) for gain in (1, -1e5))
            and (not isinstance(form.eps, str) or self._agrees(form, x, 1, **{form.eps: 0.25}))
        )

    def gradients_agree(self, form: Form) -> bool:
        x = self._input(form, form.ranks[0])
        leaves = [tensor.clone().requires_grad_() for tensor in (x, *self.parameters.values())]
        parameters, grad = (
            dict(zip(self.parameters, leaves[1:], strict=True)),
            self._random(*x.shape),
        )
        with torch.enable_grad():
            y = self.stand_in(leaves[0], parameters)
            exact = self._exact(form, leaves[0], parameters, self._eps(form))
        if y is None or not y.requires_grad or not _is_close(y, exact):
            return False
        try:
            found = torch.autograd.grad(y, leaves, grad, allow_unused=True)
        except RuntimeError:
            return False
        wanted = torch.autograd.grad(exact, leaves, grad)
        return all(_is_close(*pair, 1) for pair in zip(found, wanted, strict=True))

    def layout(self, form: Form) -> str:
        layouts, dim = list(LAYOUTS), form.channel_dim
        for rank in form.ranks:
            dims = list(range(rank))
            for order in (dims, [0, *dims[2:], *dims[1:2]], [*dims[1::-1], *dims[2:]]):
                x = arranged(self._input(form, rank), order)
                y = self.stand_in(x, self.parameters)
                if y is not None:
                    if not _is_close(y, self._exact(form, x, self.parameters, self._eps(form))):
                        raise NotReplaceableError("its results depend on the strides of its input")
                    seen = order_of(y.shape, y.stride())
                    layouts = [
                        each
                        for each in layouts
                        if result_order(each, x.shape, x.stride(), dim, True) == seen
                    ]
        if not layouts:
            raise NotReplaceableError("the strides of its result follow no rule that we know")
        return layouts[0]

    def _rounding(
        self, form: Form, x: Tensor, parameters: Mapping[str, Tensor], y: Tensor, half: torch.dtype
    ) -> Rounding | None:
        stages = [(_F32, _F32)]
        if not form.zero_centered:
            stages += [(half, _F32), (half, half), (_F32, half)]
        # A norm that takes even its statistics in 16 bits matches the second. Ours stay in float32.
        for source in (x.double(), x):
            n = _normalize(form, source, self._eps(form))
            for stage in stages:
                rounding = Rounding(*stage, y.dtype)
                if _rounds_alike(y, _finish(form, n, parameters, rounding)):
                    return rounding._replace(normalized=half) if n.dtype is half else rounding
        return None

    def roundings(self, form: Form) -> Iterator[tuple[Setting, Rounding]]:
        source = self._input(form, form.ranks[0], elements=4096)
        mixes = [(_F32, _F32, torch.bfloat16)]
        for half in (torch.bfloat16, torch.float16):
            mixes += [(half, half, half), (half, _F32, half), (_F32, half, half)]
        for dtype, parameter_dtype, half in mixes:
            if not form.weight and parameter_dtype is not dtype:
                continue
            x = source.to(dtype)
            parameters = {name: p.to(parameter_dtype) for name, p in self.parameters.items()}
            results = {}
            for device in ("", "cpu", "cuda"):
                with autocast_as(device, half):
                    results[device] = self.stand_in(x, parameters)
            if not _is_same(results[""], results["cpu"]):  # it asks for autocast's dtype itself
                results = {"": results[""]}
            for device, y in results.items():
                if y is not None and y.dtype in SPEC_DTYPES:
                    rounding = self._rounding(form, x, parameters, y, half)
                    if rounding:
                        yield (dtype, parameter_dtype if form.weight else None, device), rounding

    def ends_in_drop_and_act(self, form: Form) -> bool:
        x = self._input(form, form.ranks[0])
        plain = self.stand_in(x, self.parameters)
        children: dict[str, Any] = self.stand_in.module._modules
        before = dict(children)
        # Neither commutes with the other, with a permutation or with a change of dtype.
        children.update(drop=lambda y: y.cumsum(1), act=lambda y: y.cumsum(-1).sin().double())
        found = self.stand_in(x, self.parameters)
        wanted = None if plain is None else children["act"](children["drop"](plain))
        children.update(before)
        return found is not None and _is_same(found, wanted)


def _is_same(first: Tensor | None, second: Tensor | None) -> bool:
    if first is None or second is None:
        return first is second
    return first.dtype is second.dtype and first.equal(second)


def _formula(probe: _Probe) -> Form:
    for candidate in _candidates(probe.stand_in):
        form = candidate._replace(ranks=probe.ranks(candidate))
        if form.ranks and probe.holds(form):
            if not probe.gradients_agree(form):
                raise NotReplaceableError(f"its results are {form.norm}'s, but not its gradients")
            return form
    if not probe.ran() and probe.stand_in.failure:
        raise NotReplaceableError(f"its forward failed in the check: {probe.stand_in.failure}")
    raise NotReplaceableError("its results match none of the norms that we know")


def find_form(module: nn.Module, forward: Callable[..., Any]) -> tuple[Form, list[str]]:
    """The form, and the attributes that it depends on besides those that are read on each call.

    Any submodules must be `drop` and `act`. The form is of what comes before them.
    """
    with isolated():
        probe = _Probe(StandIn(module, forward))
        form = _formula(probe)
        if module._modules and not probe.ends_in_drop_and_act(form):
            raise NotReplaceableError("it is not a norm followed by its drop and its act")
        form = form._replace(layout=probe.layout(form), roundings=tuple(probe.roundings(form)))
        probe.stand_in.check_unchanged()
    if form.weight and len(shape := probe.stand_in.shapes[form.weight]) > 1:
        form = form._replace(stored_shape=tuple(shape))
    names = probe.stand_in.names_read() - {form.weight, form.bias, form.eps, *module._modules}
    return form, sorted(names)
