"""Time the readers on large generated datasets, and the tiling of a scene of 20,000 × 20,000 pixels.

Run `python benchmarks/data.py`. Times are CPU seconds. Each case has its own process, whose peak memory is reported
above what its imports took.
"""

import json
import multiprocessing
import resource
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import imagecodecs
import numpy as np

from amhr.data.load import load_dataset

IMAGES, BOXES_EACH = 20_000, 5
SIDE, SCENE_BOXES, TILE = 20_000, 10_000, 800


def write_datasets(root: Path) -> None:
    corners = np.random.default_rng(0).integers(0, 50, (IMAGES, BOXES_EACH, 2)).tolist()
    picture = imagecodecs.jpeg8_encode(np.zeros((64, 64, 3), dtype=np.uint8))
    for folder in ("images", "labels", "voc/Annotations", "dota/labelTxt"):
        (root / folder).mkdir(parents=True)
    for image, boxes in enumerate(corners):
        (root / f"images/{image}.jpg").write_bytes(picture)
        yolo = (f"0 {(x + 5) / 64} {(y + 5) / 64} 0.15 0.15\n" for x, y in boxes)
        (root / f"labels/{image}.txt").write_text("".join(dict.fromkeys(yolo)))
        (root / f"dota/labelTxt/{image}.txt").write_text("".join(dota_line(x, y, 10) for x, y in boxes))
        (root / f"voc/Annotations/{image}.xml").write_text(
            f"<annotation>{''.join(voc_object(x, y) for x, y in boxes)}</annotation>"
        )
    (root / "data.yaml").write_text("train: images\nnames: [ship]\n")
    coco = {
        "images": [{"id": image, "file_name": f"{image}.jpg", "width": 64, "height": 64} for image in range(IMAGES)],
        "categories": [{"id": 1, "name": "ship"}],
        "annotations": [
            {"image_id": image, "category_id": 1, "bbox": [x, y, 10, 10]}
            for image, boxes in enumerate(corners)
            for x, y in boxes
        ],
    }
    (root / "coco.json").write_text(json.dumps(coco))


def voc_object(x: int, y: int) -> str:
    box = f"<xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + 10}</xmax><ymax>{y + 10}</ymax>"
    return f"<object><name>ship</name><bndbox>{box}</bndbox></object>"


def dota_line(x: int, y: int, side: int) -> str:
    return f"{x} {y} {x + side} {y} {x + side} {y + side} {x} {y + side} ship 0\n"


def write_scene(root: Path) -> None:
    rng = np.random.default_rng(0)
    root.mkdir()
    pixels = np.tile(rng.integers(256, size=(500, 500, 3), dtype=np.uint8), (SIDE // 500, SIDE // 500, 1))
    (root / "scene.png").write_bytes(imagecodecs.png_encode(pixels, level=1, filter=imagecodecs.PNG.FILTER.NONE))
    corners = rng.integers(SIDE - 60, size=(SCENE_BOXES, 2)).tolist()
    (root / "scene.txt").write_text("".join(dota_line(x, y, 60) for x, y in corners))


def load(source: Path, image_dir: Path | None) -> str:
    data = load_dataset(source, image_dir=image_dir)
    return f"{len(data.all):,} images with {sum(len(sample.objects) for sample in data.all):,} boxes"


def read_tiles(source: Path) -> str:
    started = time.process_time()
    tiles = load_dataset(source, tile=TILE).all
    opened = time.process_time() - started
    for number in np.random.default_rng(0).permutation(len(tiles)):
        tiles[number].fingerprint()
        tiles[number].image()
    return f"{len(tiles):,} tiles, cut in {opened:.1f} s, then hashed and read in random order"


def measure(name: str, case: Callable[..., str], *arguments: object) -> None:
    before, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    result = case(*arguments)
    peak = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    print(f"{name}: {result}: {time.process_time() - started:.1f} s, {peak:,.0f} MiB", flush=True)


def apart(function: Callable[..., None], *arguments: object) -> None:
    process = multiprocessing.get_context("spawn").Process(target=function, args=arguments)
    process.start()
    process.join()


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        root = Path(folder)
        apart(write_datasets, root)
        for name, source in {"COCO": "coco.json", "YOLO": "data.yaml", "VOC": "voc", "DOTA": "dota"}.items():
            apart(measure, name, load, root / source, None if name == "YOLO" else root / "images")
        apart(write_scene, root / "scene")
        apart(measure, f"A PNG of {SIDE:,} × {SIDE:,}", read_tiles, root / "scene")
