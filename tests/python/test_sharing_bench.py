"""The benchmark's plumbing and its checks of results, but none of its speeds."""

import json
import os
import subprocess
import sys
from xml.etree import ElementTree

from private_daemon import BUILD, DEVICE, ROOT


def test_a_scenario_is_reported_saved_and_drawn():
    command = [
        ROOT / "scripts/bench",
        BUILD,
        "sharing",
        "decode",
        "--no-peer",
        "--seconds=0.1",
        "--json=r.json",
    ]
    environment = os.environ | {"KILN_TORCH_PYTHON": sys.executable, "KILN_DEVICE": DEVICE}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "every step had the same bits as alone" in result.stdout
    with open("r.json") as file:
        assert 0 < json.load(file)["sides"]["kiln"]["decode"]["error"] < 0.03

    subprocess.check_call([sys.executable, ROOT / "tests/bench/sharing/plot.py", "r.json", "r.svg"])
    assert len(ElementTree.parse("r.svg").findall(".//{*}rect")) == 2
