"""Run amhr's own faults through PyTorchFI 0.6.0, the way that its documentation shows."""

import time

import pyarrow as pa
import torch
from pytorchfi.core import fault_injection

from amhr.data.boxes import Detections
from amhr.data.dataset import Dataset
from amhr.detectors.detector import Detector
from amhr.engine.survey import survey
from amhr.faults.float32 import flip
from amhr.metrics.criteria import DEFAULT_CRITERIA
from amhr.metrics.verdict import judge


@torch.no_grad()
def seconds_per_trial(detector: Detector, data: Dataset, trials: pa.Table, sample: int) -> float:
    """Time the first `sample` trials, and add each trial's share of the whole campaign's fault-free passes.

    PyTorchFI's set-up, reading the images and judging the outputs are left off its clock.
    """
    injector = fault_injection(detector.model, 1, input_shape=list(detector.blank_image().shape), use_cuda=False)
    numbers = {usage.layer.path: number for number, usage in enumerate(survey(detector, detector.blank_image()))}
    samples = {each.name: each for each in data.all}
    injecting = fault_free = 0.0
    severe = agreed = 0
    for row in trials[:sample].to_pylist():
        image = samples[row["image"]].image()
        start = time.perf_counter()
        golden = detector.model([image])
        middle = time.perf_counter()
        faulty = _corrupted(injector, numbers[row["layer"]], row["index"], row["bit"])([image])
        injecting += time.perf_counter() - middle
        fault_free += middle - start
        verdict = judge(_detections(golden), _detections(faulty), DEFAULT_CRITERIA)
        severe += verdict.sdc01
        agreed += (verdict.sdc, verdict.sdc01) == (row["sdc"], row["sdc01"])
    print(f"PyTorchFI ran {sample} of the faults: {severe} were severe, and amhr gave the same verdict on {agreed}.")
    return (injecting + fault_free * len(trials["image"].unique()) / len(trials)) / sample


def _corrupted(injector: fault_injection, layer: int, index: list[int], bit: int) -> torch.nn.Module:
    def xor(_module, _inputs, output):
        if injector.get_current_layer() == layer:
            output[0, *index] = flip(output[0, *index], bit)
        injector.updateLayer()

    channel, y, x = index
    return injector.declare_neuron_fi(function=xor, layer_num=[layer], batch=[0], dim1=[channel], dim2=[y], dim3=[x])


def _detections(output: list[dict[str, torch.Tensor]]) -> Detections:
    return Detections(*(output[0][key].numpy() for key in ("boxes", "labels", "scores")))
