import os
import stat
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from private_daemon import KILN
from safetensors.numpy import load_file, save_file

# Small integers, whose product is exact in every dtype.
A = np.random.default_rng(3).integers(-4, 5, (70, 5)).astype(np.float32)
B = np.random.default_rng(4).integers(-4, 5, (5, 90)).astype(np.float32)
GEMM = ("run", "gemm", "a=a.npy", "b=b.npy")


@pytest.fixture(autouse=True)
def _inputs(_own_folder):
    np.save("a.npy", A)
    np.save("b.npy", B)


@pytest.mark.parametrize(("name", "dtype"), [("f32", np.float32), ("f16", np.float16), ("bf16", np.float32)])
def test_npy(daemon, name, dtype):
    daemon.kiln(*GEMM, f"out_dtype={name}", "out=Y.Npy")
    out = np.load("Y.Npy", mmap_mode="r")
    assert_array_equal(out, (A @ B).astype(dtype), strict=True)
    assert out.offset % 64 == 0


@pytest.mark.parametrize(
    ("name", "dtype"), [("f32", np.float32), ("f16", np.float16), ("bf16", ml_dtypes.bfloat16)]
)
def test_safetensors(daemon, name, dtype):
    daemon.kiln(*GEMM, f"out_dtype={name}", "out=y.safetensors")
    assert_array_equal(load_file("y.safetensors")["out"], (A @ B).astype(dtype), strict=True)


def test_named_tensor_replaces_itself_and_no_other(daemon, refusal):
    name = 'é "quoted":0'
    save_file({name: A}, "y.safetensors")
    daemon.kiln(*GEMM, f"out=y.safetensors:{name}")
    assert f"would lose '{name}'" in refusal(*GEMM, "out=y.safetensors:other")
    assert_array_equal(load_file("y.safetensors")[name], A @ B)


def test_output_may_be_an_input(daemon):
    daemon.kiln(*GEMM, "out=a.npy")
    assert_array_equal(np.load("a.npy"), A @ B)
    assert sorted(os.listdir()) == ["a.npy", "b.npy"]


def test_links_and_permissions_survive(daemon):
    Path("y.npy").symlink_to("a.npy")
    Path("a.npy").chmod(0o640)
    daemon.kiln(*GEMM, "out=new.npy")
    daemon.kiln(*GEMM, "out=y.npy")
    assert Path("y.npy").is_symlink()
    assert_array_equal(np.load("a.npy"), A @ B)
    assert stat.S_IMODE(os.stat("a.npy").st_mode) == 0o640
    assert os.stat("new.npy").st_mode == os.stat("b.npy").st_mode


def test_failed_write_keeps_the_old_file(daemon):
    """The limit of 20 KB admits the shared buffer of bf16, but not the file of f32."""
    Path("y.npy").write_text("old")
    result = daemon.run(
        "sh", "-c", 'ulimit -f 40 && exec "$@"', "sh", KILN, *GEMM, "out_dtype=bf16", "out=y.npy"
    )
    assert result.returncode == 1
    assert "out=y.npy: cannot write it: File too large" in result.stderr
    assert Path("y.npy").read_text() == "old"
    assert sorted(os.listdir()) == ["a.npy", "b.npy", "y.npy"]


def test_failed_op_writes_nothing(refusal):
    assert "bad_shape" in refusal(*GEMM, "trans_b=t", "out=y.npy")
    assert sorted(os.listdir()) == ["a.npy", "b.npy"]


def test_bad_destinations(refusal):
    Path("folder.npy").mkdir()
    assert "out=gone/y.npy: cannot find its folder" in refusal(*GEMM, "out=gone/y.npy")
    assert "it is a folder" in refusal(*GEMM, "out=folder.npy")
    assert "is taken" in refusal(*GEMM, "out=y.safetensors:__metadata__")
    assert "expected FILE.npy" in refusal(*GEMM, "out=y.txt", status=2)
    assert "use out_dtype=f16" in refusal(*GEMM, "out=y.npy@f16", status=2)
    assert sorted(os.listdir()) == ["a.npy", "b.npy", "folder.npy"]
