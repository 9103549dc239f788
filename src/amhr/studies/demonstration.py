"""The main job in small: the built-in detector on synthetic scenes, offline."""

from amhr.data.load import DEMO, load_dataset
from amhr.progress import Progress, silent
from amhr.studies.hardening import Hardening, harden
from amhr.studies.models import load_detector
from amhr.studies.settings import Out


def demo(*, seed: int = 0, out: Out = None, progress: Progress = silent) -> Hardening:
    """Harden the built-in detector's backbone with AMHR at α = 0.5, against exponent flips."""
    return harden(
        load_detector(DEMO),
        load_dataset(DEMO),
        method="amhr",
        layers=["backbone.*"],
        bits="exponent",
        sampling="layer",
        trials=3000,
        images=50,
        seed=seed,
        out=out,
        progress=progress,
    )
