"""The block dtypes as views, in jobs and in programs."""

import ctypes
import os

import kiln
import numpy as np
import pytest
from kiln.dtypes import DTYPES


def q8_0(random, *shape):
    """Blocks as bytes, and their values."""
    scales = (random(*shape[:-1], shape[-1] // 32, 1) / 64).astype(np.float16)
    codes = (30 * random(*shape[:-1], shape[-1] // 32, 32)).clip(-128, 127).astype(np.int8)
    blocks = np.concatenate([scales.view(np.uint8), codes.view(np.uint8)], axis=-1)
    return blocks.reshape(*shape[:-1], -1), (scales * codes.astype(np.float32)).reshape(shape)


def test_sizes_are_the_library_s():
    library = ctypes.CDLL(os.environ["KILN_LIBRARY"])
    for dtype in DTYPES.values():
        assert library.kiln_dtype_block_elements(dtype.code) == dtype.block_elements
        assert library.kiln_dtype_block_bytes(dtype.code) == dtype.block_bytes


def test_views_keep_blocks_whole(client, random):
    blocks, values = q8_0(random, 6, 96)
    w = client.tensor(blocks).view("q8_0")
    assert (w.shape, client.device((2, 256), "q6_k").buffer.size) == ((6, 96), 420)
    np.testing.assert_array_equal(w[1::2, 32:].numpy(), blocks[1::2, 34:])
    np.testing.assert_array_equal(client.run("dequantize", w[1::2, 32:], out_dtype="f32"), values[1::2, 32:])
    with pytest.raises(ValueError, match="inside a block"):
        w[:, 16:]
    with pytest.raises(ValueError, match="not whole q4_ks"):
        w.view("q4_k")
    for view in (w[:, :48], w[::-1]):
        with pytest.raises(kiln.KilnError, match=r"multiples? of 32"):
            client.run("dequantize", view)


def test_a_program_on_blocks_merges_and_gives_each_op_s_result(client, random):
    (table, rows), (blocks, values) = q8_0(random, 9, 64), q8_0(random, 5, 64)
    ids, out = client.tensor(np.array([8, 0, 3], np.int32)), client.shared((3, 5), "f32")
    w = client.weights(blocks).view("q8_0")
    with client.program(3) as program:
        x = program.add("embedding", client.weights(table).view("q8_0"), ids.rows(), out_dtype="f32")
        program.add("gemm_quant", a=x, b=w, out=out.rows())
    assert program.describe()["merges"]
    program.run()
    np.testing.assert_array_equal(out, client.run("gemm_quant", a=rows[ids.numpy()], b=w))
    np.testing.assert_allclose(out, rows[ids.numpy()] @ values.T, atol=0.05)
    with pytest.raises(kiln.KilnError, match="q8_0 cannot have KILN_ROWS"), client.program(3) as program:
        program.add("dequantize", w.rows())
