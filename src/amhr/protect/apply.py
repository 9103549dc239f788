"""Turn a model and a plan into a hardened model."""

from typing import TypeGuard

from torch import nn

from amhr.errors import InputError, suggestion
from amhr.protect.channels import Weighted, channel_axis, channel_counts
from amhr.protect.check_words import attach_check_words
from amhr.protect.copying import copy_model
from amhr.protect.guard import SIDES, attach_guards
from amhr.protect.original import is_hardened
from amhr.protect.plan import Plan
from amhr.protect.tmr import TmrConv2d, TmrLinear


def apply_plan(model: nn.Module, plan: Plan, *, blank: bool = False) -> nn.Module:
    """Return a hardened model in evaluation mode, with the same module paths and its own copy of every weight.

    A `blank` one is about to get its weights and check words from a file.
    """
    check_plan(model, plan)
    layers = {path: _layer(model, path) for path in plan.layers}
    copies: dict[int, nn.Module] = {}
    for path, layer in layers.items():
        if (kernels := plan.layers[path].tmr) and is_protectable(layer):
            copies[id(layer)] = TmrLinear(layer, kernels) if isinstance(layer, nn.Linear) else TmrConv2d(layer, kernels)
    hardened = copy_model(model, copies)
    for path, layer in layers.items():
        attach_guards(copies[id(layer)], plan.layers[path], channel_axis(layer))
    if plan.check_words:
        attach_check_words(hardened, compute=not blank)
    return hardened.eval()


def check_plan(model: nn.Module, plan: Plan) -> None:
    if is_hardened(model):
        raise InputError("This model is already hardened. Harden the original, or measure this one with `amhr inject`.")
    advice = "Check that the plan was made for this model."
    for path, protection in plan.layers.items():
        layer = _layer(model, path)
        counts = channel_counts(layer)
        if protection.tmr and not is_protectable(layer):
            raise InputError(
                f"TMR protects plain 2-D convolutions and linear layers without hooks, and {path} is another "
                f"{type(layer).__name__}. Remove its kernels from the plan."
            )
        if protection.tmr and protection.tmr[-1] >= counts[1]:
            raise InputError(
                f"The plan protects kernel {protection.tmr[-1]} of {path}, whose kernels run from 0 to "
                f"{counts[1] - 1}. {advice}"
            )
        for side, count in zip(SIDES, counts, strict=True):
            if (ranges := getattr(protection, side)) and len(ranges.low) != count:
                raise InputError(f"The plan's {side} of {path} has {len(ranges.low)} channels, not {count}. {advice}")


def _layer(model: nn.Module, path: str) -> Weighted:
    modules = dict(model.named_modules())
    if path not in modules:
        raise InputError(
            f"The model has no layer {path!r}.{suggestion(path, modules)} `amhr inspect` lists its layers."
        )
    if not isinstance(layer := modules[path], Weighted):
        raise InputError(
            f"A plan protects convolutions and linear layers, and {path} is a {type(layer).__name__}. "
            "Remove it from the plan."
        )
    return layer


def is_protectable(module: nn.Module) -> TypeGuard[nn.Conv2d | nn.Linear]:
    """Say whether TMR can stand in for a layer. It would lose whatever a subclass or a hook adds."""
    plain = any(
        all(getattr(type(module), name, None) is getattr(kind, name, None) for name in ("forward", "_conv_forward"))
        for kind in (nn.Conv2d, nn.Linear)
    )
    return plain and not (module._forward_hooks or module._forward_pre_hooks)
