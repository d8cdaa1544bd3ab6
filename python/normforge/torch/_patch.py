"""patch and unpatch.

A module is patched by changing its class to a subclass of the same name. It stays the same object,
so its parameters, hooks, mode and every reference to it stay as they are.
"""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from types import MethodType
from typing import Any

import torch
from torch import nn
from torch.nn.utils import parametrize

from ._form import Form, runner_of
from ._forwards import FORWARDS, Patch, activation_step, is_scale_shift
from ._modules import GroupNorm, LayerNorm, RMSNorm
from ._neighbours import activated_submodules, residual_chain
from ._probe import eps_attributes, find_form
from ._stand_in import NotReplaceableError, attributes_of

_OURS: dict[str, type[nn.Module]] = {
    "layer_norm": LayerNorm,
    "rms_norm": RMSNorm,
    "group_norm": GroupNorm,
}
_THEIRS: dict[str, type[nn.Module]] = {
    "layer_norm": nn.LayerNorm,
    "rms_norm": nn.RMSNorm,
    "group_norm": nn.GroupNorm,
}


@dataclass
class PatchReport:
    """What one call of `patch` did. Both tables are by the names of `named_modules()`.

    `replaced` says what each module now runs, and `skipped` why a norm was left as it was.
    """

    __module__ = "normforge.torch"

    replaced: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        lines = []
        for title, table in (("Replaced", self.replaced), ("Skipped", self.skipped)):
            lines.append(f"{title} {len(table)} module{'s' * (len(table) != 1)}")
            groups: dict[str, list[str]] = {}
            for name, text in table.items():
                groups.setdefault(text, []).append(name or "the model itself")
            for text, names in groups.items():
                more = f" and {len(names) - 1} more" if len(names) > 1 else ""
                lines.append(f"  {text} ({names[0]}{more})")
        return "\n".join(lines)


# ---- Classes


def _restore(kind: str, original: type) -> nn.Module:
    """Pickles name this function."""
    return object.__new__(_patched_class(kind, original))


@functools.cache
def _patched_class(kind: str, original: type) -> type[nn.Module]:
    if original is _THEIRS.get(kind):
        return _OURS[kind]

    def reduce(self: nn.Module, _protocol: int) -> tuple[Any, ...]:
        return _restore, (kind, original), self.__getstate__()  # type: ignore[no-untyped-call]

    members = {
        "__module__": __name__,
        "__doc__": original.__doc__,
        "__reduce_ex__": reduce,
        "_normforge": None,
        "_normforge_base": original,
    }
    if kind in _OURS:  # ours goes after the subclass, and so before PyTorch's
        return type(original.__name__, (original, _OURS[kind]), members)
    return type(original.__name__, (original,), {**members, "forward": FORWARDS[kind]})


def _install(module: nn.Module, found: Patch) -> None:
    try:
        module.__class__ = _patched_class(found.kind, found.original)
    except TypeError as error:
        raise NotReplaceableError(f"its class cannot be extended: {error}") from error
    vars(module).pop("forward", None)
    vars(module)["_normforge"] = found


def _is_ours(module: nn.Module) -> bool:
    forward = type(module).forward
    ours = [each.forward for each in _OURS.values()]
    is_drop_in = str(getattr(forward, "__module__", "")).startswith("normforge.compat.")
    runs_kernel = (forward in ours or is_drop_in) and "forward" not in vars(module)
    return "_normforge" in vars(module) or runs_kernel


# ---- Norms


def _is_named_as_norm(module: nn.Module) -> bool:
    if isinstance(module, tuple(_THEIRS.values())):
        return True
    if type(module).__module__ == nn.utils.parametrizations.__name__:  # norms of weights
        return False
    names = [kind.__name__ for kind in type(module).__mro__]
    names.append(getattr(module, "original_name", "") if _is_scripted(module) else "")
    if module._modules.keys() <= {"drop", "act"}:
        return any("norm" in name.lower() for name in names)
    wraps_one = any(map(_is_named_as_norm, module.children()))
    return not wraps_one and any(name.endswith("Norm") for name in names)


def _is_scripted(module: nn.Module) -> bool:
    return isinstance(module, torch.jit.ScriptModule)


def _forward_of(module: nn.Module) -> Callable[..., Any]:
    if "forward" not in vars(module):
        return type(module).forward
    own = vars(module)["forward"]
    if not isinstance(own, MethodType) or own.__self__ is not module:
        raise NotReplaceableError("its forward is wrapped; patch the model before wrapping it")
    return own.__func__


def _runs_as(module: nn.Module, theirs: type[nn.Module]) -> bool:
    """Whether it runs the code that PyTorch ships, on its parameters as they are stored."""
    kind = type(module)
    return (
        "forward" not in vars(module)
        and kind.forward is theirs.forward
        # Some programs replace the forward of PyTorch's own class, and keep its name.
        and getattr(kind.forward, "__globals__", None) is vars(nn.modules.normalization)
        and kind.__getattr__ is nn.Module.__getattr__
        and not any(hasattr(kind, name) for name in module._parameters)
    )


def _input_name(module: nn.Module, forward: Callable[..., Any]) -> str:
    """Checks all that can be seen without running it."""
    if buffers := [name for name, buffer in module._buffers.items() if buffer is not None]:
        raise NotReplaceableError(f"it keeps buffers ({', '.join(buffers)})")
    if module._modules and set(module._modules) != {"drop", "act"}:
        raise NotReplaceableError(f"it has submodules ({', '.join(module._modules)})")
    if any(map(nn.parameter.is_lazy, module.parameters())):
        raise NotReplaceableError("its parameters have no shape yet; run the model once first")
    if held := [n for n, value in attributes_of(module).items() if isinstance(value, torch.Tensor)]:
        raise NotReplaceableError(f"it keeps tensors that are not parameters ({', '.join(held)})")
    names = list(inspect.signature(forward).parameters)[1:]
    if len(names) != 1:
        raise NotReplaceableError(f"its forward takes ({', '.join(names)}), not one tensor")
    return names[0]


def _describe(form: Form, dtype: torch.dtype | None) -> str:
    roundings = dict(form.roundings)
    if (dtype or torch.float32, dtype, "") not in roundings and dtype is not torch.float64:
        raise NotReplaceableError(f"it is {form.norm}, but rounds {dtype} in an order of its own")
    text = form.norm + " over dimension 1" * (form.channel_dim == 1 and form.norm != "group_norm")
    text += " with 1 + weight" * form.zero_centered
    half = roundings.get((torch.bfloat16, dtype and torch.bfloat16, ""))
    if half is None:
        return f"{text} in float32 only"
    rounds = form.weight and half.normalized is not torch.float32
    return f"{text}, rounded before the weight" if rounds else text


class _Patcher:
    def __init__(self) -> None:
        self._forms: dict[object, Form | NotReplaceableError] = {}

    def _form_of(self, module: nn.Module, forward: Callable[..., Any]) -> Form:
        """Modules that differ only in the values of their parameters share one check."""
        attributes = [
            (name, value if isinstance(value, str | float | int | torch.Size) else id(value))
            if not isinstance(value, tuple)
            else (name, repr(value))
            for name, value in attributes_of(module).items()
        ]
        shapes = [(name, p if p is None else p.shape) for name, p in module._parameters.items()]
        key = (type(module), forward, *attributes, *shapes, *module._modules)
        if key not in self._forms:
            try:
                self._forms[key] = find_form(module, forward)
            except NotReplaceableError as error:
                self._forms[key] = error
        found = self._forms[key]
        if isinstance(found, NotReplaceableError):
            raise found
        return found

    def norm(self, module: nn.Module, fuse: bool) -> tuple[Patch, str]:
        if _is_scripted(module):
            raise NotReplaceableError("it is TorchScript")
        if _is_ours(module):
            raise NotReplaceableError("it is normforge's already")
        if parametrize.is_parametrized(module):
            raise NotReplaceableError("it is parametrized; patch the model before doing that")
        forward = _forward_of(module)
        for kind, theirs in _THEIRS.items():
            if _runs_as(module, theirs):
                return Patch(kind, type(module)), kind
        found = Patch("norm_act" if module._modules else "norm", type(module))
        found.names = (_input_name(module, forward),)
        found.forward = forward if "forward" in vars(module) else None
        form = self._form_of(module, forward)
        text = _describe(form, getattr(module, form.weight).dtype if form.weight else None)
        step = activation_step(module._modules.get("act")) if fuse else ""
        found.runners = {each: runner_of(form, each) for each in ("", step)}
        fused = step and type(module._modules["drop"]) is nn.Identity
        return found, f"{text} + {step}" if fused else text

    def block(self, module: nn.Module) -> tuple[Patch, str] | None:
        """Comes after its norms have been patched."""
        if "_normforge" in vars(module) or "forward" in vars(module) or _is_scripted(module):
            return None
        kinds = {name: type(child) for name, child in module._modules.items()}
        if LayerNorm in kinds.values():
            names = residual_chain(type(module).forward)
            chain = [kinds.get(name) for name in names or ()]
            if names and chain[0] and chain[1:] == [nn.Dropout, LayerNorm]:
                found = Patch("residual", type(module))
                found.names = names
                return found, "dropout + residual + layer_norm"
        return self._resnet(module) if GroupNorm in kinds.values() else None

    def _resnet(self, module: nn.Module) -> tuple[Patch, str] | None:
        step = activation_step(module._modules.get("nonlinearity"))
        if not step:
            return None
        found, forward = Patch("resnet", type(module)), type(module).forward
        found.names = tuple(sorted(activated_submodules(forward, True)))
        for name in sorted(activated_submodules(forward, False)):
            norm = module._modules.get(name)
            if type(norm) is GroupNorm:
                form = self._form_of(norm, nn.GroupNorm.forward)
                found.runners[name] = runner_of(form, step)
        fused = [
            name for name in found.runners if name in found.names or not is_scale_shift(module)
        ]
        return (found, f"group_norm + {step} for {' and '.join(fused)}") if fused else None


def _check_model(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"'model' must be a torch.nn.Module, not {type(model).__name__}; "
            "for a pipeline, pass each of its models"
        )


def patch(model: nn.Module, *, fuse: bool = True) -> PatchReport:
    """Makes the model's norms run our kernels, in place, and says which it changed.

    With `fuse=False` no norm is joined with its neighbours, so dropout keeps PyTorch's masks.
    """
    _check_model(model)
    patcher, report = _Patcher(), PatchReport()
    modules = dict(model.named_modules())

    def attempt(name: str, find: Callable[[nn.Module], tuple[Patch, str] | None]) -> str | None:
        label = type(modules[name]).__name__
        try:
            if outcome := find(modules[name]):
                _install(modules[name], outcome[0])
                report.replaced[name] = f"{label}: {outcome[1]}"
        except NotReplaceableError as error:
            return f"{label}: {error}"
        return None

    for name, module in modules.items():
        named = _is_named_as_norm(module)
        if named or (not module._modules and eps_attributes(module)):
            reason = attempt(name, functools.partial(patcher.norm, fuse=fuse))
            if reason and named:
                report.skipped[name] = reason
    for name in modules if fuse else ():
        if reason := attempt(name, patcher.block):
            report.skipped[name] = reason
    return report


def unpatch(model: nn.Module) -> list[str]:
    """Undoes `patch`, in place, and gives the names of the modules that it restored."""
    _check_model(model)
    patched = {name: m for name, m in model.named_modules() if "_normforge" in vars(m)}
    for name, module in patched.items():
        found = vars(module)["_normforge"]
        if type(module) is not _patched_class(found.kind, found.original):
            raise ValueError(
                f"'{name}' became a {type(module).__name__} after it was patched; undo that first"
            )
        # A wrapper would go on calling our forward. Taking one off leaves ours on the instance.
        if module.forward != MethodType(type(module).forward, module):
            raise ValueError(f"'{name}' got another forward after it was patched; undo that first")
    for module in patched.values():
        found = vars(module).pop("_normforge")
        vars(module).pop("forward", None)
        module.__class__ = found.original
        if found.forward is not None:
            vars(module)["forward"] = MethodType(found.forward, module)
    return list(patched)
