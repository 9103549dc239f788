"""`ultralytics:FILE`: build a YOLO model from a checkpoint or a YAML. Ultralytics is AGPL, so it is only an extra."""

import os
import re
import sys
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn

from amhr.detectors.weights import load_weights, read_weights
from amhr.detectors.yolo import image_size, require_box_head
from amhr.errors import InputError, first_line

_LAYERS = re.compile(r"(torch\.nn\.modules|ultralytics\.nn\.modules|ultralytics\.nn\.tasks)(\.\w+){1,2}")
_RENAMED = {
    "ultralytics.nn.modules.block.Silence": "torch.nn.modules.linear.Identity",
    "ultralytics.nn.tasks.YOLOv10DetectionModel": "ultralytics.nn.tasks.DetectionModel",
}
# What training leaves in a checkpoint and inference does not read: settings, losses, metrics and bound methods.
_LEFTOVERS = re.compile(r"ultralytics\.(yolo\.)?utils\..+|numpy\..+|pathlib\..+|builtins\.getattr")


def is_yaml(file: str) -> bool:
    return Path(file).suffix.casefold() in (".yaml", ".yml")


def is_built_in(file: str) -> bool:
    """Say whether this can only be the name of one of Ultralytics' own YAML files."""
    return is_yaml(file) and Path(file).name == file and not any(each.is_file() for each in _spellings(Path(file)))


def load_yolo(file: str, weights: Path | None) -> nn.Module:
    """Return the model of a `.pt` file or a YAML. A YAML without `weights` always gives the same random ones."""
    if not is_yaml(file):
        if Path(file).suffix.casefold() != ".pt":
            raise InputError(f"{file} is neither a .pt checkpoint nor a model's .yaml. Give one of those.")
        return _from_checkpoint(Path(file)).float().eval()
    model = _from_yaml(Path(file))
    if weights is not None:
        load_weights(model, read_weights(weights)[0], weights)
    return model.eval()


def _import_ultralytics() -> Any:
    """Import it offline, away from the user's settings file, and undo what its import does to other libraries."""
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0")
    environment, open_image = dict(os.environ), Image.open
    try:
        # Its logger keeps the stream that is standard output during the import.
        with TemporaryDirectory() as settings, redirect_stdout(sys.stderr), np.printoptions():
            os.environ.update(YOLO_CONFIG_DIR=settings, YOLO_VERBOSE="0")
            import_module("ultralytics.data.augment")
            return import_module("ultralytics.nn.tasks")
    except ImportError as error:
        raise InputError(
            f"ultralytics: models need the ultralytics extra ({first_line(error)}). "
            "Run pip install '.[ultralytics]' in your clone of amhr."
        ) from error
    finally:
        Image.open = open_image  # its own answers a broken image by trying to install a HEIF reader
        for key in os.environ.keys() - environment.keys():
            del os.environ[key]
        os.environ.update(environment)


def _spellings(path: Path) -> tuple[Path, Path]:
    """One file describes all sizes of a model: `yolo11n.yaml` is `yolo11.yaml` at scale n."""
    return path, path.with_stem(re.sub(r"(?<=\d)[nsmlx]", "", path.stem, count=1))


def _from_yaml(path: Path) -> nn.Module:
    tasks = _import_ultralytics()
    from ultralytics.utils import ROOT, YAML

    files = list(_spellings(path))
    if not path.is_absolute():
        built_in = {file.name: file for file in (ROOT / "cfg/models").rglob("*.yaml")}
        files = [built_in[file.name] for file in files if file.name in built_in]
    file = next((file for file in files if file.is_file()), None)
    if file is None:
        raise InputError(f"{path} does not exist. Check the path, or give a built-in name such as yolo11n.yaml.")
    activation = tasks.Conv.default_act
    try:
        config = YAML.load(file)
        config["scale"] = tasks.guess_model_scale(path) or config.get("scale")
        layers = config["backbone"] + config["head"]
        require_box_head(layers[-1][2], str(path))
        if not isinstance(config.get("nc"), int):
            raise InputError(f"{path} does not give its number of classes. Add a line such as `nc: 10`.")
        for _, _, kind, arguments in layers:
            if kind == "TorchVision":
                arguments[2:3] = [None]  # the name of the weights to download
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return tasks.DetectionModel(config, verbose=False)
    except InputError:
        raise
    except Exception as error:  # a foreign YAML can fail in any way
        raise InputError(
            f"{path} does not describe an Ultralytics model ({type(error).__name__}: {first_line(error):.200}). "
            "Give the YAML that lists its backbone and head."
        ) from error
    finally:
        tasks.Conv.default_act = activation  # a YAML's choice would otherwise hold for every later model


def _from_checkpoint(path: Path) -> nn.Module:
    if not path.is_file():
        raise InputError(f"{path} does not exist, and amhr downloads no weights. Check the path.")
    tasks = _import_ultralytics()
    checkpoint = _unpickle(path)
    model = (checkpoint.get("ema") or checkpoint.get("model")) if isinstance(checkpoint, dict) else None
    if not isinstance(model, tasks.BaseModel):
        raise InputError(
            f"{path} holds no Ultralytics model. If it holds only weights, give ultralytics:MODEL.yaml --weights {path}"
        )
    if checkpoint.get("modelopt"):
        raise InputError(f"{path} is already quantised. Give the float32 model that it was made from.")
    for module in model.modules():
        if "_stands_for" in vars(type(module)):
            module.__class__ = module._stands_for
        if isinstance(vars(module).get("forward"), _Leftover):  # what fusing had bound
            module.forward = module.forward_fuse
    model.criterion = None
    model.args = {"imgsz": image_size(checkpoint.get("train_args"))}
    return model


def _unpickle(path: Path) -> Any:
    try:
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        with torch.serialization.safe_globals([(_stand_in(name, path), name) for name in sorted(names)]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except InputError:
        raise
    except Exception:  # the unpickler fails with a different type for each kind of foreign file
        raise InputError(
            f"{path} is not a whole Ultralytics checkpoint. Give the .pt file that its training wrote."
        ) from None


def _stand_in(name: str, path: Path) -> type:
    """Return a class that the file may fill with data, but whose use runs no code."""
    if _LEFTOVERS.fullmatch(name):
        return _Leftover
    module, _, attribute = _RENAMED.get(name, name).rpartition(".")
    layer = getattr(sys.modules.get(module), attribute, None) if _LAYERS.fullmatch(name) else None
    if not (isinstance(layer, type) and issubclass(layer, nn.Module)):
        raise InputError(
            f"{path} needs {name!r:.200}, which is not a layer of PyTorch or Ultralytics, and opening a file never "
            "runs its code. If you trust it, load it in a function of your own and give file.py:factory."
        )
    # A file may call any class that it is allowed, and DetectionModel's constructor passes an argument to `eval`.
    return type(attribute, (layer,), {"__init__": None, "_stands_for": layer})


class _Leftover:
    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass
