import struct
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal


def write_raw(header, data=bytes(24), version=b"\1\0"):
    Path("raw.npy").write_bytes(
        b"\x93NUMPY" + version + struct.pack("<H", len(header)) + header.encode() + data
    )
    return "raw.npy"


def header(descr="'<f4'", order="False", shape="(2, 3)"):
    return f"{{'descr': {descr}, 'fortran_order': {order}, 'shape': {shape}, }}\n"


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("descr", ["<f2", ">f2", "<f4", ">f4", "<f8", ">f8"])
def test_every_form_reads_alike(read, random, version, order, descr):
    array = np.asarray(random(2, 3, 5), dtype=descr, order=order)
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(file, array, version)
    assert_array_equal(read("x.npy@f32", array.shape), array.astype(np.float32))


@pytest.mark.parametrize("order", "CF")
def test_array_of_several_chunks(read, random, order):
    array = np.asarray(random(3, 211, 223), dtype=">f4", order=order)
    np.save("x.npy", array)
    assert_array_equal(read("x.npy", array.shape), array)


@pytest.mark.parametrize(
    "text",
    [
        '{"shape":(2,3),"fortran_order":False,"descr":"<f4"}',
        header(shape="(2L, 3L)"),
        header(descr="'=f4'", shape="( 2 , 3 , )").replace("\n", "  \r\n"),
    ],
)
def test_headers_from_other_writers(read, random, text):
    array = random(2, 3)
    assert_array_equal(read(write_raw(text, array.tobytes()), (2, 3)), array)


def test_appended_arrays_give_the_first(read, random):
    first = random(2, 3)
    with open("x.npy", "wb") as file:
        np.save(file, first)
        np.save(file, random(4))
    assert_array_equal(read("x.npy", (2, 3)), first)


def test_zero_dimensional_input_and_output(run):
    out = run("gemm", a=np.float32([1, 2]), b=np.float32([3, 4]), bias=np.float32(0.5))
    assert (out.shape, out) == ((), 11.5)


@pytest.mark.parametrize(("m", "n", "k"), [(0, 3, 4), (2, 0, 4), (2, 3, 0)])
def test_empty_arrays(run, random, m, n, k):
    assert_array_equal(run("gemm", a=random(m, k), b=random(k, n)), np.zeros((m, n), np.float32), strict=True)


def test_bfloat16_saved_by_numpy_needs_its_name(read, random, refused_input):
    array = random(2, 3, dtype=ml_dtypes.bfloat16)
    np.save("x.npy", array)
    assert "add @bf16" in refused_input("x.npy")
    assert "add @bf16" in refused_input("x.npy@f32")
    assert_array_equal(read("x.npy@bf16", (2, 3)), array.astype(np.float32))


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.array([{}, 1], dtype=object), "pickled Python objects"),
        (np.zeros(2, dtype=[("x", "f4"), ("y", "i4")]), "structured array"),
        (np.array(["text"]), "dtype '<U4'"),
        (np.zeros(2, np.int16), "dtype '<i2'"),
        (np.zeros((1,) * 9, np.float32), "more than 8 axes"),
    ],
)
def test_arrays_that_kiln_cannot_hold(refused_input, array, cause):
    np.save("x.npy", array)
    message = refused_input("x.npy")
    assert "a=x.npy" in message
    assert cause in message


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (header(shape="(2, 4)"), "truncated: its header describes 32 bytes of data, and 24 follow"),
        (header(shape="(1, 3)"), "too long: its header describes 12 bytes of data, and 24 follow"),
        (header(shape="(-2, 3)"), "axis 0 has size -2"),
        (header(shape="(4294967296, 4294967296)"), "axis 1 has size 4294967296"),
        (header(shape=f"(0, {2**62}, 4)"), f"axis 1 has size {2**62}"),
        (header(shape=f"({10**30},)"), "expected the size of an axis"),
        (header(shape="(2.0, 3)"), "expected ',' or ')'"),
        (header(shape="6"), "expected a shape"),
        (header(order="0"), "expected True or False"),
        (header(descr="''"), "dtype ''"),
        (header() + "junk", "expected padding"),
        ("{'descr': '<f4', 'shape': (2, 3)}", "lacks 'fortran_order'"),
        ("{'colour': 1}", "unknown key 'colour'"),
        ("{'descr", "expected a quoted string"),
        ("", "expected '{'"),
    ],
)
def test_lying_headers(refused_input, text, cause):
    assert cause in refused_input(write_raw(text))


@pytest.mark.parametrize("length", [6, 7, 9, 40, 127, 128, 151])
def test_truncated(refused_input, random, length):
    np.save("x.npy", random(2, 3))
    Path("x.npy").write_bytes(Path("x.npy").read_bytes()[:length])
    assert "truncated" in refused_input("x.npy")


def test_other_content(refused_input, random):
    with open("zip.npy", "wb") as file:
        np.savez(file, x=random(2, 3))
    Path("empty.npy").touch()
    Path("text.npy").write_text("1, 2, 3\n4, 5, 6\n")
    Path("huge.npy").write_bytes(b"\x93NUMPY\2\0\xff\xff\xff\xff")
    assert "zip archive" in refused_input("zip.npy")
    assert "it is empty" in refused_input("empty.npy")
    assert "not an .npy file" in refused_input("text.npy")
    assert "claims 4294967295 bytes" in refused_input("huge.npy")
    assert "version is 4.0" in refused_input(write_raw(header(), version=b"\4\0"))
