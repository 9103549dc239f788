import pytest

import amhr
from tests.data.formats import blank, names, put, rows

BOX = "<bndbox><xmin>1.5</xmin><ymin> 2 </ymin><xmax>30</xmax><ymax>40.25</ymax></bndbox>"
XML = f"""<?xml version="1.0" encoding="utf-8"?>
<annotation>
  <filename>another.jpg</filename>
  <size><width>0</width><height>0</height></size>
  <object><name>ship</name><part><name>mast</name>{BOX.replace("30", "9")}</part>{BOX}</object>
  <object><name> Écluse </name><difficult>0</difficult>{BOX}</object>
  <object><name>Ship</name><difficult>1</difficult>{BOX}</object>
</annotation>
"""


@pytest.fixture
def folder(tmp_path):
    for name in "abcd":
        put(tmp_path / f"VOC2012/JPEGImages/{name}.PNG", blank())
        put(tmp_path / f"VOC2012/SegmentationClass/{name}.png", blank())
        put(tmp_path / f"VOC2012/Annotations/{name}.xml", XML)
    put(tmp_path / "__MACOSX/VOC2012/Annotations/a.xml", b"\0\5")
    put(tmp_path / "VOC2012/Annotations/._a.xml", b"\0\5")
    return tmp_path / "VOC2012"


@pytest.mark.parametrize(
    "content",
    [XML, "\ufeff" + XML.replace("\n", "\r\n"), "\n" + XML, XML.replace("utf-8", "iso-8859-1").encode("latin-1")],
    ids=range(4),
)
def test_the_image_gives_the_name_and_size_and_difficult_boxes_are_ignored(folder, content):
    put(folder / "Annotations/a.xml", content)
    data = amhr.load_dataset(folder.parent)
    sample = data.all[0]
    assert (data.classes, len(data.all), sample.name, sample.shape()) == (("Ship", "Écluse"), 4, "a.PNG", (50, 100))
    assert rows(sample.objects) == [[1.5, 2, 30, 40.25, 1], [1.5, 2, 30, 40.25, 2]]
    assert (rows(sample.ignored), sample.ignored.region.tolist()) == ([[1.5, 2, 30, 40.25, 1]], [False])


@pytest.mark.parametrize(
    ("sets", "train", "test"),
    [
        ({"train": "a", "val": "b", "trainval": "a\nb", "ship_train": "a -1"}, "a", "b"),
        ({"train": "a", "val": "b", "trainval": "a\nb", "test": "d\nc"}, "ab", "dc"),
        ({"train": "a\nb", "val": "b\nc"}, "a", "bc"),
    ],
)
def test_image_sets_are_the_splits(folder, sets, train, test):
    for name, text in sets.items():
        put(folder / f"ImageSets/Main/{name}.txt", text)
    data = amhr.load_dataset(folder)
    assert [[name[0] for name in names(split)] for split in (data.train, data.test)] == [list(train), list(test)]


def test_labels_beside_their_images_in_a_folder_for_each_split(tmp_path):
    for split in ("train", "valid"):
        put(tmp_path / split / "1.png", blank())
        put(tmp_path / split / "1.xml", XML)
    data = amhr.load_dataset(tmp_path)
    assert (names(data.train), names(data.test), len(data.test[0].objects)) == (["train/1.png"], ["valid/1.png"], 2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (XML.replace("</size>", ""), r"a\.xml is not valid XML: mismatched tag: line 8"),
        (XML.replace("<ymax>40.25</ymax>", ""), "object 1 has no bndbox/ymax"),
        (XML.replace("1.5", "1,5"), "object 1: expected numbers"),
        (XML.replace(">30<", ">1<"), "object 1: no box runs"),
        (XML.replace(">1</diff", ">maybe</diff"), "object 3 has difficult 'maybe'"),
        ('<!DOCTYPE a [<!ENTITY x "y"><!ENTITY z "&x;&x;">]><annotation>&z;</annotation>', "declares XML entities"),
        ('<!DOCTYPE a [<!ENTITY x SYSTEM "b.xml">]><annotation>&x;</annotation>', "declares XML entities"),
        ("<annotations/>", "starts with <annotations>"),
    ],
    ids=range(8),
)
def test_a_broken_file_is_named_with_its_cause(folder, text, cause):
    put(folder / "Annotations/a.xml", text)
    with pytest.raises(amhr.InputError, match=cause):
        amhr.load_dataset(folder)


def test_folders_that_repeat_others_or_hold_stray_images_are_pointed_out(folder, caplog):
    for name in ("JPEGImages_test/a.PNG", "JPEGImages_BBox_GT/b.PNG", "JPEGImages_more/e.PNG", "negatives/f.PNG"):
        put(folder / name, blank())
    put(folder / "Annotations_test/a.xml", XML)
    data = amhr.load_dataset(folder)
    assert (names(data.all), len(data.all[0].objects)) == ([f"{stem}.PNG" for stem in "abcde"], 2)
    assert "Annotations_test only repeats" in caplog.text
    assert "f.PNG is outside the images' folder. Such images are not used: 1 in all" in caplog.text


def test_diors_horizontal_boxes_are_read(tmp_path):
    put(tmp_path / "JPEGImages-trainval/1.png", blank())
    put(tmp_path / "Annotations/Horizontal Bounding Boxes/1.xml", XML)
    put(tmp_path / "Annotations/Oriented Bounding Boxes/1.xml", XML.replace("bndbox", "robndbox"))
    assert len(amhr.load_dataset(tmp_path).all[0].objects) == 2


def test_an_image_labelled_in_another_format_is_not_background(folder):
    put(folder / "Annotations/a.txt", "0 0.5 0.5 0.1 0.1")
    assert len(amhr.load_dataset(folder).all) == 4
    (folder / "Annotations/a.xml").unlink()
    with pytest.raises(amhr.InputError, match=r"a\.txt labels its image as text"):
        amhr.load_dataset(folder)


def test_labels_without_an_image_are_refused(folder):
    (folder / "JPEGImages/c.PNG").unlink()
    with pytest.raises(amhr.InputError, match=r"c\.xml has no image"):
        amhr.load_dataset(folder)
