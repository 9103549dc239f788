import struct
import zlib
from dataclasses import replace
from io import BytesIO

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageOps

import amhr
from amhr import InputError
from tests.data.formats import blank, encode, put, sample_of

DEEP = np.random.default_rng(0).integers(65536, size=(6, 7, 5), dtype=np.uint16)


def tiff(pixels, **options):
    content = BytesIO()
    tifffile.imwrite(content, pixels, **options)
    return content.getvalue()


def image_of(content, channels=None):
    return replace(sample_of(content), channels=channels).image()


def assert_pixels(image, pixels, peak=65535):
    np.testing.assert_array_equal((image * peak).round().permute(1, 2, 0), pixels)


def png_claiming(side):
    content = bytearray(blank())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    return bytes(content)


@pytest.mark.parametrize(
    ("mode", "format"),
    [(mode, format) for mode in ("RGB", "RGBA", "L", "LA", "P") for format in ("png", "tiff")]
    + [("L", "jpeg"), ("CMYK", "jpeg"), ("P", "bmp"), ("RGBA", "webp")],
)
def test_eight_bit_modes_have_the_same_scale(mode, format):
    image = Image.new("RGB", (5, 3), (51, 51, 51)).convert(mode)
    torch.testing.assert_close(image_of(encode(image, format, lossless=True), 3), torch.full((3, 3, 5), 0.2))


@pytest.mark.parametrize(
    ("mode", "format", "options"),
    [
        ("1", "png", {}),
        ("1", "tiff", {"compression": "group4"}),
        ("P", "png", {"transparency": 0}),
        ("L", "png", {"transparency": 0}),
        ("RGB", "tiff", {"compression": "tiff_lzw"}),
    ],
)
def test_unusual_storage_gives_pillows_pixels(mode, format, options):
    image = Image.fromarray((DEEP[..., :3] >> 8).astype(np.uint8)).convert(mode)
    assert_pixels(image_of(encode(image, format, **options)), image.convert("RGB"), 255)


@pytest.mark.parametrize(
    ("bands", "content"),
    [
        (1, encode(DEEP[..., 0])),
        (1, tiff(DEEP[..., 0], byteorder=">")),
        (1, tiff(65535 - DEEP[..., 0], photometric="miniswhite")),
        (3, imagecodecs.png_encode(DEEP[..., :3].copy())),
        (3, tiff(DEEP[..., :3], compression="lzw", predictor=True)),
        (4, imagecodecs.png_encode(DEEP[..., :4].copy())),
        (4, tiff(DEEP[..., :4])),
        (4, tiff(DEEP[..., :4], photometric="minisblack", planarconfig="contig", compression="deflate")),
        (4, tiff(DEEP[..., :4].transpose(2, 0, 1), photometric="rgb", planarconfig="separate", compression="lzw")),
        (5, tiff(DEEP.transpose(2, 0, 1), photometric="minisblack", metadata=None)),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_every_band_keeps_its_sixteen_bits(bands, content):
    assert sample_of(content).shape() == (6, 7)
    assert_pixels(image_of(content, bands), DEEP[..., :bands])


@pytest.mark.parametrize("format", ["jpeg", "png", "tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_image_is_turned_upright(format, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    content = encode((DEEP[..., :3] >> 8).astype(np.uint8), format, exif=exif)
    upright = ImageOps.exif_transpose(Image.open(BytesIO(content)))
    assert sample_of(content).shape() == upright.size[::-1]
    assert_pixels(image_of(content), upright, 255)


def test_bands_become_the_models_channels_only_where_that_is_plain():
    grey = DEEP[..., :1].repeat(3, 2)
    assert_pixels(image_of(tiff(DEEP[..., 0]), 3), grey)
    assert_pixels(image_of(tiff(grey), 1), DEEP[..., :1])
    assert_pixels(image_of(tiff(DEEP[..., :4], extrasamples=["unassalpha"]), 3), DEEP[..., :3])
    for pixels, channels in [(DEEP[..., :3], 1), (DEEP[..., :3], 4), (DEEP[..., 0], 4)]:
        with pytest.raises(InputError, match=f"scene.png has . bands? and the model takes {channels}"):
            image_of(tiff(pixels), channels)


def test_a_datasets_bands(tmp_path):
    def opened(name, *contents):
        for number, content in enumerate(contents):
            put(tmp_path / name / f"{number}.TIF", content)
        return amhr.load_dataset(tmp_path / name)

    four = tiff(DEEP[..., :4], photometric="rgb", extrasamples=["unspecified"])
    assert opened("grey", tiff(DEEP[..., 0])).bands() == 1
    assert opened("mixed", tiff(DEEP[..., 0]), blank()).bands() == 3
    assert opened("alpha", encode(Image.new("RGBA", (4, 4), "red"), "tiff")).bands() == 3
    assert opened("infrared marked as alpha", tiff(DEEP[..., :4]), four).bands() == 4
    with pytest.raises(InputError, match=r"0\.TIF has 4 bands and the model takes 3"):
        opened("four", four).with_channels(3)
    with pytest.raises(InputError, match=r"0\.TIF has 4 bands and .*1\.TIF has 3"):
        opened("unlike", four, blank()).bands()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"text", "is not an image"),
        (b"", "is not an image"),
        (b"II*\0 not a TIFF", "cannot be decoded"),
        (encode(Image.effect_noise((64, 64), 50), "jpeg")[:900], "cannot be decoded"),
        (encode(Image.effect_noise((64, 64), 50))[:900], "cannot be decoded"),
        (encode(Image.new("F", (2, 2)), "tiff"), "scale is unknown"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_image_is_named(content, cause):
    with pytest.raises(InputError, match=f"scene.png.*{cause}"):
        image_of(content)


def test_pillows_own_pixel_limit_neither_applies_nor_changes(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert image_of(encode(Image.new("L", (9, 8)), "jpeg")).shape == (3, 8, 9)
    assert Image.MAX_IMAGE_PIXELS == 10


def test_the_pixel_limit_is_applied_to_the_header(tmp_path):
    put(tmp_path / "real.png", png_claiming(20_000))
    assert amhr.load_dataset(tmp_path).all[0].shape() == (20_000, 20_000)
    put(tmp_path / "vast.png", png_claiming(30_001))
    with pytest.raises(InputError, match=r"vast\.png has 30,001 × 30,001 pixels.*900,000,000"):
        amhr.load_dataset(tmp_path)
