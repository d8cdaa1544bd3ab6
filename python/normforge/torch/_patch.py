"""patch and unpatch.

A module is patched by changing its class to a subclass of the same name. It stays the same object,
so its parameters, hooks, mode and every reference to it stay as they are.
"""

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from types import MethodType
from typing import Any

import torch
from torch import nn
from torch.nn.utils import parametrize

from . import _modules
from ._forwards import FORWARDS, Patch, activation_step, is_scale_shift
from ._modules import GroupNorm, LayerNorm
from ._neighbours import activated_submodules, residual_chain
from ._reading.runner import Readers, Runner
from ._reading.stand_in import WRAPPED_FORWARD, NotReplaceableError, attributes_of, has_tail

# PyTorch's norms, each of which has a class of ours with the same name.
_THEIRS: dict[str, type[nn.Module]] = {
    "layer_norm": nn.LayerNorm,
    "rms_norm": nn.RMSNorm,
    "group_norm": nn.GroupNorm,
    "batch_norm_1d": nn.BatchNorm1d,
    "batch_norm_2d": nn.BatchNorm2d,
    "batch_norm_3d": nn.BatchNorm3d,
    "instance_norm_1d": nn.InstanceNorm1d,
    "instance_norm_2d": nn.InstanceNorm2d,
    "instance_norm_3d": nn.InstanceNorm3d,
}
_OURS: dict[str, type[nn.Module]] = {
    kind: getattr(_modules, theirs.__name__) for kind, theirs in _THEIRS.items()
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

    def load(self: nn.Module, state: dict[str, Any]) -> None:
        original.__setstate__(self, state)  # type: ignore[attr-defined]
        _read_copy(self)

    members: dict[str, Any] = {
        "__module__": __name__,
        "__doc__": original.__doc__,
        "__reduce_ex__": reduce,
        "_normforge": None,
        "_normforge_base": original,
    }
    if kind in _OURS:  # ours goes after the subclass, and so before PyTorch's
        return type(original.__name__, (original, _OURS[kind]), members)
    if kind != "residual":
        members["__setstate__"] = load
    return type(original.__name__, (original,), {**members, "forward": FORWARDS[kind]})


def _set_forward(module: nn.Module, own: Callable[..., Any] | None) -> None:
    """To this function, or else to that of its class. accelerate's wrapper stays around it."""
    if WRAPPED_FORWARD in vars(module):
        vars(module)[WRAPPED_FORWARD] = MethodType(own or type(module).forward, module)
    elif own:
        vars(module)["forward"] = MethodType(own, module)
    else:
        vars(module).pop("forward", None)


def _forward_of(module: nn.Module) -> Callable[..., Any] | None:
    """The function that it runs, inside any wrapper of accelerate's. None if another hides it."""
    own = vars(module).get(WRAPPED_FORWARD) or vars(module).get("forward")
    if own is None:
        return type(module).forward
    return own.__func__ if isinstance(own, MethodType) and own.__self__ is module else None


def _install(module: nn.Module, found: Patch) -> None:
    try:
        module.__class__ = _patched_class(found.kind, found.original)
    except TypeError as error:
        raise NotReplaceableError(f"its class cannot be extended: {error}") from error
    _set_forward(module, None)
    vars(module)["_normforge"] = found


def _uninstall(module: nn.Module) -> None:
    found = vars(module).pop("_normforge")
    module.__class__ = found.original
    _set_forward(module, found.forward)


def _is_ours(module: nn.Module) -> bool:
    forward = _forward_of(module)
    is_drop_in = str(getattr(forward, "__module__", "")).startswith("normforge.compat.")
    is_instance_norm = isinstance(module, _modules._InstanceNorm)  # which keeps PyTorch's forward
    runs_ours = getattr(forward, "__module__", "") == _modules.__name__
    return "_normforge" in vars(module) or runs_ours or is_drop_in or is_instance_norm


def _read_copy(module: nn.Module) -> None:
    """A copy or a pickle holds no reading. One that cannot be read runs its own forward."""
    if (stored := vars(module).get("_normforge")) is None:
        return
    found = vars(module)["_normforge"] = copy.copy(stored)
    if "fuses" not in vars(found):  # release 0.1.0 had a runner for each activation
        found.fuses = len(found.runners) > 1
        vars(found).pop("assumptions", None)
    names = list(stored.runners) if found.kind == "resnet" else [""]
    found.runners = {name: Runner(stored.runners[name].readers) for name in names}
    for name, runner in found.runners.items():
        kind = nn.GroupNorm if name else found.original
        with contextlib.suppress(NotReplaceableError):
            norm = module._modules.get(name, module)
            runner.read(norm, kind, found.forward or kind.forward, found.kind == "norm_act")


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


def _may_be_norm(module: nn.Module) -> bool:
    """Whatever its name: it has an eps, or parameters that are all vectors."""
    if module._modules or type(module).__module__.startswith("torch.") or _is_scripted(module):
        return False
    attributes = attributes_of(module).items()
    if any("eps" in name.lower() and type(value) in (float, int) for name, value in attributes):
        return True
    shapes = [p.shape for p in module.parameters() if not nn.parameter.is_lazy(p)]
    return bool(shapes) and all(shape.numel() == max(shape, default=0) for shape in shapes)


def _runs_as(module: nn.Module, theirs: type[nn.Module]) -> bool:
    """Whether it runs the code that PyTorch ships, on its tensors as they are stored."""
    kind, method = type(module), "_apply_instance_norm"
    return (
        isinstance(module, theirs)
        and _forward_of(module) is kind.forward is theirs.forward
        # Some programs replace the forward of PyTorch's own class, and keep its name.
        and getattr(kind.forward, "__globals__", None) is vars(inspect.getmodule(theirs))
        and getattr(kind, method, None) is getattr(theirs, method, None)
        and kind.__getattr__ is nn.Module.__getattr__
        and not any(hasattr(kind, name) for name in (*module._parameters, *module._buffers))
    )


def _class_for(module: nn.Module) -> str | None:
    """An instance norm that keeps no statistics is read, as packs hold it as a group_norm."""
    kind = next((kind for kind, theirs in _THEIRS.items() if _runs_as(module, theirs)), None)
    if kind and kind.startswith("instance") and not module.track_running_stats:
        return None
    return kind


class _Patcher:
    def __init__(self) -> None:
        self._readers = Readers()

    def norm(self, module: nn.Module, fuse: bool) -> tuple[Patch, str]:
        if _is_scripted(module):
            raise NotReplaceableError("it is TorchScript")
        if _is_ours(module):
            raise NotReplaceableError("it is normforge's already")
        if parametrize.is_parametrized(module):
            raise NotReplaceableError("it is parametrized; patch the model before doing that")
        if not (forward := _forward_of(module)):
            raise NotReplaceableError("its forward is wrapped; patch the model before wrapping it")
        if any(map(nn.parameter.is_lazy, (*module.parameters(), *module.buffers()))):
            raise NotReplaceableError("its parameters have no shape yet; run the model once first")
        if isinstance(module, nn.SyncBatchNorm):
            raise NotReplaceableError("its statistics are shared between processes")
        if kind := _class_for(module):
            return Patch(kind, type(module)), kind[: kind.index("norm") + len("norm")]
        found = Patch("norm_act" if has_tail(module) else "norm", type(module))
        found.forward = None if forward is type(module).forward else forward
        own = list(inspect.signature(forward).parameters.values())[1:]
        found.names = tuple(each.name for each in own if each.kind <= each.POSITIONAL_OR_KEYWORD)
        found.runners, found.fuses = {"": Runner(self._readers)}, fuse
        findings = found.runners[""].read(module, type(module), forward, has_tail(module)).findings
        if not findings.reduces and not _is_named_as_norm(module):
            raise NotReplaceableError("it is no norm")
        step = activation_step(module.act) if fuse and has_tail(module) else ""
        is_fused = step and type(module.drop) is nn.Identity
        return found, f"{findings.description} + {step}" if is_fused else findings.description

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
                found.runners[name] = Runner(self._readers)
                found.runners[name].read(norm, nn.GroupNorm, nn.GroupNorm.forward)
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
        if named or _may_be_norm(module):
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
        if _forward_of(module) is not type(module).forward:
            raise ValueError(f"'{name}' got another forward after it was patched; undo that first")
    for module in patched.values():
        _uninstall(module)
    return list(patched)
