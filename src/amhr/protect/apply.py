"""Turn a model and a plan into a hardened model."""

import copy
from types import MethodType
from typing import TypeGuard

from torch import nn

from amhr.errors import InputError, suggestion
from amhr.protect.plan import Plan
from amhr.protect.tmr import TmrConv2d


def apply_plan(model: nn.Module, plan: Plan) -> nn.Module:
    """Return a hardened model in evaluation mode, with the same module paths and its own copy of every weight."""
    check_plan(model, plan)
    copies: dict[int, nn.Module] = {}
    for path, protection in plan.layers.items():
        if protection.tmr:
            conv = _convolution(model, path)
            copies[id(conv)] = TmrConv2d(conv, protection.tmr)
    return _copy(model, copies).eval()


def check_plan(model: nn.Module, plan: Plan) -> None:
    if any(isinstance(module, TmrConv2d) for module in model.modules()):
        raise InputError("This model is already hardened. Harden the original, or measure this one with `amhr inject`.")
    for path, protection in plan.layers.items():
        kernels = _convolution(model, path).out_channels
        if protection.tmr and protection.tmr[-1] >= kernels:
            raise InputError(
                f"The plan protects kernel {protection.tmr[-1]} of {path}, whose kernels run from 0 to {kernels - 1}. "
                "Check that the plan was made for this model."
            )


def _convolution(model: nn.Module, path: str) -> nn.Conv2d:
    """Return the convolution at `path`, or say why TMR cannot stand in for what is there."""
    modules = dict(model.named_modules())
    if path not in modules:
        raise InputError(
            f"The model has no layer {path!r}.{suggestion(path, modules)} `amhr inspect` lists its layers."
        )
    conv = modules[path]
    if not is_protectable(conv):
        raise InputError(
            f"TMR protects plain 2-D convolutions without hooks, and {path} is a {type(conv).__name__}. "
            "Remove it from the plan."
        )
    return conv


def is_protectable(module: nn.Module) -> TypeGuard[nn.Conv2d]:
    """A replacement would lose whatever a subclass or a hook adds to the convolution."""
    plain = all(getattr(type(module), name, None) is getattr(nn.Conv2d, name) for name in ("forward", "_conv_forward"))
    return plain and not (module._forward_hooks or module._forward_pre_hooks)


def _copy(module: nn.Module, copies: dict[int, nn.Module]) -> nn.Module:
    """Copy modules and tensors, and share all else: `deepcopy` fails on a model that holds a lock or a file."""
    if id(module) not in copies:
        twin = copies[id(module)] = object.__new__(type(module))
        for key, value in vars(module).items():
            vars(twin)[key] = copy.copy(value) if isinstance(value, dict | list | set) else value
            if isinstance(value, MethodType) and isinstance(value.__self__, nn.Module):
                # A stored method, such as a fused block's `forward`, would still run the original's layers.
                vars(twin)[key] = MethodType(value.__func__, _copy(value.__self__, copies))
        twin._modules = {
            name: None if child is None else _copy(child, copies) for name, child in module._modules.items()
        }
        for name, parameter in module.named_parameters(recurse=False):
            setattr(twin, name, nn.Parameter(parameter.detach().clone(), parameter.requires_grad))
        for name, buffer in module.named_buffers(recurse=False):
            setattr(twin, name, buffer.detach().clone())
    return copies[id(module)]
