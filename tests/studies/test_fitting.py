from dataclasses import replace

import numpy as np
import pytest
import tifffile
import torch
from torch import nn

import amhr
from amhr.data.boxes import Boxes
from amhr.data.images import read_pixels
from amhr.detectors.adapters import as_detector
from amhr.studies.fitting import fit_data
from amhr.studies.scoring import why_misleading
from tests.data import formats
from tests.data.formats import blank, rows, sample_of

THINGS = ("person", "car", "boat")


class Stub(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.object_classes, self.class_names = (classes, None) if isinstance(classes, int) else (len(classes), classes)


def fitted(tmp_path, write, classes, listed=None, **options):
    """Return the labels that a model with these classes gets for a person, a car and a boat, or why it gets none."""
    sample = sample_of(blank(), [(0, 0, 9, 9, label) for label in (1, 2, 3)])
    data = amhr.load_dataset(write(tmp_path, [sample], THINGS, **options), classes=listed)
    data = fit_data(as_detector(Stub(classes)), data)
    return data.misfit or data.all[0].objects.labels.tolist()


@pytest.mark.parametrize("write", [formats.coco, formats.voc, formats.yolo, formats.dota])
def test_classes_are_matched_by_name(tmp_path, write):
    assert fitted(tmp_path, write, ("Boat", "N/A", "N/A", "person", "car")) == [4, 5, 1]
    assert fitted(tmp_path, write, ("x", "y", "z"), listed=["car", "boat", "person"]) == [3, 1, 2]
    assert "the model lacks boat" in fitted(tmp_path, write, ("car", "person", "ship"))
    assert "'car' in another place" in fitted(tmp_path, write, THINGS, listed=["car", "person", "boat"])


@pytest.mark.parametrize(
    ("ids", "classes", "labels"),
    [
        ((0, 1, 2), 3, [1, 2, 3]),
        ((1, 3, 9), 3, [1, 2, 3]),
        ((9, 3, 1), 3, [3, 2, 1]),
        ((1, 3, 9), 90, [1, 3, 9]),
        ((0, 1, 2), ("LABEL_0", "LABEL_1", "LABEL_2"), [1, 2, 3]),
        ((0, 1, 2), ("man", "car", "ship"), [1, 2, 3]),
    ],
)
def test_coco_ids_fit_a_model_with_or_without_gaps(tmp_path, ids, classes, labels):
    assert fitted(tmp_path, formats.coco, classes, ids=ids) == labels


@pytest.mark.parametrize("ids", [(0, 1, 2), (1, 2, 3), (1, 3, 95)])
def test_ids_that_do_not_fit_rule_out_map(tmp_path, ids):
    assert "has 90 classes and" in fitted(tmp_path, formats.coco, 90, ids=ids)


@pytest.mark.parametrize("write", [formats.voc, formats.dota])
def test_a_format_without_an_order_needs_the_list(tmp_path, write, caplog):
    assert "no order" in fitted(tmp_path, write, 3)
    assert fitted(tmp_path, write, 3, listed=THINGS) == [1, 2, 3]
    assert fitted(tmp_path, write, 2, listed=["boat", "person"]) == [2, 1]
    assert "does not list car" in caplog.text
    with pytest.raises(amhr.InputError, match=r"class 'boat', which .* does not list\. Did you mean 'boats'"):
        fitted(tmp_path, write, 3, listed=["person", "car", "boats"])


def test_unfit_labels_stop_only_map(detector, scenes, tmp_path, caplog):
    detector.model.class_names = None
    data = amhr.load_dataset(formats.voc(tmp_path, scenes.test[:3], scenes.classes))
    with pytest.raises(amhr.InputError, match=r"no order.*--classes"):
        amhr.evaluate(detector, data)
    assert amhr.inject(detector, data, trials=3, engine="reference").summary.map50 is None
    assert "This run has no mAP" in caplog.text


def test_labels_in_another_order_never_give_a_silent_zero(detector, scenes):
    shifted = scenes.remade(
        lambda each: [replace(each, objects=Boxes.labelled([[*row[:4], row[4] % 3 + 1] for row in rows(each.objects)]))]
    )
    with pytest.raises(amhr.InputError, match=r"under other labels.*--classes"):
        amhr.evaluate(detector, shifted, images=6)


@pytest.mark.parametrize(
    ("pairs", "listed", "refused"),
    [
        ({(1, 1): 50, (2, 3): 6, (3, 2): 6}, None, True),
        ({(1, 1): 50, (2, 3): 6}, THINGS, True),
        ({(1, 1): 50, (2, 3): 6}, None, False),
        ({(1, 1): 50, (2, 3): 6, (3, 3): 6}, THINGS, False),
    ],
)
def test_a_common_class_in_its_place_does_not_hide_the_others(tmp_path, pairs, listed, refused):
    both = [pair for pair, count in pairs.items() for _ in range(count)]
    objects, found = ([(x, 0, x + 1, 9, pair[side]) for x, pair in enumerate(both)] for side in (0, 1))
    data = amhr.load_dataset(formats.coco(tmp_path, [sample_of(blank(), objects)], THINGS), classes=listed)
    problem = why_misleading(as_detector(Stub(3)), data, data.all, [Boxes.labelled(found)])
    assert ("it gives 3 for 'car'" in (problem or "")) == refused


@pytest.mark.parametrize("channels", [1, 4])
def test_a_model_gets_its_own_number_of_channels(detector, scenes, tmp_path, channels):
    model, pixels = detector.model, read_pixels(scenes.test[0].source, "").astype(np.uint16) * 257
    stem = model.backbone.features[0]
    weight = stem.weight.sum(1, keepdim=True) if channels == 1 else torch.cat([stem.weight, 0 * stem.weight[:, :1]], 1)
    stem.weight, stem.in_channels = nn.Parameter(weight), channels
    model.transform.image_mean, model.transform.image_std = [0.45] * channels, [0.225] * channels
    bands = np.dstack([pixels, pixels[..., 0]])[..., :channels].squeeze()
    tifffile.imwrite(formats.put(tmp_path / "images/scene.tif", b""), bands, compression="lzw")
    result = amhr.inject(
        detector, amhr.load_dataset(tmp_path / "images"), trials=4, engine="reference", out=tmp_path / "run"
    )
    assert result.sdc.trials == 4
    assert len(amhr.replay(result.folder, 0, detector=detector).golden) > 0
