"""Read Pascal VOC: an XML file for each image. Its `filename` and `size` are often wrong, and are not used."""

from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from amhr.data.dataset import Dataset, Samples
from amhr.data.folders import under
from amhr.data.labels import Label, numbers
from amhr.data.pairing import Layout, named_dataset
from amhr.data.splits import Own, listed
from amhr.errors import InputError, first_line

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


def voc_files(layout: Layout) -> dict[str, Path]:
    """Satellite products keep XML of another kind beside their images, and DIOR has its objects again, oriented."""
    files = layout.label_files(".xml")
    files = under(files, "horizontal bounding boxes") or files
    is_voc = under(files, "annotations") or any(b"<annotation" in path.read_bytes().lower() for path in files.values())
    return files if is_voc else {}


def read_voc(layout: Layout, files: dict[str, Path]) -> Dataset:
    _refuse_mixed(layout, files)
    return named_dataset(layout, files, _read_labels, partial(_image_sets, layout))


def _refuse_mixed(layout: Layout, files: dict[str, Path]) -> None:
    """One click in LabelImg changes the format, and the images labelled after it would pass for background."""
    bare = {path.stem for path in layout.image_tree.images().values()} - {path.stem for path in files.values()}
    for path in layout.label_files(".txt").values():
        if path.stem in bare and path.read_bytes().strip():
            raise InputError(f"{path} labels its image as text, and the others have XML. Save all in one format.")


def _image_sets(layout: Layout, samples: Samples) -> Own:
    lists = under(layout.tree.files(".txt"), "imagesets")
    splits: dict[str, Samples] = {}
    for path in (under(lists, "main") or lists).values():
        if (name := path.stem.casefold()) in ("train", "trainval", "val", "test"):
            splits[name] = splits.get(name, ()) + listed(path, samples)
    if "trainval" in splits and any(sample.objects for sample in splits.get("test", ())):
        splits["train"] = splits["trainval"]
    return splits


def _read_labels(path: Path) -> list[Label[str]]:
    try:
        root = ElementTree.fromstring(path.read_bytes().lstrip())
    except DefusedXmlException:
        raise InputError(f"{path} declares XML entities, which amhr never expands. Remove its DOCTYPE.") from None
    except (ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path} is not valid XML: {first_line(error)}. Correct it.") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].casefold()
    if root.tag != "annotation":
        raise InputError(f"{path} starts with <{root.tag:.40}>, and Pascal VOC with <annotation>. Move it elsewhere.")
    return [_label(each, f"{path}, object {number}") for number, each in enumerate(root.iterfind(".//object"), 1)]


def _label(element: Element, place: str) -> Label[str]:
    def text(path: str) -> str:
        if not (found := element.findtext(path, "").strip()):
            raise InputError(f"{place} has no {path}. Add it, or remove the object.")
        return found

    x1, y1, x2, y2 = numbers([text(f"bndbox/{corner}") for corner in _CORNERS], place)
    flag = element.findtext("difficult", "").strip().casefold()
    if flag not in _FLAGS:
        raise InputError(f"{place} has difficult {flag!r:.40}. Give 0 or 1.")
    return Label((x1, y1, x2, y2), text("name"), place, "difficult" if _FLAGS[flag] else "object")
