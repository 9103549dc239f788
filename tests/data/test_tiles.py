import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

import amhr
from amhr.data import scene_store
from amhr.data.dataset import Dataset
from amhr.data.images import read_pixels
from amhr.data.tiles import tiled
from tests.data import formats
from tests.data.formats import blank, names, rows, sample_of

NOISE = np.random.default_rng(0).integers(256, size=(120, 250, 3), dtype=np.uint8)


def tiles_of(*scenes, size=100):
    return tiled(Dataset("scenes", ("a", "b"), scenes, (), scenes), size).all


def corner(tile):
    return [tile.tile.columns.start, tile.tile.rows.start]


def test_tiles_overlap_and_cover_the_scene():
    scene = sample_of(NOISE)
    tiles = tiles_of(scene)
    assert names(tiles) == [f"scene.png@100x100+{x}+{y}" for y in (0, 20) for x in (0, 80, 150)]
    assert len({tile.fingerprint() for tile in tiles}) == 6
    for tile in tiles:
        x, y = corner(tile)
        assert torch.equal(tile.image(), scene.image()[:, y : y + 100, x : x + 100])
    assert [tile.shape() for tile in tiles_of(scene, size=200)] == [(120, 200)] * 2
    assert tiles_of(scene, size=250) == (scene,)


def test_a_cut_box_is_ignored_there_and_counted_where_most_of_it_lies():
    first, second = tiles_of(sample_of(blank(180, 100), [(95, 10, 115, 30, 1), (20, 50, 170, 60, 2)]))
    assert (rows(first.objects), rows(first.ignored)) == ([], [[95, 10, 100, 30, 1], [20, 50, 100, 60, 2]])
    assert (rows(second.objects), rows(second.ignored)) == ([[15, 10, 35, 30, 1], [0, 50, 90, 60, 2]], [])


def test_every_box_counts_in_some_tile():
    rng = np.random.default_rng(1)
    starts = rng.uniform(-4, [249, 119], (200, 2))
    boxes = np.column_stack([starts, starts + rng.uniform(5, 150, (200, 2)), np.arange(1, 201)])
    assert {row[4] for tile in tiles_of(sample_of(NOISE, boxes)) for row in rows(tile.objects)} == set(range(1, 201))


@pytest.mark.parametrize(("room", "decodes"), [(1 << 20, 2), (NOISE.nbytes, 12)])
def test_a_scene_is_decoded_once_in_any_order_while_there_is_room(monkeypatch, room, decodes):
    calls = []
    monkeypatch.setattr(scene_store, "MAX_BYTES", room)
    monkeypatch.setattr(scene_store, "read_pixels", lambda *each: calls.append(each) or read_pixels(*each))
    tiles = tiles_of(sample_of(NOISE), sample_of(255 - NOISE))
    images = [tiles[number + scene].image() for number in range(6) for scene in (0, 6)]
    assert len(calls) == decodes
    with ThreadPoolExecutor(4) as pool:
        inverted = list(pool.map(lambda tile: 1 - tile.image(), tiles[6:] + tiles[:6]))
    torch.testing.assert_close(inverted, images[::2] + images[1::2])


@pytest.fixture
def mosaics(scenes, tmp_path):
    """Three scenes of 1,024 pixels a side, with a demo scene in the top left corner."""
    samples = []
    for number, sample in enumerate(scenes.test[:3]):
        pixels = np.pad(read_pixels(sample.source, ""), [(0, 896), (0, 896), (0, 0)])
        samples.append(replace(sample_of(pixels, rows(sample.objects)), name=f"{number}.png"))
    return formats.voc(tmp_path / "data", samples, scenes.classes)


def test_a_scene_that_would_be_shrunk_to_nothing_is_refused_unless_that_is_meant(detector, mosaics, scenes):
    with pytest.raises(amhr.InputError, match=r"shrinks .\.png \(1,024 × 1,024\) 8 times.*--tile 128"):
        amhr.inject(detector, amhr.load_dataset(mosaics), trials=5)
    assert amhr.evaluate(detector, amhr.load_dataset(mosaics, classes=scenes.classes, tile=0)).map50 < 0.1
    assert amhr.evaluate(detector, amhr.load_dataset(mosaics, classes=scenes.classes, tile=128), images=2).map50 > 0.9


def test_an_unlabelled_scene_is_judged_by_its_size(detector, tmp_path):
    formats.put(tmp_path / "wide.png", blank(2000, 100))
    with pytest.raises(amhr.InputError, match="16 times"):
        amhr.inject(detector, amhr.load_dataset(tmp_path))
    assert [tile.shape() for tile in amhr.load_dataset(tmp_path, tile=1000).all] == [(100, 1000)] * 3


def test_no_scene_is_in_both_splits(mosaics):
    data = amhr.load_dataset(mosaics, tile=512)
    train, test = ({name.partition("@")[0] for name in names(split)} for split in (data.train, data.test))
    assert (len(train), len(test), len(train | test), len(data.all)) == (2, 1, 3, 27)


def test_a_run_opens_its_tiles_again(detector, mosaics, scenes, tmp_path):
    images = (mosaics / "JPEGImages").rename(tmp_path / "images")
    data = amhr.load_dataset(mosaics, image_dir=images, classes=scenes.classes, tile=128)
    run = amhr.inject(detector, data, trials=4, images=1, engine="reference", out=tmp_path / "run").folder
    assert json.loads((run / "summary.json").read_text())["data_options"]["tile"] == 128
    assert amhr.replay(run, 0).summary.image == data.test[0].name
    moved = mosaics.rename(tmp_path / "moved")
    assert amhr.replay(run, 0, data=moved).summary.image == data.test[0].name
    with pytest.raises(amhr.InputError, match="not as this run read it"):
        amhr.replay(run, 0, data=moved, tile=256)


@pytest.mark.parametrize("tile", [-1, 8])
def test_a_senseless_size_is_refused(tile):
    with pytest.raises(amhr.InputError, match="--tile takes a side of 32"):
        amhr.load_dataset("builtin:demo", tile=tile)
