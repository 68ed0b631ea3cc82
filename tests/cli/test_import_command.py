"""`kiln import`, on layers packed here as GPTQ and AWQ checkpoints are."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from quantized import relative_error
from safetensors.numpy import load_file, save_file

FILES = ("model.safetensors", "out.safetensors")
WEIGHT = f"{FILES[1]}:up.weight"
AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]


def pack_words(codes, bits, order=None):
    """Along the last axis, the first of `order` in the lowest bits."""
    fields = (
        (codes % 2**bits).astype(np.uint32).reshape(len(codes), -1, 32 // bits)[..., order or slice(None)]
    )
    return np.bitwise_or.reduce(fields << np.arange(0, 32, bits, dtype=np.uint32), axis=-1).view(np.int32)


def layer(kind, n=24, k=192, group_size=64, bits=4, act_order=False):
    """The checkpoint's tensors, and the weights [N, K] that they mean."""
    generator = np.random.default_rng(3)
    g_idx = np.arange(k, dtype=np.int32) // group_size
    groups = g_idx[-1] + 1
    g_idx = generator.permutation(g_idx) if act_order else g_idx
    codes, zeros = generator.integers(0, 2**bits, (k, n)), generator.integers(0, 2**bits, (groups, n))
    scales = generator.uniform(0.01, 0.1, (groups, n)).astype(np.float16)
    if kind == "awq":
        tensors = {"qweight": pack_words(codes, 4, AWQ_ORDER), "qzeros": pack_words(zeros, 4, AWQ_ORDER)}
    else:
        qzeros = pack_words(zeros - (kind == "gptq"), bits)
        tensors = {"qweight": pack_words(codes.T, bits).T, "qzeros": qzeros, "g_idx": g_idx}
    tensors |= {"scales": scales, "bias": np.ones(n, np.float16)}
    return tensors, ((codes - zeros[g_idx]) * scales[g_idx].astype(np.float32)).T


def save(tensors):
    save_file({f"up.{name}": np.ascontiguousarray(value) for name, value in tensors.items()}, FILES[0])


@pytest.fixture
def imported(daemon, run):
    def weights_of(tensors, *options):
        save(tensors)
        daemon.kiln("import", *FILES, *options)
        return run("dequantize", f"q={WEIGHT}", "out_dtype=f32")

    return weights_of


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        ("gptq", {}),
        ("gptq", {"bits": 8, "n": 12}),
        ("gptq", {"k": 160, "group_size": 128}),
        ("gptq", {"group_size": 192}),
        ("gptq", {"n": 1064, "k": 4096, "group_size": 128}),
        ("awq", {}),
        ("awq", {"k": 480, "group_size": 96}),
        ("awq", {"n": 1064, "k": 4096, "group_size": 128}),
    ],
)
def test_every_weight_is_unchanged(imported, kind, shape):
    tensors, weights = layer(kind, **shape)
    assert_array_equal(imported(tensors), weights)
    assert sorted(load_file(FILES[1])) == ["up.bias", "up.weight", "up.weight_scale", "up.weight_zero"]


def test_known_words(imported):
    """Literal words, in case pack_words shares a mistake with the importer."""
    scales, word = np.ones((1, 8), np.float16), np.int32(0x76543210)
    gptq = {"qweight": np.full((1, 8), word), "qzeros": np.int32([[0x77777777]]), "scales": scales}
    assert list(imported(gptq)[0]) == [-8, -7, -6, -5, -4, -3, -2, -1]
    awq = {"qweight": np.full((2, 1), word), "qzeros": np.int32([[0]]), "scales": scales}
    assert list(imported(awq)[:, 0]) == [0, 4, 1, 5, 2, 6, 3, 7]


def test_the_second_gptq_format(imported):
    tensors, weights = layer("gptq_v2")
    assert_array_equal(imported(tensors, "--format", "GPTQ_V2"), weights)
    config = json.dumps({"quantization_config": {"checkpoint_format": "gptq_v2"}}, indent=1)
    Path("config.json").write_bytes(config.replace("\n", "\r\n").encode("utf-8-sig"))
    assert_array_equal(imported(tensors), weights)


def test_a_partial_group_needs_the_configuration(imported, refusal):
    tensors, weights = layer("awq", k=160, group_size=128)
    save(tensors)
    assert "160 inputs in 2 groups leave the group size open" in refusal("import", *FILES)
    Path("quant_config.json").write_text('{"q_group_size": 128, "version": "GEMM"}')
    assert_array_equal(imported(tensors), weights)


def test_act_order(imported, run, refusal, random):
    tensors, weights = layer("gptq", k=160, act_order=True)
    save(tensors)
    assert "act-order" in refusal("import", *FILES)
    sorted_weights = imported(tensors, "--reorder")
    order = load_file(FILES[1])["up.weight_order"]
    assert_array_equal(sorted_weights, weights[:, order])
    x = random(3, 160, dtype=np.float16)
    assert (
        relative_error(run("gemm_quant", f"b={WEIGHT}", "out_dtype=f32", a=x[:, order]), x @ weights.T) < 1e-3
    )


def test_act_order_is_not_lost_with_a_g_idx_in_another_shard(refusal):
    tensors = layer("gptq", act_order=True)[0]
    del tensors["g_idx"]
    save(tensors)
    Path("quantize_config.json").write_text('{"group_size": 64, "desc_act": true}')
    assert "its g_idx is not in this file" in refusal("import", *FILES, "--reorder")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"qzeros": None}, "its qzeros is not in this file"),
        ({"qweight": None}, "no tensor is named qweight"),
        ({"qweight": np.ones((24, 24), np.int8)}, "its qweight: it is i8"),
        ({"qweight": np.ones((24, 5), np.int32)}, "neither GPTQ's layout nor AWQ's"),
        ({"scales": np.ones((3, 0), np.float16)}, "0 elements"),
        (layer("gptq", n=32, bits=2)[0], "it has 2 bits a weight"),
        ({"g_idx": np.zeros(191, np.int32)}, "191 entries for 192 inputs"),
        ({"g_idx": np.full(192, 3, np.int32)}, "g_idx[0] is 3, but there are 3 groups"),
        ({"g_idx": np.repeat(np.int32([0, 1, 2]), [64, 65, 63])}, "unequal sizes"),
        ({"g_idx": np.repeat(np.int32([0, 1, 2]), [70, 60, 62])}, "unequal sizes"),
        ({"weight": np.ones(2)}, "'up.weight' is taken"),
    ],
)
def test_bad_layers(refusal, change, cause):
    save({name: value for name, value in (layer("gptq")[0] | change).items() if value is not None})
    assert cause in refusal("import", *FILES)
    assert not Path(FILES[1]).exists()


def test_formats_that_disagree(refusal):
    save(layer("gptq")[0])
    assert "shapes of GPTQ, but the format is given as awq" in refusal("import", *FILES, "--format", "awq")
    assert "--format takes" in refusal("import", *FILES, "--format", "gguf", status=2)
    Path("quantize_config.json").write_text('{"checkpoint_format": "marlin"}')
    assert "the format 'marlin'" in refusal("import", *FILES)
    Path("quantize_config.json").write_text("{")
    assert "quantize_config.json: line 1 is not valid JSON" in refusal("import", *FILES)
