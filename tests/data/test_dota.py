import pytest

import amhr
from tests.data.formats import blank, names, put, rows

LINES = "20 5 40.5 15 30 45 10 30 small-vehicle 0\n1 1 9 1 9 9 1 9 harbor 1\n2 2 8 2 8 8 2 8 harbor\n"


@pytest.fixture
def folder(tmp_path):
    for split in ("train", "val", "test"):
        put(tmp_path / split / "images/P1.png", blank())
    for split in ("train", "val"):
        put(tmp_path / split / "labelTxt/P1.txt", LINES)
    return tmp_path


@pytest.mark.parametrize(
    "text",
    [
        LINES,
        "imagesource:GoogleEarth\ngsd:0.146\n" + LINES,
        "\ufeffimagesource:GF\r\ngsd:null\r\n\r\n" + LINES.replace(" ", "\t").replace("\n", " \r\n"),
    ],
    ids=range(3),
)
def test_quadrilaterals_become_the_boxes_around_them(folder, text):
    put(folder / "train/labelTxt/P1.txt", text)
    data = amhr.load_dataset(folder / "train")
    assert data.classes == ("harbor", "small-vehicle")
    assert rows(data.all[0].objects) == [[10, 5, 40.5, 45, 2], [2, 2, 8, 8, 1]]
    assert rows(data.all[0].ignored) == [[1, 1, 9, 9, 1]]


def test_val_is_the_test_split_when_the_test_labels_are_withheld(folder, caplog):
    data = amhr.load_dataset(folder)
    assert (names(data.train), names(data.test)) == (["train/images/P1.png"], ["val/images/P1.png"])
    assert "The test images" in caplog.text


def test_roboflows_yaml_does_not_hide_the_labels(folder):
    config = put(folder / "data.yaml", "train: train/images\nval: val/images\nnames: [harbor, small-vehicle]")
    assert [len(amhr.load_dataset(source).test[0].objects) for source in (config, folder)] == [2, 2]


def test_it_is_told_from_yolo_by_its_lines(tmp_path):
    put(tmp_path / "images/P1.png", blank())
    put(tmp_path / "labels/P1.txt", LINES)
    assert amhr.load_dataset(tmp_path).classes == ("harbor", "small-vehicle")


@pytest.mark.parametrize("line", ["1 1 9 1 9 9 1 harbor 0", "1 1 9 1 9 9 1 9 5 harbor 0", "1 1 9 1 9 9 1 9 harbor 7"])
def test_a_broken_line_is_named(folder, line):
    put(folder / "val/labelTxt/P1.txt", LINES + line)
    with pytest.raises(amhr.InputError, match=r"P1\.txt, line 4: expected"):
        amhr.load_dataset(folder)
