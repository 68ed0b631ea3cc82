"""`kiln quantize`."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from private_daemon import KILN, TIMEOUT_S
from quantized import SCHEMES, quantize, relative_error, round_trip
from safetensors import deserialize, safe_open
from safetensors.numpy import save_file

FILES = ("in.safetensors", "out.safetensors")


def raw_tensors(path):
    return dict(deserialize(Path(path).read_bytes()))


@pytest.fixture
def model(random):
    tensors = {
        "w": random(130, 201),
        "experts": random(3, 6, 64, dtype=ml_dtypes.bfloat16),
        "embed": random(9, 32, dtype=np.float16),
        "bias": random(7, dtype=np.float16),
        "mask": np.ones((3, 3), bool),
        "conv": random(2, 2, 3, 3),
        "steps": np.arange(6).reshape(2, 3),
        "empty": random(0, 4),
    }
    save_file(tensors, FILES[0], metadata={"format": "pt"})
    return tensors


@pytest.mark.parametrize("scheme", SCHEMES)
def test_each_scheme_matches_numpy_and_runs(daemon, run, random, model, scheme):
    report = json.loads(daemon.kiln("quantize", *FILES, "--scheme", scheme, "--json"))
    assert sorted(report["quantized"]) == ["embed", "experts", "w"]
    stored = raw_tensors(FILES[1])
    for name, errors in report["quantized"].items():
        x = model[name].astype(np.float32)
        assert stored[name]["data"] == quantize(x, *SCHEMES[scheme])[0].tobytes()
        exact = round_trip(x, *SCHEMES[scheme])
        assert errors["relative_error"] == pytest.approx(relative_error(exact, x), rel=1e-3)
        assert errors["largest_error"] == pytest.approx(np.abs(exact - x).max(), rel=1e-3)
        assert_array_equal(run("dequantize", f"q={FILES[1]}:{name}", "out_dtype=f32"), np.float32(exact))
    a = random(3, 201, dtype=np.float16)
    out = run("gemm_quant", f"b={FILES[1]}:w", "out_dtype=f32", a=a)
    assert relative_error(out, a @ round_trip(model["w"], *SCHEMES[scheme]).T) < 1e-3


@pytest.mark.parametrize("scheme", ["fp8-tensor", "fp8-block", "int4-g128"])
def test_a_tensor_of_several_pieces(daemon, run, random, scheme):
    w = random(300, 4099) * np.linspace(1, 9, 300, dtype=np.float32)[:, None]
    save_file({"w": w}, FILES[0])
    daemon.kiln("quantize", *FILES, "--scheme", scheme)
    out = run("dequantize", f"q={FILES[1]}:w", "out_dtype=f32")
    assert_array_equal(out, np.float32(round_trip(w, *SCHEMES[scheme])))


def test_the_rest_is_kept(daemon, model):
    lines = daemon.kiln(
        "quantize", *FILES, "--scheme", "INT4-g32", "--keep", "emb*", "--keep", "bias"
    ).splitlines()
    assert re.fullmatch(r"\[1/2\] w  130x201  error \d\.\d{3}%, at most 0\.\d+", lines[0])
    assert lines[2].startswith("2 quantized, 6 kept")
    before, after = (raw_tensors(path) for path in FILES)
    assert all(after[name] == before[name] for name in model if name not in ("w", "experts"))
    assert after["w_zero"]["shape"] == after["w_scale"]["shape"] == [130, 7]
    with safe_open(FILES[1], "numpy") as file:
        assert file.metadata()["format"] == "pt"


def test_schemes_mix_in_two_passes(daemon, run, model):
    daemon.kiln("quantize", *FILES, "--scheme", "int4-g32", "--only", "w")
    daemon.kiln("quantize", FILES[1], "both.safetensors", "--scheme", "fp8-row", "--dtype", "e5m2fnuz")
    for name, storage in ("w", SCHEMES["int4-g32"]), ("embed", ("e5m2fnuz", (1, 0))):
        out = run("dequantize", f"q=both.safetensors:{name}", "out_dtype=f32")
        assert_array_equal(out, np.float32(round_trip(model[name], *storage)))


def test_keys_on_the_command_line_win(daemon, run, refusal, model):
    daemon.kiln("quantize", *FILES, "--scheme", "int8-row")
    codes = run("dequantize", f"q={FILES[1]}:w", "block=0,0", scale=np.float32(1))
    assert_array_equal(codes, quantize(model["w"], "i8", (1, 0))[0].view(np.int8))
    assert "is quantized, but linear takes no scale" in refusal(
        "run", "linear", "x=scale.npy", f"w={FILES[1]}:w", "out=y.npy"
    )
    assert "mean nothing as f32" in refusal("run", "dequantize", f"q={FILES[1]}:w@f32", "out=y.npy")


@pytest.mark.parametrize(
    "mark",
    ["", "[]", '{"dtype":"u4","columns":9,"block":[1,0]}', '{"dtype":"f32","columns":4,"block":[1,0]}'],
)
def test_metadata_that_does_not_fit(refusal, mark):
    save_file({"w": np.ones((2, 4), np.uint8)}, FILES[0], metadata={"kiln.quantized.w": mark})
    assert "does not fit its dtype and shape" in refusal("run", "dequantize", f"q={FILES[0]}:w", "out=y.npy")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (FILES, "name a scheme"),
        ((*FILES, "--scheme", "int3"), "unknown scheme 'int3'"),
        ((*FILES, "--scheme", "mxfp4", "--dtype", "e5m2"), "which mxfp4 does not use"),
        ((*FILES, "--scheme", "mxfp8", "--dtype", "i8"), "--dtype takes e4m3"),
        ((*FILES, "--scheme", "mxfp4", "--keep", "emb"), "--keep 'emb' matches no tensor"),
        ((FILES[0], "--scheme", "mxfp4"), "expected INPUT.safetensors and OUTPUT"),
        ((FILES[0], "out.npy", "--scheme", "mxfp4"), "expected FILE.safetensors"),
        ((FILES[0], f"./{FILES[0]}", "--scheme", "mxfp4"), "the output is the input"),
    ],
)
@pytest.mark.usefixtures("model")
def test_misuse(refusal, arguments, cause):
    assert cause in refusal("quantize", *arguments, status=2)


@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        ({"w\x1b": np.float32([[1, np.nan]])}, "tensor 'w\\x1b': it holds NaN"),
        ({"w": np.float16([[1, -np.inf]])}, "it holds an infinity"),
        ({"w": np.ones((2, 2), np.float32), "w_scale": np.ones(2)}, "'w_scale' is taken"),
        ({"bias": np.ones(2, np.float32)}, "nothing is left to quantize"),
        ({"w": np.ones((1, 2**20 + 1), np.float16)}, "the limit is 1048576"),
        ({"layer.qweight": np.ones((2, 2), np.int32)}, "use `kiln import`"),
    ],
)
def test_a_failure_leaves_the_old_output(refusal, tensors, cause):
    save_file(tensors, FILES[0])
    Path(FILES[1]).write_text("old")
    assert cause in refusal("quantize", *FILES, "--scheme", "fp8-tensor")
    assert Path(FILES[1]).read_text() == "old"
    assert sorted(os.listdir()) == list(FILES)


@pytest.mark.usefixtures("model")
def test_a_truncated_input(refusal):
    os.truncate(FILES[0], os.path.getsize(FILES[0]) - 1)
    assert "truncated" in refusal("quantize", *FILES, "--scheme", "int8-row")


def test_an_interruption_leaves_nothing(daemon):
    # More lines than a pipe holds, so the command cannot finish before the signal.
    save_file({f"{index:0400}": np.ones((1, 1), np.float32) for index in range(600)}, FILES[0])
    command = [KILN, "quantize", *FILES, "--scheme", "int8-row", "--socket", daemon.socket]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        process.communicate(timeout=TIMEOUT_S)
    assert process.returncode == -signal.SIGTERM
    assert os.listdir() == [FILES[0]]
