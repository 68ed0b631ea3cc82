"""`kiln bench` on cells, which needs no daemon."""

import json
import os
import re
import statistics
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from private_daemon import BUILD, KILN, TIMEOUT_S

DEVICE = os.environ.get("KILN_TEST_DEVICE", "cpu")
LLAMA = {
    "hidden_size": 64,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "intermediate_size": 96,
    "vocab_size": 200,
    "rms_norm_eps": 1e-5,
    "max_position_embeddings": 128,
}


def bench(*arguments, status=0):
    command = [KILN, "--device", DEVICE, "bench", "--seconds", "0.001", *arguments]
    environment = os.environ | {"KILN_ROTATION_BYTES": "1000000"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=TIMEOUT_S)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def cells(*arguments):
    return [each["cell"] for each in json.loads(bench("--json", *arguments).stdout)["cells"]]


def test_json_holds_each_cell_against_the_roofline():
    report = json.loads(bench("--json", "linear x={1,200}x256@f32 w=300x256").stdout)
    memory, peak = (report["roofline"][name]["per_second"] for name in ["memory", "f32"])
    for rows, cell in zip([1, 200], report["cells"], strict=True):
        assert cell["cell"] == f"linear x={rows}x256@f32 w=300x256@f32"
        assert cell["flops"] == 2 * rows * 300 * 256
        assert cell["bytes"] == 4 * (rows * 256 + 300 * 256 + rows * 300)
        assert cell["seconds"] == statistics.median(cell["samples"]) > 0
        least = {"memory": cell["bytes"] / memory, "f32": cell["flops"] / peak}
        assert cell["bound"] == max(least, key=least.get)
        assert cell["of_roofline"] == pytest.approx(least[cell["bound"]] / cell["seconds"])


def test_the_table_and_the_plot_list_shapes_and_cells_with_or_without_quotes():
    text = bench("gemm", "3X40X64", "relu", "x=8x8", "copy x=4", "--dtype", "f16", "--svg", "plot.svg").stdout
    listed = ["linear x=3x64@f16 w=40x64@f16", "relu x=8x8@bf16", "copy x=4@bf16"]
    assert re.findall(r"^ +\d+ .* \d+%  \w+ +(.*)$", text, re.MULTILINE) == listed
    assert "3 cells checked" in text
    plot = ElementTree.parse("plot.svg").getroot()
    width, height = float(plot.get("width")), float(plot.get("height"))
    points = plot.findall("{*}circle")
    assert points[0].findtext("{*}title") == listed[0]
    assert all(0 < float(each.get("cx")) < width and 0 < float(each.get("cy")) < height for each in points)
    assert all(cell in "".join(plot.itertext()) for cell in listed)


def test_a_failed_cell_fails_the_run_but_not_the_others_and_its_text_stays_text():
    result = bench("relu x=8 variant=<b>&\x1b", "relu x=0", "relu x=16", "--svg", "plot.svg", status=1)
    assert "2 of 3 cells failed" in result.stderr
    assert re.findall(r"FAILED .*?: (\w+): ", result.stdout) == ["bad_variant", "bad_shape"]
    assert re.search(r"%.* relu x=16@bf16", result.stdout)
    assert "\x1b" not in result.stdout + result.stderr
    assert "variant=<b>&\\x1b" in "".join(ElementTree.parse("plot.svg").getroot().itertext())


def test_a_file_may_have_a_bom_crlf_comments_and_shared_names():
    lines = ["\ufeff# sizes", "", "N={8,16}", "relu x=N # small", "N=24", "  abs x=N", "neg x=N N=32"]
    Path("my.cells").write_bytes("\r\n".join(lines).encode())
    assert cells("--cells", "my.cells") == [
        f"{cell}@bf16" for cell in ["relu x=8", "relu x=16", "abs x=24", "neg x=32"]
    ]


@pytest.mark.parametrize(
    ("config", "wanted", "unwanted"),
    [
        (
            {"torch_dtype": "float16", "text_config": LLAMA | {"head_dim": 32, "sliding_window": 50}},
            [
                "linear x=2x64@f16 w=256x64@f16",
                "gated_linear x=70x64@f16 w=192x64@f16",
                "[128*2]@i32 window=50",
            ],
            "layer_norm",
        ),
        (
            LLAMA | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16.0},
            ["w_gate_up=4x32x64@bf16 w_down=4x64x16@bf16 top_k=2", "kv_lens=[70]"],
            "gated_linear",
        ),
        (
            {"n_embd": 64, "n_head": 2, "n_inner": None, "vocab_size": 99, "n_positions": 80},
            ["w=64x256@bf16 bias=256@bf16 act=gelu_tanh trans_w=n", "layer_norm", "w=99x64"],
            "rope",
        ),
    ],
)
def test_a_model_gives_its_calls(config, wanted, unwanted):
    Path("config.json").write_text(json.dumps(config), encoding="utf-8-sig")
    text = "\n".join(cells("--model", ".", "--rows", "2,70"))
    assert [each for each in wanted if each not in text] == []
    assert unwanted not in text


@pytest.mark.parametrize(
    ("arguments", "content", "status", "message"),
    [
        ("--cells file", b"relu x=8\n\nrelu x=8xx", 1, "file: line 3: x=8xx: a number should stand"),
        ("--cells file", "relu x=8".encode("utf-16"), 1, "save it as UTF-8"),
        ("--cells file", b"# nothing", 1, "file has no cells"),
        ("--model llama.GGUF", b"", 1, "llama.GGUF: --model takes a config.json or its folder, not weights"),
        ("--cells absent", b"", 1, "absent: cannot open it"),
        ("--model file", b'{"hidden_size": 64}', 1, "file: it has no num_attention_heads or n_head"),
        ("--model file", b'{"hidden_size": "64"}', 1, "from 1 to 16777216, with no quotes"),
        ("--model file", b'{"hidden_size": 64.5}', 1, "hidden_size must be a whole number"),
        ("--model file", b"{", 1, "file: line 1 is not valid JSON"),
        ("--model file --rows 1,x", json.dumps(LLAMA).encode(), 2, 'not "x"'),
        ("--preset large", b"", 2, "the presets are attention, cpu"),
        ("--preset quick --rows 1", b"", 2, "--rows is for --model"),
        ("--preset quick --dtype f16", b"", 2, "--dtype is for"),
        ("latency --json", b"", 2, "bench latency measures the daemon"),
        ("--json --quickly", b"", 2, "unknown option '--quickly'"),
        ("relu x=8 --tables .", b"", 1, ".json"),
        ("relu x=8 --svg absent/plot.svg", b"", 1, "cannot write absent/plot.svg"),
        ("relu x=1000000x1000000", b"", 1, "the operands take 4000.0 GB"),
    ],
)
def test_bad_input_is_refused(arguments, content, status, message):
    Path("file").write_bytes(content)
    assert message in bench(*arguments.split(), status=status).stderr


def test_the_wide_preset_has_none_of_the_untuned_weights():
    untuned = Path(__file__).parents[1] / "bench/gpu/untuned.txt"
    weights = {":".join(line.split()[4:]) for line in untuned.read_text().splitlines() if line[0] != "#"}
    listed = set(re.findall(r"\d+:\d+(?=[,}])", (BUILD / "configs/presets/wide.cells").read_text()))
    assert "5120:5120" in weights
    assert "4096:4096" in listed
    assert not weights & listed
