"""Whole models through stock llama.cpp, against its own CPU back end."""

import json
import os

import llama_cpp
import pytest
from gguf_files import TYPES, Shape, smol_model, tiny_model
from llama_cpp import compare, programs_in, splits_in

pytestmark = pytest.mark.usefixtures("_llama")

# A wrong position, mask or weight costs the tiny models over 0.01.
DIVERGENCE = {"F32": 1e-4, "F16": 1e-4, "BF16": 1e-3}
BLOCKED_DIVERGENCE = 5e-3  # ggml's CPU rounds the activations to 8 bits
YARN = ("--rope-scaling", "yarn", "--rope-scale", 4, "--yarn-orig-ctx", 64)


def tensors_in(path):
    return pytest.importorskip("gguf").GGUFReader(path).tensors


def check(result, kind="F16"):
    assert result.divergence < DIVERGENCE.get(kind, BLOCKED_DIVERGENCE)
    assert splits_in(result.log) == {2}, "the embedding on the CPU, and all else on kiln"
    assert "kiln: declines" not in result.log
    return programs_in(result.log)


@pytest.mark.parametrize(
    ("architecture", "kind", "options", "products"),
    [
        ("llama", "F16", (), 4),
        ("llama", "BF16", YARN, 4),
        ("qwen2", "F32", ("--rope-scaling", "linear", "--rope-scale", 2), 4),
        ("qwen2", "Q4_K", (), 4),
        ("qwen3", "F16", ("-ctk", "bf16", "-ctv", "bf16"), 5),
    ],
)
def test_each_token_is_one_decode_step(daemon, tiny, work, architecture, kind, options, products):
    result = compare(daemon, tiny(architecture, kind), "-c", 40, "-b", 40, "-ub", 1, "--chunks", 1, *options)
    step = check(result, "BF16" if "bf16" in options else kind)[-1]
    done = work()
    assert done["program_runs"] == done["passes"] == 40, "only a decode step takes a pass alone"
    names = step["op_names"]
    assert sum(names.get(name, 0) for name in ("linear", "gated_linear", "gemm_quant")) == 2 * products + 1
    assert not {"add", "mul", "fill"} & names.keys()
    assert step["ops_by_member"] == 0


@pytest.mark.parametrize(
    ("architecture", "options", "runs", "attention"),
    [
        ("llama", ("-c", 200, "-b", 200, "-ub", 72, "--chunks", 1), 3, {"paged_attention", "kv_append"}),
        ("qwen2", ("-c", 64, "-b", 128, "--chunks", 2), 1, {"attention"}),
        ("qwen3", ("-c", 16, "-b", 32, "-ub", 2, "--chunks", 2), 16, {"attention"}),
        ("qwen2", ("-c", 48, "-b", 48, "-ub", 23, "--chunks", 1, "-fa", "off"), 3, {"softmax"}),
    ],
    ids=["in chunks", "two sequences", "a token of each", "no flash attention"],
)
def test_prompts(daemon, tiny, work, architecture, options, runs, attention):
    programs = check(compare(daemon, tiny(architecture), *options))
    assert work()["program_runs"] == runs
    assert attention <= programs[-1]["op_names"].keys()
    assert programs[-1]["merges"] or programs[-1]["max_rows"] == 1


def test_a_growing_context_keeps_its_program(daemon, work, tmp_path):
    model = tiny_model(tmp_path / "model.gguf", shape=Shape(32, 32, 1, 2, 1, 16))
    result = llama_cpp.run(daemon, "bench", "-m", model, "-p", 0, "-n", 300, "-r", 1, "-fa", 1, "-o", "json")
    (row,) = json.loads(result.stdout)
    assert "KILN" in row["backends"]
    assert len(programs_in(result.stderr)) == 1, "llama.cpp's graph changes at 256 tokens"
    assert work()["passes"] == 301


def test_layers_on_both_sides(daemon, tiny, work):
    """Values cross between the splits in both directions, and ggml reuses their memory."""
    options = ("-c", 32, "-b", 32, "-ub", 8, "--chunks", 1, "-ot", "ffn_up=CPU,blk.1.attn_k=CPU")
    result = compare(daemon, tiny("qwen2"), *options)
    assert result.divergence < DIVERGENCE["F16"]
    assert work()["program_runs"] >= 4 * 3


def test_a_type_that_kiln_lacks_is_declined_aloud(daemon, tiny, work):
    result = compare(daemon, tiny("llama", "Q4_1"), "-c", 16, "-b", 16, "--chunks", 1)
    assert "kiln: declines a MUL_MAT from q4_1 to f32" in result.log
    assert result.divergence < BLOCKED_DIVERGENCE
    assert work()["program_runs"] > 1


def test_a_callback_sees_the_inputs_of_every_product(daemon, tiny, work, tmp_path):
    """llama-imatrix stops the graph at each product, and sums the squares of its activations."""
    matrices = []
    for side in (None, daemon):
        path = tmp_path / f"{len(matrices)}.gguf"
        options = ("-c", 32, "-b", 32, "--chunks", 1, "--no-ppl", "-o", path)
        llama_cpp.run(side, "imatrix", "-m", tiny("qwen2"), "-f", llama_cpp.TEXT, *options)
        matrices.append({tensor.name: tensor.data for tensor in tensors_in(path)})
    assert len(matrices[0]) == 2 * 7 * 2
    for name, expected in matrices[0].items():
        assert matrices[1][name] == pytest.approx(expected, rel=0.01), name
    assert work()["program_runs"] >= 2 * 7


@pytest.fixture(scope="session")
def checkpoint():
    try:
        return llama_cpp.smol_checkpoint()
    except (ImportError, OSError) as error:
        pytest.skip(f"{llama_cpp.SMOL} cannot be had: {error}")


@pytest.mark.parametrize("kind", TYPES if os.environ.get("KILN_TEST_FULL") else ["F16"])
def test_perplexity(daemon, checkpoint, work, tmp_path, kind):
    model = smol_model(
        tmp_path / "smol.gguf", checkpoint, kind if kind in DIVERGENCE else "F16", widened=kind.endswith("_K")
    )
    if kind not in DIVERGENCE:
        model = llama_cpp.quantize(model, tmp_path / "quantized.gguf", kind)
    assert {tensor.tensor_type.name for tensor in tensors_in(model) if len(tensor.shape) == 2} == {kind}
    length, chunks = (256, 2) if os.environ.get("KILN_TEST_FULL") else (64, 1)
    result = compare(daemon, model, "-c", length, "-b", length, "--chunks", chunks)
    for path in tmp_path.iterdir():
        path.unlink()
    print(f"{kind}: perplexity {result.perplexity:.3f}, {result.ratio - 1:+.3%} from llama.cpp's CPU")
    assert result.perplexity < 100, "the model knows English"
    assert result.ratio == pytest.approx(1, abs=0.005)
    assert splits_in(result.log) == {2}
    assert work()["program_runs"] == chunks
