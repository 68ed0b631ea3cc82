"""Mixture-of-experts models through stock llama.cpp, against its own CPU back end."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import llama_cpp
import numpy as np
import pytest
from gguf_files import Shape, tiny_model
from llama_cpp import programs_in, read_text, splits_in, stats
from private_daemon import private_daemon

pytestmark = pytest.mark.usefixtures("_llama")

SHAPE = Shape(intermediate=256)
EXPERTS, USED = 6, 3
TOKENS = 24
READING = ("-c", TOKENS, "-b", TOKENS, "--chunks", 1)


def layer_of(architecture):
    shapes = SHAPE.layer(architecture)
    for name in ("gate", "up", "down"):
        matrix = shapes.pop(f"ffn_{name}.weight")
        shapes[f"ffn_{name}_exps.weight"] = (EXPERTS, *matrix)
        if architecture == "qwen2moe":
            shapes[f"ffn_{name}_shexp.weight"] = matrix
    shapes["ffn_gate_inp.weight"] = (EXPERTS, SHAPE.hidden)
    if architecture == "qwen2moe":
        shapes["ffn_gate_inp_shexp.weight"] = (SHAPE.hidden,)
    if architecture == "gpt-oss":
        shapes |= {name.replace("weight", "bias"): shape[:-1] for name, shape in shapes.items() if shape[1:]}
        shapes["post_attention_norm.weight"] = shapes.pop("ffn_norm.weight")
        shapes["attn_sinks.weight"] = (SHAPE.heads,)
    return shapes


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("experts")
    keys = {
        "expert_count": EXPERTS,
        "expert_used_count": USED,
        "expert_feed_forward_length": SHAPE.intermediate,
        "expert_shared_feed_forward_length": SHAPE.intermediate,
    }

    @cache
    def make(architecture, kind):
        path = folder / f"{architecture}-{kind}.gguf"
        if kind != "F16":
            return llama_cpp.quantize(make(architecture, "F16"), path, kind)
        window = {"attention.sliding_window": 8} if architecture == "gpt-oss" else {}
        return tiny_model(path, architecture, kind, SHAPE, keys | window, layer_of(architecture))

    return make


@pytest.mark.parametrize(
    ("architecture", "kind", "batch", "flash"),
    [
        ("llama", "F16", 1, "on"),
        ("llama", "Q4_K", 8, "off"),
        ("qwen2moe", "F16", 8, "on"),
        ("qwen2moe", "Q8_0", 1, "on"),
        ("qwen3moe", "F16", 1, "off"),
        ("qwen3moe", "Q6_K", 24, "on"),
        ("gpt-oss", "F16", 8, "on"),
        ("gpt-oss", "F16", 8, "off"),
        ("gpt-oss", "MXFP4", 1, "on"),
    ],
)
def test_logits_agree(daemon, model, work, architecture, kind, batch, flash):
    arguments = (model(architecture, kind), *READING, "-ub", batch, "-fa", flash)
    expected, _, _ = read_text(None, *arguments)
    actual, _, log = read_text(daemon, *arguments)
    # Rounding may settle a near tie between two experts either way, so a few tokens may differ by more.
    errors = np.std(actual - expected, axis=1) / np.std(expected, axis=1)
    assert np.median(errors) < (0.01 if kind == "F16" else 0.06)
    assert splits_in(log) == {2}, "the embedding on the CPU, and all else on kiln"
    assert "kiln: declines" not in log
    assert work()["program_runs"] == TOKENS // batch
    program = programs_in(log)[-1]
    assert program["op_names"]["expert_gemm"] == 3 * SHAPE.layers
    if batch == 1 and flash == "on":  # with sinks, each member appends and attends by itself
        assert program["ops_by_member"] == (2 * SHAPE.layers if architecture == "gpt-oss" else 0)


@pytest.mark.parametrize(("architecture", "flash"), [("qwen3moe", "on"), ("gpt-oss", "on"), ("llama", "off")])
def test_two_processes_merge_and_keep_their_bits(daemon, model, tmp_path, architecture, flash):
    texts = [llama_cpp.TEXT, tmp_path / "backwards.txt"]
    texts[1].write_text(texts[0].read_text()[::-1])

    def read(through, text):
        return read_text(through, model(architecture, "F16"), *READING, "-ub", 1, "-fa", flash, "-f", text)[0]

    alone = [read(daemon, text) for text in texts]
    with (
        private_daemon(settings="[dispatch]\nmerge_quorum = 2\nmerge_wait_us = 60000000\n") as patient,
        ThreadPoolExecutor() as pool,
    ):
        together = list(pool.map(read, [patient] * 2, texts))
        merging = stats(patient)["merging"]
    assert (merging["passes"], merging["merged_runs"]) == (TOKENS, 2 * TOKENS)
    assert not np.array_equal(*alone)
    np.testing.assert_array_equal(together, alone)
