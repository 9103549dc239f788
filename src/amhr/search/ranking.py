"""Score a layer's kernels by how much they matter. `risk.py` has the score that is measured."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch
from scipy.special import entr
from torch import Tensor

from amhr.engine.exposure import Exposure
from amhr.engine.layers import Layer
from amhr.engine.taps import tapping
from amhr.errors import InputError
from amhr.faults.fault import Place
from amhr.protect.apply import is_protectable
from amhr.protect.channels import by_channel

Scores = Mapping[str, np.ndarray]
"""A number for each kernel, by layer."""

POSITIONS = 64
ENTROPY_BINS = 64


def norm_gain(layer: Layer) -> np.ndarray:
    """Return the factor by which the norm that follows a layer multiplies each kernel's output."""
    gain = torch.ones(layer.kernels, dtype=torch.float64)
    if (variance := getattr(layer.norm, "running_var", None)) is not None:
        gain /= (variance + getattr(layer.norm, "eps", 1e-5)).sqrt()
    if (weight := getattr(layer.norm, "weight", None)) is not None and weight.shape == gain.shape:
        gain *= weight.detach()
    return gain.numpy()


def weight_sums(layer: Layer) -> np.ndarray:
    """Return each kernel's L1 norm, with the norm that follows it folded in."""
    return layer.module.weight.detach().double().abs().flatten(1).sum(1).numpy() * np.abs(norm_gain(layer))


def sample_outputs(exposure: Exposure, images: Iterable[Tensor]) -> dict[str, np.ndarray]:
    """Return [kernels, samples] for each layer that TMR can protect: its outputs at random positions of each image."""
    rng, paths = np.random.default_rng(0), _protectable(exposure)
    samples: dict[str, list[Tensor]] = {}

    def keep(place: Place, value: Tensor) -> None:
        if place.site == "feature" and place.layer in paths and value.numel():
            rows = by_channel(value, exposure.layers[place.layer].module)
            # A layer that runs on several levels is sampled as faults hit it: by their sizes.
            share = min(value.numel() / max(exposure.survey.usages[place.layer].elements, 1), 1)
            positions = rng.integers(rows.shape[1], size=max(round(POSITIONS * share), 1))
            samples.setdefault(place.layer, []).append(rows[:, torch.from_numpy(positions)])

    with exposure.holding():
        for image in images:
            with exposure.inference(watch=keep):
                exposure.detector.detect(image)
    return {path: torch.cat(parts, 1).numpy() for path, parts in samples.items()}


def entropies(exposure: Exposure, images: Iterable[Tensor]) -> Scores:
    """Return the entropy of each kernel's output, with its norm folded in, over bins that span the layer's values."""
    scores = {}
    for path, outputs in sample_outputs(exposure, images).items():
        values = outputs * norm_gain(exposure.layers[path])[:, None]
        edges = np.histogram_bin_edges(values[np.isfinite(values)], ENTROPY_BINS)
        scores[path] = np.array([entr(np.histogram(row, edges)[0] / len(row)).sum() for row in values])
    return scores


def saliencies(exposure: Exposure, images: Iterable[Tensor]) -> Scores:
    """Return Σ Hᵢᵢ yᵢ² over each kernel's outputs y, where H is the Hessian of the squared error of the last layers.

    Without a fault that Hessian is JᵀJ, whose diagonal Hutchinson's method estimates from one random probe an image.
    """
    generator, paths = torch.Generator().manual_seed(0), _protectable(exposure)
    scores: dict[str, np.ndarray] = {}
    for image in images:
        inputs, outputs = _differentiable_pass(exposure, image)
        tensors = [value for _, value in outputs]
        feeds = _gradients(inputs, [torch.ones_like(each) for each in inputs], tensors)
        last = [value for value, gradient in zip(tensors, feeds, strict=True) if gradient is None]
        probes = [torch.randn(value.shape, generator=generator).sign() for value in last]
        for (path, value), gradient in zip(outputs, _gradients(last, probes, tensors), strict=True):
            if gradient is not None and path in paths:
                rows = by_channel((gradient * value.detach()).double().square(), exposure.layers[path].module)
                scores[path] = scores.get(path, 0) + rows.sum(1).numpy()
    return scores


def _protectable(exposure: Exposure) -> set[str]:
    return {path for path, layer in exposure.layers.items() if is_protectable(layer.module)}


def _differentiable_pass(exposure: Exposure, image: Tensor) -> tuple[list[Tensor], list[tuple[str, Tensor]]]:
    """Return the inputs of the layers that read other layers, and every layer's outputs."""
    inputs: list[Tensor] = []
    outputs: list[tuple[str, Tensor]] = []

    def keep(place: Place, value: Tensor) -> Tensor | None:
        if not value.numel():
            return None
        if not torch.is_grad_enabled():
            raise InputError(f"{exposure.detector.name} turns gradients off. Choose another --ranking than hessian.")
        if place.site == "activation":
            inputs.extend([value.clone()] if value.requires_grad else [])
            return None
        outputs.append((place.layer, value if value.requires_grad else value.detach().requires_grad_()))
        return outputs[-1][1].clone()  # an in-place op would otherwise change what was kept

    with tapping((usage.layer for usage in exposure.survey.usages.values()), keep):
        exposure.detector.detect(image, gradients=True)
    return inputs, outputs


def _gradients(results: list[Tensor], probes: list[Tensor], sources: list[Tensor]) -> Sequence[Tensor | None]:
    if not results:
        return [None] * len(sources)
    return torch.autograd.grad(results, sources, probes, retain_graph=True, allow_unused=True)
