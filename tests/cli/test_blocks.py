"""The block dtypes through `kiln run`, from raw bytes and from GGUF files."""

import struct
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

Q4_0, Q2_K, F16 = 2, 10, 1


def q4_0(rows, columns):
    """Blocks as bytes, and their values."""
    generator = np.random.default_rng(2)
    scales = generator.standard_normal((rows, columns // 32, 1)).astype(np.float16)
    codes = generator.integers(0, 16, (rows, columns // 32, 32), np.uint8)
    blocks = np.concatenate([scales.view(np.uint8), codes[..., :16] | codes[..., 16:] << 4], axis=-1)
    return blocks.reshape(rows, -1), (scales * (codes.astype(np.float32) - 8)).reshape(rows, columns)


def text(string):
    return struct.pack("<Q", len(string)) + string.encode()


def gguf(tensors, alignment=64, version=3):
    """`tensors` maps names to a type, a shape and an array."""
    values = [
        text("words") + struct.pack("<IIQ", 9, 8, 3000) + text("a word") * 3000,
        text("general.alignment") + struct.pack("<II", 4, alignment),
        text("nested") + struct.pack("<IIQIQ2d", 9, 9, 1, 12, 2, 0.5, 2),
    ]
    header, data = b"GGUF" + struct.pack("<IQQ", version, len(tensors), len(values)) + b"".join(values), b""
    for name, (kind, shape, array) in tensors.items():
        data += bytes(-len(data) % 64)
        header += text(name) + struct.pack(f"<I{len(shape)}qIQ", len(shape), *shape[::-1], kind, len(data))
        data += array.tobytes()
    return header + bytes(-len(header) % 64) + data


@pytest.mark.parametrize("order", "CF")
def test_bytes_are_read_as_blocks(run, random, order):
    (blocks, values), x = q4_0(5, 96), random(3, 96)
    np.save("w.npy", np.asarray(blocks, order=order))
    assert_array_equal(run("dequantize", "q=w.npy@Q4_0", "out_dtype=f32"), values)
    ids = np.array([4, 0, 4])
    assert_array_equal(run("embedding", "weight=w.npy@q4_0", "out_dtype=f32", ids=ids), values[ids])
    rounded = x.astype(ml_dtypes.bfloat16).astype(np.float64)
    assert_allclose(run("gemm_quant", "b=w.npy@q4_0", a=x), rounded @ values.T, atol=0.02)


def test_what_is_not_whole_blocks_is_refused(refused_input, random):
    np.save("w.npy", q4_0(2, 96)[0])
    np.save("x.npy", random(2, 32))
    assert "has 54 bytes, and a block of q4_k takes 144" in refused_input("w.npy@q4_k")
    assert "holds f32, which cannot become q8_0" in refused_input("x.npy@q8_0")
    assert "a is q4_0 but must be" in refused_input("w.npy@q4_0")


def test_tensors_come_from_a_gguf_file(run, read, random):
    (blocks, values), norm = q4_0(5, 96), random(2, 3, dtype=np.float16)
    Path("m.GGUF").write_bytes(gguf({"norm": (F16, (2, 3), norm), "blk.0.w": (Q4_0, (5, 96), blocks)}))
    assert_array_equal(run("dequantize", "q=m.GGUF:blk.0.w", "out_dtype=f32"), values)
    assert_array_equal(read("m.GGUF:norm@f32", (2, 3)), norm)


BLOCKS = q4_0(2, 32)[0]
GOOD = {"w": (Q4_0, (2, 32), BLOCKS)}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"GGML" + bytes(40), "does not begin as a GGUF file"),
        (gguf(GOOD, version=3 << 24), "takes 2 and 3, little-endian"),
        (gguf(GOOD)[:20000], "cut short or damaged at byte"),
        (gguf(GOOD)[:-1], "36 bytes, 0 into the data, end past"),
        (gguf(GOOD, alignment=0), "general.alignment"),
        (gguf({"v": GOOD["w"]}), 'none of its 1 tensors is called "w"'),
        (gguf({"w": (Q2_K, (2, 256), BLOCKS)}), "has GGUF's type 10"),
        (gguf({"w": (Q4_0, (4, 16), BLOCKS)}), "rows of 16 are not whole blocks"),
        (gguf({"w": (Q4_0, (-2, 32), BLOCKS)}), "shape is impossible"),
        (gguf({"w": (Q4_0, (1, 1, 1, 2, 32), BLOCKS)}), "5 axes"),
        (gguf(GOOD).replace(struct.pack("<IQ", 12, 2), struct.pack("<IQ", 12, 1 << 61)), "cut short"),
        (gguf(GOOD).replace(struct.pack("<IQ", 12, 2), struct.pack("<IQ", 13, 2)), "unknown type 13"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_gguf_file_is_refused(refused_input, content, message):
    Path("m.gguf").write_bytes(content)
    assert message in refused_input("m.gguf:w")


def test_a_gguf_file_is_never_written_and_needs_a_name(refusal, refused_input):
    Path("m.gguf").write_bytes(gguf(GOOD))
    assert "name one of its tensors" in refused_input("m.gguf", status=2)
    assert "only read" in refusal("run", "dequantize", "q=m.gguf:w", "out=m.gguf:w", status=2)
    assert Path("m.gguf").read_bytes() == gguf(GOOD)
