"""Run amhr's own faults through PyTorchFI 0.6.0, the way that its documentation shows."""

import time

import pyarrow as pa
import torch
from pytorchfi.core import fault_injection

from amhr.data.boxes import Detections
from amhr.data.dataset import Dataset
from amhr.detectors.detector import Detector
from amhr.engine.survey import survey
from amhr.metrics.criteria import DEFAULT_CRITERIA
from amhr.metrics.verdict import judge


@torch.no_grad()
def seconds_per_trial(detector: Detector, data: Dataset, trials: pa.Table, sample: int) -> float:
    """Time the first `sample` trials, and add each trial's share of the whole campaign's fault-free passes.

    PyTorchFI's set-up, reading the images and judging the outputs are left off its clock. It cannot hit a bias.
    """
    injector = fault_injection(detector.model, 1, input_shape=list(detector.blank_image().shape), use_cuda=False)
    # It numbers outputs in the order that layers run, and weights in the order that they are defined.
    orders = {
        "feature": list(survey(detector, detector.blank_image()).usages),
        "weight": [path for path, module in detector.model.named_modules() if isinstance(module, torch.nn.Conv2d)],
    }
    samples = {each.name: each for each in data.all}
    injecting = fault_free = 0.0
    severe = agreed = 0
    rows = [row for row in trials[: 2 * sample].to_pylist() if row["parameter"] in (None, "weight")][:sample]
    for row in rows:
        image = samples[row["image"]].image()
        start = time.perf_counter()
        golden = detector.model([image])
        middle = time.perf_counter()
        faulty = _corrupted(injector, orders[row["site"]].index(row["layer"]), row)([image])
        injecting += time.perf_counter() - middle
        fault_free += middle - start
        verdict = judge(_detections(golden), _detections(faulty), DEFAULT_CRITERIA)
        severe += verdict.sdc01
        agreed += (verdict.sdc, verdict.sdc01) == (row["sdc"], row["sdc01"])
    print(f"PyTorchFI ran {len(rows)} of the faults: {severe} were severe, and amhr gave the same verdict on {agreed}.")
    return (injecting + fault_free * len(trials["image"].unique()) / len(trials)) / len(rows)


def _corrupted(injector: fault_injection, layer: int, row: dict) -> torch.nn.Module:
    def xor(tensor, index):
        return (tensor[index].view(torch.int32) ^ torch.tensor(1 << row["bit"]).int()).view(torch.float32)

    def xor_output(_module, _inputs, output):
        if injector.get_current_layer() == layer:
            output[0, *row["index"]] = xor(output[0], tuple(row["index"]))
        injector.updateLayer()

    *kernel, channel, y, x = row["index"]
    where = {"layer_num": [layer], "dim1": [channel], "dim2": [y], "dim3": [x]}
    if row["site"] == "weight":
        return injector.declare_weight_fi(function=xor, k=kernel, **where)
    return injector.declare_neuron_fi(function=xor_output, batch=[0], **where)


def _detections(output: list[dict[str, torch.Tensor]]) -> Detections:
    return Detections(*(output[0][key].numpy() for key in ("boxes", "labels", "scores")))
