from io import BytesIO

import numpy as np
import pytest
import torch
from PIL import Image

from amhr import InputError
from amhr.data.images import decode_image


def encode(image, format="png"):
    content = BytesIO()
    image.save(content, format)
    return content.getvalue()


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P"])
def test_eight_bit_modes_have_the_same_scale(mode):
    image = Image.new("RGB", (5, 3), (51, 51, 51)).convert(mode)
    torch.testing.assert_close(decode_image(encode(image), "x"), torch.full((3, 3, 5), 0.2))


@pytest.mark.parametrize("format", ["png", "tiff"])
def test_sixteen_bits_are_not_clipped(format):
    image = Image.fromarray(np.array([[0, 300, 65535]], dtype=np.uint16))
    assert decode_image(encode(image, format), "x")[1, 0].tolist() == pytest.approx([0, 300 / 65535, 1])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"text", "is not an image"),
        (encode(Image.effect_noise((64, 64), 50), "jpeg")[:900], "cannot be decoded"),
        (encode(Image.new("F", (2, 2)), "tiff"), "scale is unknown"),
    ],
)
def test_an_unusable_image_is_named(content, cause):
    with pytest.raises(InputError, match=f"scene.tif.*{cause}"):
        decode_image(content, "scene.tif")
