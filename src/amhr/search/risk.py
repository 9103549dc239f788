"""Estimate each kernel's risk from a campaign, in a way that carries over to other faults.

A campaign has a few trials for each kernel, so counting a kernel's own events only memorises them. What a flip does
depends far more on its layer, and on the direction and size of the change, its *kind*. The campaign gives the harm of
each kind in each layer, and a kernel's own values give how often its flips are of each kind.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from amhr.engine.exposure import Exposure
from amhr.faults.fault import Place, Site
from amhr.faults.formats import flip
from amhr.faults.sampling import Sampler
from amhr.search.ranking import Scores, norm_gain
from amhr.search.reward import maskable

_EDGES = 2.0 ** np.array([-2, 0, 2, 4, 6, 9, 13, 24])
"""The sizes that part the kinds, in units of the root mean square of the layer's values."""
_KINDS = 2 * (len(_EDGES) + 1)
_WEIGHTS_SAMPLED = 1024


@dataclass(frozen=True)
class _Values:
    """`values` [kernels, samples] are stored numbers, `scale` their integer step and `gain` their weight in units."""

    values: np.ndarray
    scale: np.ndarray
    gain: np.ndarray

    def mix(self, exposure: Exposure, sampler: Sampler) -> np.ndarray:
        """Return [kernels, kinds]: the share of each kernel's flips that is of each kind."""
        offsets = _KINDS * np.arange(len(self.values))[:, None]
        counts = np.zeros(_KINDS * len(self.values))
        for bit in sampler.bits[: len(sampler.bits) - sampler.adjacent + 1]:
            after = flip(self.values, ((1 << sampler.adjacent) - 1) << bit, exposure.storage.dtype, self.scale)
            counts += np.bincount((_kinds(self.values, after, self.gain[:, None]) + offsets).ravel(), None, len(counts))
        return counts.reshape(-1, _KINDS) * len(self.values) / counts.sum()


def estimate_risk(
    exposure: Exposure, outputs: Mapping[str, np.ndarray], sampler: Sampler, trials: pa.Table, harm: np.ndarray
) -> Scores:
    """Return the harm that a fault drawn by `sampler` is expected to do through each kernel, up to a common factor.

    `outputs` are samples of the layers to score, and `harm` has a number from 0 to 1 for each of the trials.
    """
    risk = {path: np.zeros(len(values)) for path, values in outputs.items()}
    trials = trials.append_column("harm", pa.array(harm, pa.float64()))
    for site in ("feature", "weight"):
        on_site = trials.filter(pc.field("site") == site)
        if not len(on_site):
            continue
        stored = {path: _stored(exposure, path, site, values) for path, values in outputs.items()}
        rows = {path: row for row, path in enumerate(stored)}
        counts, harms = np.zeros((2, len(stored), _KINDS))
        for trial, kernel in maskable(on_site, {path: exposure.layers[path] for path in stored}):
            kind = _kinds(np.float32(trial["before"]), np.float32(trial["after"]), stored[trial["layer"]].gain[kernel])
            counts[rows[trial["layer"]], kind] += 1
            harms[rows[trial["layer"]], kind] += trial["harm"]
        for (path, values), rates in zip(stored.items(), _smoothed(counts, harms, harm), strict=True):
            risk[path] += values.mix(exposure, sampler) @ rates * _hit_share(exposure, path, site, sampler)
    return risk


def _stored(exposure: Exposure, path: str, site: Site, outputs: np.ndarray) -> _Values:
    layer, values, place = exposure.layers[path], outputs, Place("feature", path)
    if site == "weight":
        with exposure.holding():
            weights = layer.module.weight.detach().flatten(1).numpy()
        values = weights[:, np.random.default_rng(0).permutation(weights.shape[1])[:_WEIGHTS_SAMPLED]]
        place = Place("weight", path, 0, "weight")
    gain = norm_gain(layer)
    unit = np.sqrt(np.mean(np.square(np.nan_to_num(values, posinf=0, neginf=0) * gain[:, None]))) or 1
    return _Values(values, np.asarray(exposure.storage.scale(place)).reshape(-1, 1), gain / unit)


def _kinds(before: np.ndarray | np.float32, after: np.ndarray | np.float32, gain: np.ndarray) -> np.ndarray:
    """NaN sorts last, with the largest changes upwards."""
    with np.errstate(invalid="ignore", over="ignore"):
        change = (after - before) * gain
    return 2 * np.searchsorted(_EDGES, np.abs(change)) + (change < 0)


def _smoothed(counts: np.ndarray, harms: np.ndarray, harm: np.ndarray) -> np.ndarray:
    """Return [layers, kinds] of harm for each trial. Few trials lean on the kind's rate over all layers.

    Each step multiplies by observed over expected harm, with one event of typical size added to both.
    """
    if not harms.any():
        return harms
    event = np.square(harm).sum() / harm.sum()
    rates = np.broadcast_to(harms.sum(0) / np.maximum(counts.sum(0), 1), counts.shape)
    rates = rates * ((harms.sum(1) + event) / ((rates * counts).sum(1) + event))[:, None]
    return np.minimum(rates * (harms + event) / (rates * counts + event), 1)


def _hit_share(exposure: Exposure, path: str, site: Site, sampler: Sampler) -> float:
    """Return the share of a site's faults that hit one kernel of this layer."""

    def size(path: str) -> int:
        usage = exposure.survey.usages[path]
        if sampler.sampling == "layer" or not usage.outputs:
            return int(bool(usage.outputs))
        return usage.elements if site == "feature" else usage.layer.module.weight.numel()

    return size(path) / sum(map(size, exposure.layers)) / exposure.layers[path].kernels
