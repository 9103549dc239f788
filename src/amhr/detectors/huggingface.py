"""`hf:REPO`: an object detector from Hugging Face's transformers, which is imported only when one is opened."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from amhr.data.boxes import Detections
from amhr.data.classes import is_background, meaningful
from amhr.detectors.detector import SplitDetector, Tail, Trunk
from amhr.detectors.outputs import is_finite, read_detections
from amhr.errors import InputError, first_line

MIN_SCORE = 0.001
IMAGE_SIZE = 640


@dataclass(frozen=True, eq=False)
class HuggingFaceDetector(SplitDetector):
    """The trunk is the whole network. Its image processor does all that comes before and after."""

    model: Any = field(repr=False)
    processor: Any = field(repr=False)

    def _detect(self, image: Tensor) -> Detections:
        batch, tail = self.prepare(image)
        return tail(self._trunk(batch), 0)

    def trunk(self) -> nn.Module:
        return Trunk(self.model, self._trunk)

    def _trunk(self, batch: Tensor) -> Sequence[Tensor]:
        if batch.shape[1] == 3:
            outputs = self.model(pixel_values=batch, return_dict=True)
        else:
            outputs = self.model(pixel_values=batch[:, :3], pixel_mask=batch[:, 3].long(), return_dict=True)
        return outputs.logits, outputs.pred_boxes

    def prepare(self, image: Tensor) -> tuple[Tensor, Tail]:
        # A processor's settings are written for 8-bit pixels, whether or not they rescale them.
        pixels = image.mul(255).round().clamp(0, 255).byte()
        with self.blamed():
            inputs = self.processor(images=[pixels], input_data_format="channels_first", return_tensors="pt")
        batch = inputs["pixel_values"].float()
        if "pixel_mask" in inputs and getattr(self.processor, "pad_size", None):
            # A trunk has one input, so the mask that marks the padding rides along as a fourth channel.
            batch = torch.cat([batch, inputs["pixel_mask"][:, None].float()], 1)
        shift = self._label_shift()

        def tail(outputs: Sequence[Tensor], floor: float) -> Detections:
            finite = is_finite(outputs)
            raw = SimpleNamespace(logits=outputs[0], pred_boxes=outputs[1])
            with self.blamed():
                (found,) = self.processor.post_process_object_detection(
                    raw, threshold=MIN_SCORE, target_sizes=[tuple(image.shape[-2:])]
                )
            detections = read_detections({**found, "labels": found["labels"] + shift}, finite, self.name)
            return detections[detections.labels > 0]

        return batch, tail

    def classes(self) -> int:
        return self.model.config.num_labels - 1 + self._label_shift()

    def class_names(self) -> tuple[str, ...] | None:
        names, shift = self.model.config.id2label, self._label_shift()
        return meaningful(names.get(label - shift, "N/A") for label in range(1, self.classes() + 1))

    def _label_shift(self) -> int:
        """A model that keeps class 0 unused, as DETR does to follow COCO's ids, already counts from 1."""
        return int(not is_background(str(self.model.config.id2label.get(0))))

    def blank_image(self) -> Tensor:
        size = dict(self.processor.size or {})
        height = size.get("height") or size.get("max_height") or size.get("shortest_edge") or IMAGE_SIZE
        return torch.zeros(3, height, size.get("width") or size.get("max_width") or size.get("longest_edge") or height)


def adapt_huggingface(model: nn.Module, name: str) -> HuggingFaceDetector:
    processor = getattr(model, "image_processor", None)
    if not hasattr(processor, "post_process_object_detection"):
        raise InputError(
            f"{name} is a transformers model without an image processor for object detection. "
            "Open it as hf:REPO or hf:FOLDER, or set model.image_processor to its processor."
        )
    return HuggingFaceDetector(model, name, processor)


def load_huggingface(repo: str) -> nn.Module:
    """Return the model of a hub name or an absolute folder, with its processor as `image_processor`."""
    if Path(repo).is_absolute() and not Path(repo, "config.json").is_file():
        raise InputError(f"{repo} is not a folder with a config.json. Give the folder that save_pretrained wrote.")
    with _transformers() as transformers:
        try:
            model, loading = transformers.AutoModelForObjectDetection.from_pretrained(
                repo,
                trust_remote_code=False,
                dtype=torch.float32,
                attn_implementation="eager",  # a repository's own choice can be a kernel to download and run
                output_loading_info=True,
                ignore_mismatched_sizes=True,  # refused below, by name
            )
            model.image_processor = transformers.AutoImageProcessor.from_pretrained(repo, trust_remote_code=False)
        except Exception as error:  # each kind of missing or foreign file fails with a different type
            raise InputError(
                f"hf:{repo} cannot be opened: {first_line(error):.300}. Give the hub name or the folder of an "
                "object detector that has an image processor and needs no code of its own."
            ) from error
    absent = sorted({*loading["missing_keys"], *(key for key, *_ in loading["mismatched_keys"])})
    if absent:
        raise InputError(
            f"hf:{repo} has no weights that fit {len(absent)} of its tensors, such as {absent[0]}, so they would be "
            "random. Give a checkpoint that was trained for object detection, with its own config.json."
        )
    return model.eval()


@contextmanager
def _transformers() -> Iterator[Any]:
    """Import transformers, and keep it quiet for a while."""
    # Without the second, opening a repository that has no safetensors file asks the hub to make one, in a thread.
    os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", DISABLE_SAFETENSORS_CONVERSION="1")
    try:
        import timm  # noqa: F401  # DETR's backbone, which transformers misses only halfway through loading
        import transformers
        from huggingface_hub import constants
    except ImportError as error:
        raise InputError(
            f"hf: models need the hf extra ({first_line(error)}). Run pip install '.[hf]' in your clone of amhr."
        ) from error
    constants.HF_HUB_DISABLE_TELEMETRY = True  # the variable is read once, perhaps before it was set
    logging = transformers.logging
    with ExitStack() as restore:
        restore.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity_error()
        if logging.is_progress_bar_enabled():
            restore.callback(logging.enable_progress_bar)
            logging.disable_progress_bar()
        yield transformers
