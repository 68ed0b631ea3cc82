import json
from pathlib import Path

from amd_tools import run, stand_in


def test_tuning_outlives_a_fault_and_keeps_the_resource_claims(tree):
    tree.keep_only("gemm_fma", "gemm_finish", "shuttle")
    environment = stand_in(target=tree.arch, fault_in="fma_128x128_*")
    environment |= {"KILN_ROTATION_BYTES": "16384", "KILN_SOCKET": "no-daemon"}
    table = tree.tables / f"{tree.arch}.json"
    claims = [row["resources"] for row in json.loads(table.read_text())["rows"] if "resources" in row]
    options = ["--device", "hip:0", "--tables", tree.tables, "--output", table]
    result = run(tree.kiln, "tune", *options, "linear x=70x64@f32 w=16x64@f32", environment=environment)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Cells: 1, of which 1 timed" in result.stdout
    assert "fma_128x128" in result.stderr
    records = [json.loads(line) for line in Path("kiln-tune.jsonl").read_text().splitlines() if line]
    timed = {setting for record in records if record["is"] == "match" for setting in record["settings"]}
    assert "fma_64x64 splits=2" in timed
    assert not any(setting.startswith("fma_128x128") for setting in timed)
    rows = json.loads(table.read_text())["rows"]
    assert any(row["source"] == "measured" for row in rows)
    assert [row["resources"] for row in rows if "resources" in row] == claims
