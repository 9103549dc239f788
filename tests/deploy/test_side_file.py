import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import amhr
from amhr.atomic import write_together
from amhr.deploy.side_file import side_file, write_checked

CONTENT = np.random.default_rng(0).bytes(100 * 256 + 77)


def written(folder):
    write_checked(path := folder / "model.onnx", CONTENT)
    return path


def flip(path, *bits):
    content = bytearray(path.read_bytes())
    for bit in bits:
        content[bit // 8] ^= 1 << bit % 8
    path.write_bytes(content)


def test_the_format_is_as_documented(tmp_path):
    words = (zlib.crc32(CONTENT[at : at + 256]) for at in range(0, len(CONTENT), 256))
    assert (written(tmp_path).parent / "model.onnx.crc32").read_bytes() == struct.pack("<101I", *words)


@given(st.lists(st.integers(0, 8 * len(CONTENT) - 1), unique_by=lambda bit: bit // 2048, max_size=20))
def test_one_flip_in_each_block_is_repaired(tmp_path_factory, bits):
    path = written(tmp_path_factory.mktemp("scrub"))
    flip(path, *bits)
    assert [8 * each.element + each.bit for each in amhr.scrub(path).repaired] == sorted(bits)
    assert path.read_bytes() == CONTENT


def test_a_flipped_check_word_is_repaired_and_two_flips_are_reported(tmp_path):
    path = written(tmp_path)
    words = side_file(path).read_bytes()
    flip(side_file(path), 32 * 7 + 19)
    flip(path, 8 * 25_600, 8 * 25_601)
    damaged, result = path.read_bytes(), amhr.scrub(str(path))
    assert [dict(each) for each in result.repaired] == [{"tensor": "model.onnx.crc32", "element": 7, "bit": 19}]
    assert [(each.first, each.last) for each in result.unrepairable] == [(25_600, 25_676)]
    assert (path.read_bytes(), side_file(path).read_bytes()) == (damaged, words)


@pytest.mark.parametrize("other", [CONTENT[:-500], CONTENT[::-1], b""], ids=["truncated", "foreign", "empty"])
def test_another_file_is_left_alone(tmp_path, other):
    (path := written(tmp_path)).write_bytes(other)
    with pytest.raises(amhr.InputError, match="do not belong together"):
        amhr.scrub(path)
    assert path.read_bytes() == other


def test_a_missing_file_is_named(tmp_path):
    side_file(path := written(tmp_path)).unlink()
    with pytest.raises(amhr.InputError, match=r"Keep model\.onnx\.crc32"):
        amhr.scrub(path)
    with pytest.raises(amhr.InputError, match="is not a file"):
        amhr.scrub(tmp_path / "other.onnx")


def test_a_failed_write_leaves_the_earlier_pair_and_a_scrub_keeps_permissions(tmp_path):
    path = written(tmp_path)
    with pytest.raises(TypeError):
        write_together({side_file(path): b"new", path: None})
    path.chmod(0o600)
    flip(path, 5)
    assert len(amhr.scrub(path).repaired) == 1
    assert (path.read_bytes(), path.stat().st_mode & 0o777, len(list(tmp_path.iterdir()))) == (CONTENT, 0o600, 2)
