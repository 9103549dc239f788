import os
from pathlib import Path

import pytest
from hypothesis import settings

import amhr

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_state(tmp_path_factory):
    """Keep the record of opened models out of the real home folder."""
    state = tmp_path_factory.mktemp("state")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("amhr.studies.trust.user_state_path", lambda name: state / name)
        yield state


@pytest.fixture(scope="session")
def scenes():
    return amhr.load_dataset("builtin:demo")


@pytest.fixture
def detector():
    return amhr.load_detector("builtin:demo")


@pytest.fixture(scope="session")
def reference_dir():
    root = os.environ.get("AMHR_REFERENCE_DIR")
    if not root or not Path(root, "models/ssd300_vgg16.safetensors").exists():
        pytest.skip("AMHR_REFERENCE_DIR does not hold the reference detector and data")
    return Path(root)


@pytest.fixture(scope="session")
def nwpu(reference_dir):
    return amhr.load_dataset(reference_dir / "data/nwpu-vhr10")


@pytest.fixture(scope="session")
def ssd(reference_dir):
    return amhr.load_detector("torchvision:ssd300_vgg16", weights=reference_dir / "models/ssd300_vgg16.safetensors")


@pytest.fixture(scope="session")
def frcnn(reference_dir):
    return amhr.load_detector(f"{reference_dir / 'models/frcnn_resnet34.py'}:build")
