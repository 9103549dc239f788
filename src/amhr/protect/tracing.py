"""Protection takes shortcuts that depend on values, which a traced graph must not record."""

import torch


def is_tracing() -> bool:
    return torch.compiler.is_compiling() or torch.jit.is_tracing()
