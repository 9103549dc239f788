"""Take the protection out of a hardened model."""

from torch import nn

from amhr.protect.check_words import BUFFER
from amhr.protect.copying import copy_model
from amhr.protect.guard import Guard
from amhr.protect.tmr import GEOMETRY, Tmr, TmrConv2d

_CONVOLUTION = ("in_channels", "out_channels", "groups", *GEOMETRY)


def is_hardened(model: nn.Module) -> bool:
    return hasattr(model, BUFFER) or any(isinstance(module, Tmr | Guard) for module in model.modules())


def original_of(hardened: nn.Module) -> nn.Module:
    """Return a copy with each kernel's first replica alone, and with no guards or check words."""
    model = copy_model(
        hardened, {id(module): _plain(module) for module in hardened.modules() if isinstance(module, Tmr)}
    )
    for module in list(model.modules()):
        for name in [name for name, child in module.named_children() if isinstance(child, Guard)]:
            delattr(module, name)
        for hooks in (module._forward_pre_hooks, module._forward_hooks):
            for key in [key for key, hook in hooks.items() if getattr(hook, "__module__", None) == Guard.__module__]:
                del hooks[key]
    if hasattr(model, BUFFER):
        delattr(model, BUFFER)
        del model.scrub
    return model.eval()


def _plain(tmr: Tmr) -> nn.Module:
    layer: nn.Conv2d | nn.Linear
    if isinstance(tmr, TmrConv2d):
        layer = nn.Conv2d(**{name: getattr(tmr, name) for name in _CONVOLUTION}, device="meta")
    else:
        layer = nn.Linear(tmr.weight.shape[1], tmr.kernels, device="meta")
    layer.weight = nn.Parameter(tmr.weight.detach().clone())
    layer.bias = None if tmr.bias is None else nn.Parameter(tmr.bias.detach().clone())
    return layer
