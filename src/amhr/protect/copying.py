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
        # One tensor may have two names in a module, and both must lead to its copy.
        clones = {
            id(each): nn.Parameter(each.detach().clone(), each.requires_grad) for each in module.parameters(False)
        }
        tensors = clones | {id(each): each.detach().clone() for each in module.buffers(False)}
        for named in (module.named_parameters, module.named_buffers):
            for name, tensor in named(recurse=False, remove_duplicate=False):
                setattr(twin, name, tensors[id(tensor)])
    return copies[id(module)]
