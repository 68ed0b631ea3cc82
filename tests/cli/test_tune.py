"""`kiln tune` on a real device. Which settings win is chance here; tests/tune has the decisions."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from private_daemon import BUILD, DEVICE, KILN, TIMEOUT_S, private_daemon

PRODUCT = "linear x=3x64@f32 w=48x64@f32"
MOE = "moe x=70x32 router_logits=70x4 w_gate_up=4x64x32 w_down=4x32x32 top_k=2"


@pytest.fixture(autouse=True)
def _small_rotation(monkeypatch):
    monkeypatch.setenv("KILN_ROTATION_BYTES", "16384")


def tune(*arguments, **environment):
    result = subprocess.run(
        [KILN, "tune", *arguments],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_S,
    )
    assert result.returncode == 0, result.stderr
    return result


def records(kind, path="kiln-tune.jsonl"):
    everything = (json.loads(line) for line in Path(path).read_text().splitlines() if line)
    return [record for record in everything if record["is"] == kind]


def test_each_step_is_checked_then_timed_and_decided_again_with_no_device():
    options = ["--device", DEVICE, "--threads", "1", "--tables", str(BUILD / "configs/tables")]
    first = tune(*options, "--loss-limit", "0", "--output", "first.json", *PRODUCT.split(), MOE)
    assert "Cells: 2, of which 2 timed" in first.stdout
    assert "Left out" not in first.stdout
    assert "\r" not in first.stderr
    assert "surveying: 0 of" in first.stderr
    steps = {step["step"]: step for step in records("step")}
    assert {(step["kernel"], step["ordinal"]) for step in steps.values() if "moe" in step["cell"]} >= {
        ("routing", 0),
        ("quant_gemm", 0),
        ("quant_gemm", 1),
        ("routing", 1),
    }
    assert {step["keys"]["rows"] for step in steps.values() if step["role"] == "sibling"} == {
        1,
        8,
        16,
        32,
        64,
    }
    passed = {(each["step"], *each["settings"]) for each in records("outcome") if each["outcome"] == "passed"}
    timed = {(match["step"], setting) for match in records("match") for setting in match["settings"]}
    assert timed <= passed
    assert len(timed) > len(steps)

    again = tune("--reselect", "--loss-limit", "0%", "--device", "hip:99", "--output", "again.json")
    assert again.stdout.replace("again.json", "first.json") == first.stdout
    assert Path("again.json").read_text() == Path("first.json").read_text()


def favour(step, setting, current):
    """Adds matches that say `setting` takes half the time."""
    match = {
        "is": "match",
        "step": step["step"],
        "settings": [current, setting],
        "seconds": [[2] * 99, [1] * 99],
    }
    with Path("kiln-tune.jsonl").open("a") as store:
        store.write("\n" + json.dumps(match))


def test_what_a_daemon_has_seen_is_tuned_and_reloaded(tmp_path, random):
    x, w = random(100, 64), random(48, 64)
    np.save("x.npy", x)
    np.save("w.npy", w)
    product = ["run", "linear", "x=x.npy", "w=w.npy", "out=out.npy"]
    with private_daemon(settings=f"[device]\nsite_tables = {tmp_path}/site\n") as daemon:
        socket = ["--socket", str(daemon.socket)]
        daemon.kiln(*product)
        tune(*socket, "--seen", "--device", DEVICE, "--threads", "1")
        (step,) = records("step")
        assert step["keys"]["m"] == 100
        assert step["priority"] > 0
        current, other, *_ = next(
            match["settings"] for match in records("match") if len(match["settings"]) > 1
        )
        favour(step, other, current)
        assert f"Wrote {tmp_path}/site/" in tune(*socket, "--reselect", "--apply").stdout
        assert f"{tmp_path}/site/" in daemon.kiln("explain", *step["cell"].split())
        daemon.kiln(*product)
    np.testing.assert_allclose(np.load("out.npy"), x @ w.T, atol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "nothing to tune"),
        ([PRODUCT, "--budget", "soon"], 2, "--budget takes a time"),
        ([PRODUCT, "--loss-limit", "-1"], 2, "--loss-limit takes a percentage"),
        ([PRODUCT, "--steps", "gemm,gem"], 2, "--steps has 'gem'; the kernel families are gemm,"),
        ([PRODUCT, "--reselect"], 2, "takes no cells"),
        ([PRODUCT, "--fast"], 2, "unknown option '--fast'"),
        (["--reselect"], 1, "kiln-tune.jsonl: No such file"),
        (["--reuse"], 1, "there is no store kiln-tune.jsonl"),
        ([PRODUCT, "--store", "notes"], 1, "notes is not empty"),
        ([PRODUCT, "--store", "notes", "--reuse"], 1, "notes is not a store"),
        ([PRODUCT, "--device", "cpu", "--tables", "."], 1, "cpu.json: No such file"),
    ],
)
def test_refusals(refusal, arguments, status, message):
    Path("notes").write_text("mine\n")
    assert message in refusal("tune", *arguments, status=status)
    assert Path("notes").read_text() == "mine\n"
