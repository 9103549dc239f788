import numpy as np
import pytest
import torch
from PIL import Image

import amhr
from amhr.data.dataset import Sample
from amhr.detectors.trainable.backbones import RANDOM
from amhr.detectors.trainable.blueprint import Blueprint
from amhr.detectors.trainable.catalogue import CATALOGUE
from amhr.training.mosaics import Mosaics
from amhr.training.start import start


def marked(folder, width, height):
    """One white oblong on black, with a red corner that tells which way up it is."""
    pixels = np.zeros((height, width, 3), np.uint8)
    pixels[40:72, 30:94] = 255
    pixels[40:52, 30:42, 1:] = 0
    for name in ("positive image set", "ground truth"):
        (folder / name).mkdir()
    Image.fromarray(pixels).save(folder / "positive image set/1.png")
    (folder / "ground truth/1.txt").write_text("(30,40),(94,72),3")
    return amhr.load_dataset(folder).all


@pytest.mark.parametrize("name", ["ssd-vgg16", "faster-rcnn-vgg16", "yolov3-darknet53"])
@pytest.mark.parametrize(("width", "height", "size"), [(700, 300, 512), (120, 200, 128), (100, 90, 300)])
def test_every_box_lies_exactly_on_its_object(tmp_path, name, width, height, size):
    mosaics, boxes = Mosaics(marked(tmp_path, width, height), size, CATALOGUE[name].zoom), 0
    for seed in range(10):
        image, target = mosaics.draw([seed])
        assert image.shape == (3, size, size)
        assert set(target["labels"].tolist()) <= {3}
        for x1, y1, x2, y2 in target["boxes"].round().long().tolist():
            assert (image[0, y1 + 2 : y2 - 2, x1 + 2 : x2 - 2] > 0.4).all()
            around = image[0, max(y1 - 4, 0) : y2 + 4, max(x1 - 4, 0) : x2 + 4] > 0.45
            assert around.sum() < 1.25 * (x2 - x1) * (y2 - y1)
            boxes += 1
    assert boxes >= 8


def test_all_eight_orientations_come_up(tmp_path):
    mosaics, seen = Mosaics(marked(tmp_path, 400, 400), 400, CATALOGUE["ssd-vgg16"].zoom), set()
    for seed in range(15):
        image, target = mosaics.draw([seed])
        for x1, y1, x2, y2 in target["boxes"].round().long().tolist():
            for y, x in (image[0] - image[1] > 0.4)[y1:y2, x1:x2].nonzero()[:1].tolist():
                seen.add((x2 - x1 > y2 - y1, y < (y2 - y1) / 2, x < (x2 - x1) / 2))
    assert len(seen) == 8


def test_an_object_that_fills_its_image_is_shown_whole(tmp_path):
    mosaics = Mosaics(marked(tmp_path, 100, 80), 128, lambda *_: (2.0, 2.0))
    boxes = torch.cat([mosaics.draw([seed])[1]["boxes"] for seed in range(20)])
    assert (boxes[:, 2:] - boxes[:, :2]).max() > 120


def test_background_images_are_shown_beside_objects(tmp_path):
    (sample,) = marked(tmp_path, 300, 300)
    Image.new("RGB", (300, 300), (0, 0, 255)).save(tmp_path / "blue.png")
    mosaics = Mosaics([sample, Sample("blue", tmp_path / "blue.png")], 300, CATALOGUE["ssd-vgg16"].zoom)
    drawn = [mosaics.draw([seed]) for seed in range(20)]
    blue = [len(target["boxes"]) for image, target in drawn if (image[2] - image[0] > 0.4).any()]
    assert blue
    assert all(blue)


def test_a_mosaic_depends_on_its_seed_alone(scenes):
    first, again = (Mosaics(scenes.train, 128, CATALOGUE["ssd-vgg16"].zoom) for _ in range(2))
    assert not torch.equal(first.draw([1])[0], first.draw([2])[0])
    assert torch.equal(first.draw([2])[0], again.draw([2])[0])


@pytest.mark.parametrize("name", ["ssd-mobilenetv2", "faster-rcnn-resnet34"])
def test_objects_are_learnt_at_the_size_that_the_model_will_see(name):
    model = start(Blueprint(architecture=name, classes=("a",), size=64, mean=(0,), std=(1,)), RANDOM).model
    for height, width in [(100, 150), (500, 40)]:
        (resized,) = model.transform([torch.zeros(1, height, width)])[0].image_sizes
        assert np.multiply(CATALOGUE[name].zoom(height, width, 64), (height, width)) == pytest.approx(resized, abs=1)
