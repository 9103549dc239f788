"""Copy any model."""

import copy
from types import MethodType

from torch import nn


def copy_model(module: nn.Module, copies: dict[int, nn.Module]) -> nn.Module:
    """Copy modules and tensors, and share all else: `deepcopy` fails on a model that holds a lock or a file.

    `copies` maps the id of a module to what takes its place, and gains every copy that is made.
    """
    if id(module) not in copies:
        twin = copies[id(module)] = object.__new__(type(module))
        for key, value in vars(module).items():
            vars(twin)[key] = copy.copy(value) if isinstance(value, dict | list | set) else value
            if isinstance(value, MethodType) and isinstance(value.__self__, nn.Module):
                # A stored method, such as a fused block's `forward`, would still run the original's layers.
                vars(twin)[key] = MethodType(value.__func__, copy_model(value.__self__, copies))
        twin._modules = {
            name: None if child is None else copy_model(child, copies) for name, child in module._modules.items()
        }
        for name, parameter in module.named_parameters(recurse=False):
            setattr(twin, name, nn.Parameter(parameter.detach().clone(), parameter.requires_grad))
        for name, buffer in module.named_buffers(recurse=False):
            setattr(twin, name, buffer.detach().clone())
    return copies[id(module)]
