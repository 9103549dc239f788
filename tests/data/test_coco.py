import json

import pytest

import amhr
from tests.data.formats import blank, names, put, rows


def content(*files, **changes):
    whole = {
        "images": [{"id": n, "file_name": name, "width": 100, "height": 50} for n, name in enumerate(files)],
        "categories": [{"id": 7, "name": "ship"}, {"id": 0, "name": "plane"}],
        "annotations": [
            {"id": 0, "image_id": 0, "category_id": 0, "bbox": [1, 2, 10, 20.5], "segmentation": [[0, 0]]},
            {"id": 1, "image_id": "0", "category_id": 7, "bbox": [5, 5, 5, 5], "iscrowd": 0},
            {"id": 2, "image_id": 0, "category_id": 7, "bbox": [0, 0, 40, 40], "iscrowd": 1},
        ],
    }
    return json.dumps(whole | changes, indent=1)


def annotated(**changes):
    return content("a.png", annotations=[{"image_id": 0, "category_id": 7, "bbox": [1, 1, 5, 5]} | changes])


@pytest.fixture
def file(tmp_path):
    for name in ("a.png", "b.png"):
        put(tmp_path / "vues d'été" / name, blank())
    return tmp_path / "labels.JSON"


@pytest.mark.parametrize("name", ["a.png", "vues d'été/a.png", "C:\\work\\A.PNG"])
def test_ids_from_zero_with_gaps_and_crowds(file, name):
    data = amhr.load_dataset(put(file, "\ufeff" + content(name, "b.png").replace("\n", "\r\n")))
    assert (data.classes, data.ids, names(data.all)) == (("plane", "ship"), (0, 7), ["a.png", "b.png"])
    first = data.all[0]
    assert rows(first.objects) == [[1, 2, 11, 22.5, 1], [5, 5, 10, 10, 2]]
    assert (rows(first.ignored), first.ignored.region.tolist()) == ([[0, 0, 40, 40, 2]], [True])


def test_images_that_lie_elsewhere_need_their_folder(file):
    moved = put(file.parent / "elsewhere/labels.json", content("a.png"))
    with pytest.raises(amhr.InputError, match=r"lists 'a\.png'.*--image-dir"):
        amhr.load_dataset(moved)
    assert names(amhr.load_dataset(moved, image_dir=file.parent / "vues d'été").all) == ["a.png"]


@pytest.mark.parametrize(
    ("labels", "images"), [("annotations/instances_{}2017.json", "{}2017"), ("{}/_annotations.coco.json", "{}")]
)
def test_a_file_for_each_split(tmp_path, labels, images):
    for split in ("train", "val"):
        put(tmp_path / labels.format(split), content("1.png"))
        put(tmp_path / images.format(split) / "1.png", blank())
    data = amhr.load_dataset(tmp_path)
    assert names(data.train + data.test) == [f"{images.format(split)}/1.png" for split in ("train", "val")]
    assert amhr.load_dataset(tmp_path / labels.format("val")).all[0].source == data.test[0].source


def test_parts_and_unions_of_the_splits_are_passed_over_aloud(tmp_path, caplog):
    for name, stems in {"train": "a", "test": "bc", "test_inshore": "b", "train_test": "abc"}.items():
        put(tmp_path / f"annotations/{name}.json", content(*(f"{stem}.png" for stem in stems)))
        for stem in stems:
            put(tmp_path / f"images/{name}/{stem}.png", blank())
    data = amhr.load_dataset(tmp_path)
    assert (names(data.train), names(data.test)) == (["a.png"], ["b.png", "c.png"])
    assert "and not annotations/test_inshore.json" in caplog.text
    assert amhr.load_dataset(tmp_path / "annotations/test_inshore.json").all[0].source.parent.name == "test_inshore"
    assert "only test images" in caplog.text
    (tmp_path / "annotations/train.json").rename(tmp_path / "annotations/train_part1.json")
    with pytest.raises(amhr.InputError, match="several COCO files"):
        amhr.load_dataset(tmp_path)


def test_roboflows_heading_is_not_a_class(file):
    categories = [
        {"id": 0, "name": "ship", "supercategory": "none"},
        {"id": 7, "name": "ship", "supercategory": "ship"},
    ]
    data = amhr.load_dataset(put(file, json.dumps(json.loads(annotated()) | {"categories": categories})))
    assert (data.classes, data.all[0].objects.labels.tolist()) == (("ship",), [1])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (content("a.png")[:-9], r"labels\.JSON is not a valid coco file: .* line \d+"),
        ("[]", "needs images, categories"),
        (annotated(bbox=[1, 2, 3]), r"annotations\.0\.bbox"),
        (annotated(bbox=[1, 2, 3, float("nan")]), "finite"),
        (annotated(bbox=[9, 9, -3, 3]), r"annotations\.0: no box runs from \(9, 9\) to \(6, 12\)"),
        (annotated(image_id=5), "no image has the id 5"),
        (annotated(category_id=1), "no category has the id 1"),
        (content("a.png", "a.png"), "2 images have the file"),
    ],
    ids=range(8),
)
def test_a_broken_file_is_named_with_its_cause(file, text, cause):
    with pytest.raises(amhr.InputError, match=cause):
        amhr.load_dataset(put(file, text))


@pytest.mark.parametrize("bbox", [[5, 5, 9, 0], [200, 5, 9, 9]])
def test_a_box_without_area_in_its_image_is_ignored_aloud(file, bbox, caplog):
    (sample,) = amhr.load_dataset(put(file, annotated(bbox=bbox))).all
    assert (len(sample.objects), len(sample.ignored)) == (0, 1)
    assert "annotations.0: the box has no area" in caplog.text


def test_a_resized_image_is_pointed_out(file, caplog):
    put(file.parent / "c.png", blank(50, 25))
    amhr.load_dataset(put(file, content("a.png", "c.png")))
    assert "c.png has, for 1 images" in caplog.text
