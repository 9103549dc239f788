import pytest

import amhr
from tests.data.formats import blank, names, put, rows

SPLITS = "train: train/images\nval: valid/images\n"
NAMES = "names: [plane, ship]\n"
BOX = "1 0.5 0.5 0.2 0.4\n"


@pytest.fixture
def folder(tmp_path):
    root = tmp_path / "jeu de données"
    for split, stems in {"train": "abc", "valid": "d"}.items():
        for stem in stems:
            put(root / f"{split}/images/{stem}.PNG", blank())
            put(root / f"{split}/labels/{stem}.txt", BOX)
    put(root / "data.yaml", SPLITS + NAMES)
    put(root / "list.txt", "./train/images/b.PNG\r\n\r\ntrain\\images\\a.PNG\n./train/images/c.PNG")
    put(root / "args.yaml", "epochs: 3\n")
    return root


@pytest.mark.parametrize(
    "text",
    [
        SPLITS + NAMES,
        "\ufeff" + SPLITS.replace("\n", "\r\n") + "test:\r\nnc: 2\r\nnames:\r\n  1: ship\r\n  '0': plane\r\n",
        "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n" + NAMES,
        "path: ../jeu de données\ntrain: [list.txt]\nvalidation: valid\n" + NAMES,
        "path: /content/gone\ndownload: raise SystemExit\n" + SPLITS + NAMES,
        "train: train/images\nval: train/images/a.PNG\ntest: valid/images\n" + NAMES,
        "train: Train\\Images\nval: VALID/images/\n" + NAMES,
    ],
    ids=range(7),
)
def test_every_spelling_of_the_yaml_gives_the_same_data(folder, text):
    for source in (put(folder / "data.yaml", text), folder):
        data = amhr.load_dataset(source)
        assert data.classes == ("plane", "ship")
        assert (names(data.train), names(data.test)) == (["a.PNG", "b.PNG", "c.PNG"], ["d.PNG"])
        assert rows(data.test[0].objects) == [[40, 15, 60, 35, 2]]


@pytest.mark.parametrize(
    ("extra", "text"),
    [
        ("", "\ufeff1.0\t0.5 .5  2e-1 0.4\r\n\r\n"),
        ("", "1 0.4 0.5 0.5 0.3 0.6 0.5 0.5 0.7"),
        ("", BOX + BOX),
        ("kpt_shape: [2, 3]\n", "1 0.5 0.5 0.2 0.4 0.1 0.1 2 0.9 0.9 2"),
    ],
)
def test_polygons_poses_and_repeats_give_one_box(folder, extra, text):
    put(folder / "valid/labels/d.txt", text)
    data = amhr.load_dataset(put(folder / "data.yaml", SPLITS + NAMES + extra))
    assert rows(data.test[0].objects) == [[40, 15, 60, 35, 2]]


def test_an_image_without_labels_is_background_and_labels_without_one_are_pointed_out(folder, caplog):
    (folder / "train/labels/a.txt").rename(folder / "train/labels/z.txt")
    assert [len(sample.objects) for sample in amhr.load_dataset(folder).train] == [0, 1, 1]
    assert "z.txt has no image" in caplog.text


@pytest.mark.parametrize(
    ("val", "sizes", "warning"), [("train/images", (2, 1), "70/30"), ("train/images/a.PNG", (2, 1), "left out")]
)
def test_no_test_image_stays_a_training_image(folder, val, sizes, warning, caplog):
    data = amhr.load_dataset(put(folder / "data.yaml", f"train: train/images\nval: {val}\n{NAMES}"))
    assert (len(data.train), len(data.test), set(data.train) & set(data.test)) == (*sizes, set())
    assert warning in caplog.text


def test_a_split_without_labels_is_not_background(folder, caplog):
    put(folder / "test/images/e.PNG", blank())
    data = amhr.load_dataset(put(folder / "data.yaml", f"{SPLITS}test: test/images\n{NAMES}"))
    assert (len(data.all), names(data.test)) == (4, ["d.PNG"])
    assert "The test images" in caplog.text


def test_each_folders_class_list_must_agree(folder):
    (folder / "data.yaml").unlink()
    put(folder / "train/labels/classes.txt", "plane")
    put(folder / "valid/labels/classes.txt", "plane\nship")
    assert amhr.load_dataset(folder).classes == ("plane", "ship")
    put(folder / "train/labels/classes.txt", "ship\nplane")
    with pytest.raises(amhr.InputError, match="number the classes differently"):
        amhr.load_dataset(folder)


def test_labels_without_a_yaml(folder):
    data = amhr.load_dataset(folder / "valid/labels", image_dir=folder / "valid/images")
    assert (data.classes, rows(data.all[0].objects)) == (("class_0", "class_1"), [[40, 15, 60, 35, 2]])
    put(folder / "valid/labels/classes.txt", "plane\nship\n")
    assert amhr.load_dataset(folder / "valid").classes == ("plane", "ship")


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("valid/labels/d.txt", BOX + "2 0.5 0.5 0.1 0.1", r"d\.txt, line 2: class 2 does not exist"),
        ("valid/labels/d.txt", "0 50 25 10 10", "not within 0 to 1"),
        ("valid/labels/d.txt", "0 0.5 0.5 0.1 0.1 0.9", "expected 'class x y width height'"),
        ("valid/labels/d.txt", "0 0,5 0,5 0,1 nan", "expected numbers"),
        ("data.yaml", SPLITS + "names: [a\nnc: 2", r"data\.yaml, line 4"),
        ("data.yaml", SPLITS + "names: !!python/name:os.getcwd", "could not determine a constructor"),
        ("data.yaml", SPLITS + "names: {1: plane, 2: ship}", "from 0 to 1, and it names 2 from 1 to 2"),
        ("data.yaml", SPLITS + NAMES + "nc: 3", "Correct names or nc"),
        ("data.yaml", SPLITS, "its classes as names"),
        ("data.yaml", "train: gone\nval: valid\n" + NAMES, "train is 'gone', which does not exist"),
    ],
    ids=range(10),
)
def test_a_broken_file_is_named_with_its_cause(folder, file, text, cause):
    put(folder / file, text)
    with pytest.raises(amhr.InputError, match=cause):
        amhr.load_dataset(folder)
