"""Save the same labelled images in each format. Every writer returns the DATA that opens them."""

import json
from io import BytesIO

import numpy as np
from PIL import Image

from amhr.data.boxes import Boxes
from amhr.data.dataset import Sample


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def encode(image, format="png", **options):
    content = BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(content, format, **options)
    return content.getvalue()


def blank(width=100, height=50):
    return encode(Image.new("RGB", (width, height)))


def sample_of(image, rows=()):
    return Sample("scene.png", image if isinstance(image, bytes) else encode(image), Boxes.labelled(rows))


def rows(boxes):
    return [[*box, label] for box, label in zip(boxes.xyxy.tolist(), boxes.labels.tolist(), strict=True)]


def names(samples):
    return [sample.name for sample in samples]


def save_images(folder, samples):
    for sample in samples:
        put(folder / sample.name, sample.source if isinstance(sample.source, bytes) else sample.source.read_bytes())


def _save_labels(folder, suffix, samples, line, frame="{}"):
    for sample in samples:
        text = "\n".join(line(sample, *row) for row in rows(sample.objects))
        put((folder / sample.name).with_suffix(suffix), frame.format(text))


def nwpu(root, samples, classes):
    save_images(root / "positive image set", samples)
    _save_labels(root / "ground truth", ".txt", samples, lambda _, *row: "({},{}),({},{}),{}".format(*row))
    return root


def coco(root, samples, classes, ids=None):
    ids = ids or range(len(classes))
    save_images(root / "images", samples)
    content = {
        "images": [{"id": number, "file_name": sample.name} for number, sample in enumerate(samples)],
        "categories": [{"id": id, "name": name} for id, name in zip(ids, classes, strict=True)],
        "annotations": [
            {"image_id": number, "category_id": ids[label - 1], "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for number, sample in enumerate(samples)
            for x1, y1, x2, y2, label in rows(sample.objects)
        ],
    }
    return put(root / "labels.json", json.dumps(content))


def voc(root, samples, classes):
    def line(_, x1, y1, x2, y2, label):
        box = f"<xmin>{x1}</xmin><ymin>{y1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax>"
        return f"<object><name>{classes[label - 1]}</name><bndbox>{box}</bndbox></object>"

    save_images(root / "JPEGImages", samples)
    _save_labels(root / "Annotations", ".xml", samples, line, "<annotation>{}</annotation>")
    return root


def yolo(root, samples, classes):
    def line(sample, x1, y1, x2, y2, label):
        height, width = sample.shape()
        return f"{label - 1} {(x1 + x2) / 2 / width} {(y1 + y2) / 2 / height} {(x2 - x1) / width} {(y2 - y1) / height}"

    save_images(root / "images", samples)
    _save_labels(root / "labels", ".txt", samples, line)
    return put(root / "data.yaml", f"train: images\nval: images\nnames: {json.dumps(list(classes))}\n")


def dota(root, samples, classes):
    def line(_, x1, y1, x2, y2, label):
        return f"{x1} {y1} {x2} {y1} {x2} {y2} {x1} {y2} {classes[label - 1].replace(' ', '-')} 0"

    save_images(root / "images", samples)
    _save_labels(root / "labelTxt", ".txt", samples, line, "imagesource:GoogleEarth\ngsd:null\n{}")
    return root


WRITERS = (nwpu, coco, voc, yolo, dota)
