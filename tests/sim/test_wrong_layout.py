"""A matrix instruction whose lane layout is not the tile header's is caught before it serves anyone."""

import json
import re
import subprocess

import numpy as np
import pytest
from private_daemon import KILN, private_daemon
from simulator import HARNESS, MODEL_TARGETS, simulated


def uses_matrix_cores(variant):
    return variant.startswith(("tiled_", "skinny_"))


@pytest.mark.parametrize("target", MODEL_TARGETS)
def test_the_harness_fails_just_the_matrix_kernels(target):
    variants = "@(dot|fma|skinny|tiled)_*"
    command = [HARNESS, "--device", "hip:0", "--quick", "--section", "cases", "--variant", variants]
    result = subprocess.run(
        [*command, "--most-rows", "8"],
        env=simulated(target, wrong_layout=True),
        capture_output=True,
        text=True,
    )
    scores = re.findall(r"^(ok|FAIL) +\d+ right +\d+ wrong +\d+ stops +(\w+)", result.stdout, re.MULTILINE)
    assert result.returncode == 1
    assert {(verdict, uses_matrix_cores(variant)) for verdict, variant in scores} == {
        ("FAIL", True),
        ("ok", False),
    }


@pytest.mark.parametrize("target", MODEL_TARGETS)
def test_the_daemon_disables_them_and_serves_without_them(target, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(1)
    a, b = (random.standard_normal(shape).astype(np.float16) for shape in [(8, 64), (40, 64)])
    np.save("a.npy", a)
    np.save("b.npy", b)
    gemm = ["run", "gemm", "a=a.npy", "b=b.npy", "trans_b=t", "out=out.npy"]
    with private_daemon("hip:0", simulated(target, wrong_layout=True)) as daemon:
        variants = json.loads(daemon.kiln("status", "--json"))["device"]["variants"]
        broken = {variant["name"] for variant in variants if uses_matrix_cores(variant["name"])}
        assert broken
        for name in broken:
            refusal = daemon.run(KILN, *gemm, f"variant={name}")
            assert refusal.returncode != 0
            assert re.search(f"{name} .*disabled", refusal.stderr), refusal.stderr
        daemon.kiln(*gemm)
        status = json.loads(daemon.kiln("status", "--json"))
    assert status["health"]["status"] == "degraded"
    assert {each["name"] for each in status["device"]["variants"] if each["state"] == "disabled"} == {
        *broken,
        "multi_tiled",
    }
    np.testing.assert_allclose(np.load("out.npy"), a.astype(float) @ b.astype(float).T, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("target", MODEL_TARGETS)
def test_verification_fails_just_the_quantized_matrix_kernels(target):
    variants = "@(widened|native|dequantized)_*"
    command = [HARNESS, "--device", "hip:0", "--section", "verification", "--variant", variants]
    result = subprocess.run(command, env=simulated(target, wrong_layout=True), capture_output=True, text=True)
    scores = re.findall(r"^(ok|FAIL) +\d+ right +\d+ wrong +\d+ stops +([a-z]+)", result.stdout, re.MULTILINE)
    assert set(scores) == {("FAIL", "widened"), ("FAIL", "native"), ("ok", "dequantized")}, result.stdout
