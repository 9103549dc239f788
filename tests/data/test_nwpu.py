import numpy as np
import pytest
from PIL import Image

import amhr

CLEAN = "(5,6),(20,21),1\n(1,2),(3,4),10\n"


@pytest.fixture
def folder(tmp_path):
    root = tmp_path / "données d'été"
    for name in ("positive image set", "ground truth"):
        (root / name).mkdir(parents=True)
    for number in range(1, 11):
        Image.new("RGB", (32, 24), (number, 0, 0)).save(root / f"positive image set/{number:03}.jpg")
        (root / f"ground truth/{number:03}.txt").write_text(CLEAN)
    return root


def names(samples):
    return [sample.name for sample in samples]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "(  5, 6),( 20, 21),1 \r\n(1,2),(3,4),10 \r\n",
        "(5,6),(20,21),1 ,\r(1,2),(3,4),10",
        "\ufeff(5,6),(20,21),1\n\n \n\t(1,2), (3,4),\t10\n\n",
        "(5.0,6.0),(20,21),1\n(1,2),(3,4),10",
        "(5\t6)\t(2e1\t21)\t1.0\n(1;2);(3;4);10;",
    ],
)
def test_labels_read_the_same_however_they_were_saved(folder, text):
    (folder / "ground truth/001.txt").write_bytes(text.encode())
    objects = amhr.load_dataset(folder).all[0].objects
    assert objects.xyxy.tolist() == [[5, 6, 20, 21], [1, 2, 3, 4]]
    assert objects.labels.tolist() == [1, 10]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"(5,6),(20,21),1\n5 6 20 21 1", "001.txt, line 2: expected"),
        (b"(5,6),(20,21),0", "line 1: class 0 does not exist"),
        (b"(5,6),(20,21),11", "class 11 does not exist"),
        (b"(20,21),(5,6),1", "is empty"),
        (CLEAN.encode("utf-16"), "001.txt is not UTF-8"),
    ],
)
def test_a_broken_label_file_is_named_with_its_cause(folder, content, cause):
    (folder / "ground truth/001.txt").write_bytes(content)
    with pytest.raises(amhr.InputError, match=cause):
        amhr.load_dataset(folder)


def test_unlabelled_images_are_background_and_stray_files_are_ignored(folder):
    (folder / "ground truth/002.txt").unlink()
    (folder / "positive image set/003.jpg").rename(folder / "positive image set/003.JPG")
    for stray in ("positive image set/._001.jpg", "positive image set/Thumbs.db", "ground truth/._001.txt"):
        (folder / stray).write_bytes(b"\0\5")
    (folder / "Negative Image Set").mkdir()
    Image.new("RGB", (8, 8)).save(folder / "Negative Image Set/001.jpg")
    data = amhr.load_dataset(folder)
    assert [len(sample.objects) for sample in data.all] == [2, 0, *[2] * 8, 0]
    assert data.all[-1].name == "Negative Image Set/001.jpg"


def test_labels_without_an_image_are_not_dropped_silently(folder):
    (folder / "positive image set/004.jpg").unlink()
    with pytest.raises(amhr.InputError, match=r"004\.txt has no image"):
        amhr.load_dataset(folder)


def test_the_default_split_is_seventy_thirty_and_disjoint(folder):
    data = amhr.load_dataset(folder)
    assert (len(data.train), len(data.test)) == (7, 3)
    assert sorted(names(data.train + data.test)) == names(data.all)


@pytest.mark.parametrize(
    "text", ["009\n002\n", "\ufeff009.JPG\r\n\r\n./positive image set/002.jpg\r\n002", "a\\009\n002"]
)
def test_a_split_file_is_honoured_in_its_own_order(folder, text):
    (folder / "test.txt").write_bytes(text.encode())
    data = amhr.load_dataset(folder)
    assert names(data.test) == ["009.jpg", "002.jpg"]
    assert len(data.train) == 8
    assert names(data.split("test", 1)) == ["009.jpg"]


@pytest.mark.parametrize(
    ("train", "cause"), [("001\n002", r"002\.jpg is in both"), ("001\n3", "line 2: no image is called '3'")]
)
def test_a_split_that_leaks_or_names_no_image_is_refused(folder, train, cause):
    (folder / "train.txt").write_text(train)
    (folder / "test.txt").write_text("002")
    with pytest.raises(amhr.InputError, match=cause):
        amhr.load_dataset(folder)


def test_the_fingerprint_follows_the_content_and_not_the_place(folder):
    def fingerprints(root):
        return [sample.fingerprint() for sample in amhr.load_dataset(root).all]

    before = fingerprints(folder)
    moved = folder.rename(folder.with_name("moved"))
    assert fingerprints(moved) == before
    (moved / "ground truth/005.txt").write_text(CLEAN.replace("20", "22"))
    assert fingerprints(moved) != before


def test_the_published_dataset_is_read_whole(nwpu):
    assert (len(nwpu.all), len(nwpu.train), len(nwpu.test)) == (650, 455, 195)
    labels = np.concatenate([sample.objects.labels for sample in nwpu.all])
    assert (len(labels), set(labels)) == (3896, set(range(1, 11)))
