from dataclasses import replace

import numpy as np
import pytest

import amhr
from amhr.data.boxes import Boxes
from amhr.data.nwpu import CLASSES
from tests.data import formats
from tests.data.formats import blank, names, put, rows


def test_the_same_boxes_give_the_same_map_in_every_format(detector, scenes, tmp_path):
    put(tmp_path / "classes.txt", "\ufeffAirplane\r\n\r\nship\r\nstorage_tank\r\n")
    # A box that the detector cannot find keeps the mAP away from 1.
    samples = [
        replace(each, objects=Boxes.labelled([*rows(each.objects), (1, 1, 9, 9, 1)])) for each in scenes.test[:8]
    ]
    values = []
    for write in formats.WRITERS:
        data = amhr.load_dataset(
            write(tmp_path / write.__name__, samples, scenes.classes), classes=tmp_path / "classes.txt"
        )
        values.append((amhr.evaluate(detector, data, split="all").map50, names(data.test)))
    assert values == values[:1] * 5
    assert 0.3 < values[0][0] < 0.9


def test_a_folder_of_images_is_split_by_its_subfolders_or_its_lists(tmp_path):
    for name in ("train/a.png", "train/b.JPG", "val/a.png", ".cache/c.png", "runs/inject/replay-1.png"):
        put(tmp_path / name, blank())
    for stray in ("train/a.xml", "notes.txt", "meta.json", "runs/inject/run.json"):
        put(tmp_path / stray, "<metadata/>")
    (tmp_path / "train/loop").symlink_to(tmp_path)
    data = amhr.load_dataset(tmp_path)
    assert (data.labelled, names(data.train), names(data.test)) == (
        False,
        ["train/a.png", "train/b.JPG"],
        ["val/a.png"],
    )
    put(tmp_path / "test.txt", "b\nval/a")
    assert names(amhr.load_dataset(tmp_path).test) == ["train/b.JPG", "val/a.png"]
    put(tmp_path / "test.txt", "a.png")
    with pytest.raises(amhr.InputError, match=r"line 1: 'a\.png' could mean train/a\.png or val/a\.png"):
        amhr.load_dataset(tmp_path)


def test_roboflows_copies_of_an_image_stay_in_one_split(tmp_path):
    for number in range(30):
        put(tmp_path / f"{number % 10}_png.rf.{number:032x}.png", blank())
    data = amhr.load_dataset(tmp_path)
    train, test = ({name[0] for name in names(split)} for split in (data.train, data.test))
    assert (len(train), len(test), len(data.train)) == (7, 3, 21)


def test_unlabelled_images_serve_every_job_but_map(detector, scenes, tmp_path):
    formats.save_images(tmp_path / "images", scenes.test[:4])
    data, job = amhr.load_dataset(tmp_path / "images"), {"engine": "reference", "images": 1}
    result = amhr.harden(detector, data, method="guard", trials=12, **job, out=tmp_path / "run")
    assert (result.before.map50, result.after.map50, result.after.sdc01.trials) == (None, None, 12)
    assert amhr.replay(tmp_path / "run", 0).summary.image == data.test[0].name
    flight = {"upset_rate": 1e-7, "inferences_per_day": 100, "inference_time": "1s", "scrub_interval": "1h"}
    assert amhr.mission(detector, data, trials=20, **flight, **job).before.per_flip.weight_sdc.trials > 0
    with pytest.raises(amhr.InputError, match="has no labels"):
        amhr.evaluate(detector, data)


def test_a_copy_of_a_training_image_is_not_held_out(detector, scenes, tmp_path):
    for name in ("train/a.bmp", "test/b.bmp"):
        put(tmp_path / name, scenes.test[0].source)
    with pytest.raises(amhr.InputError, match=r"1 of 1 test images are copies.*b\.bmp"):
        amhr.harden(detector, amhr.load_dataset(tmp_path))


def test_real_coco_and_yolo_labels(nwpu, reference_dir):
    others, images = reference_dir / "data/nwpu-vhr10-other-labels", nwpu.all[0].source.parent
    coco = amhr.load_dataset(others / "coco.json", image_dir=images, classes=CLASSES)
    assert (len(coco.all), sum(len(sample.objects) for sample in coco.all)) == (650, 3921)
    for ours, theirs in zip(nwpu.all, amhr.load_dataset(others / "yolo", image_dir=images).all, strict=True):
        np.testing.assert_allclose(rows(theirs.objects), rows(ours.objects), atol=1.01)
