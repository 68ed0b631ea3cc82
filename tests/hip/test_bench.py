"""`kiln bench` on cells, through the stand-in: a GPU's copies, checks and graphs."""

import json
from pathlib import Path

from amd_tools import need_target, run, stand_in
from private_daemon import KILN


def test_short_calls_are_checked_and_replayed_as_graphs():
    environment = stand_in(target=need_target("gfx1151"), log="calls") | {"KILN_ROTATION_BYTES": "65536"}
    cells = ["linear x=2x32@f32 w=16x32", "relu x=80x256@f32", "relu x=8@f32"]
    result = run(KILN, "bench", "--json", "--seconds", "0.0001", *cells, environment=environment)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert report["device"]["spec"] == "hip:0"
    assert [(cell["status"], min(cell["samples"]) > 0) for cell in report["cells"]] == [("ok", True)] * 3
    assert "graph of" in Path("calls").read_text()
