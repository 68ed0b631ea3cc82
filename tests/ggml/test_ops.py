"""Every op that the plugin claims, against ggml's CPU back end. Shapes are in ggml's order."""

import re

import layers
import numpy as np
import pytest
from gguf_files import TYPES as WEIGHT_TYPES
from graphs import TYPES, Graph, back_ends
from private_daemon import ROOT

# The most that an element may differ, as a part of its size plus the typical size.
EXACT, CLOSE = 0, 1e-5
HALF = 4e-3  # either side rounds to f16, and ggml's gelu is a table of f16
COARSE = 4e-2  # ggml rounds a quantized product's activations to 8 bits, and kiln to bf16
ASCENDING, DESCENDING = 0, 1
CASES = {}


def case(name, tolerance, build, *arguments):
    name = " ".join([name, *map(str, arguments)])
    assert name not in CASES
    CASES[name] = (lambda g: build(g, *arguments), tolerance)


def product_tolerance(kind):
    return {"F32": CLOSE, "F16": HALF}.get(kind, COARSE)


def positive(g, *shape):
    return g.input(*shape, values=g.random.uniform(0.1, 3, shape[::-1]))


def function_cases():
    for name in (
        "abs",
        "neg",
        "relu",
        "silu",
        "gelu",
        "gelu_erf",
        "tanh",
        "exp",
        "sigmoid",
        "sin",
        "cos",
        "sqr",
    ):
        tolerance = HALF if name == "gelu" else CLOSE
        case("unary", tolerance, lambda g, op: getattr(g, op)(g.input(37, 3, 2, 2)), name)
    for name in ("sqrt", "log"):
        case("unary", CLOSE, lambda g, op: getattr(g, op)(positive(g, 37, 3, 2)), name)
    case("unary of a view", CLOSE, lambda g: g.tanh(g.padded(5, 3, 2)))
    case("unary in f16", HALF, lambda g: g.silu(g.input(19, 3, kind="F16")))
    case("unary in place", EXACT, lambda g: g.relu_inplace(g.state(19, 3)))
    case("clamp", EXACT, lambda g: g.clamp(g.neg(g.input(37, 3)), -0.5, 0.25))
    case("clamp in f16", EXACT, lambda g: g.clamp(g.state(7, 3, 2, kind="F16"), -0.5, np.inf))
    case("scale", CLOSE, lambda g: g.scale(g.input(37, 3, 2), 0.3))
    case("scale with a bias", CLOSE, lambda g: g.scale_bias_inplace(g.state(37, 3, 2), -2.5, 0.75))
    for name in ("swiglu", "geglu", "geglu_erf", "reglu"):
        tolerance = HALF if name == "geglu" else CLOSE
        case("halves", tolerance, lambda g, op: getattr(g, op)(g.input(38, 3, 2)), name)
        case("swapped", tolerance, lambda g, op: getattr(g, f"{op}_swapped")(g.input(38, 3)), name)
        case(
            "split", tolerance, lambda g, op: getattr(g, f"{op}_split")(g.padded(19, 3), g.input(19, 3)), name
        )
    case("swiglu_oai", CLOSE, lambda g: g.swiglu_oai(g.input(19, 2, 3), g.input(19, 2, 3), 1.702, 0.8))


def arithmetic_cases():
    for name in ("add", "sub", "mul", "div"):
        for tile in ((10, 6, 4, 2), (10,), (1, 6), (5, 3, 2, 1), (1,)):
            case(
                "tiled",
                CLOSE,
                lambda g, op, b: getattr(g, op)(g.input(10, 6, 4, 2), positive(g, *b)),
                name,
                tile,
            )
    case("add of views", CLOSE, lambda g: g.add(g.padded(7, 3, 2), g.permute(g.input(7, 2, 3), 0, 2, 1, 3)))
    case("add of weights", CLOSE, lambda g: g.add(g.input(7, 3), g.weights(7)))
    case("add in f16", HALF, lambda g: g.add(g.input(7, 3, kind="F16"), g.input(7, 3)))
    case("mul in place", CLOSE, lambda g: g.mul_inplace(g.part(g.state(9, 4), 5, 3, first=2), g.input(5)))
    case("add_id", CLOSE, lambda g: g.add_id(g.input(33, 2, 5), g.weights(33, 7), g.part(g.ids(7, 4, 5), 2)))
    case("empty nodes", CLOSE, with_empty_nodes)


def with_empty_nodes(g):
    """As in a chunk of a prompt that needs no logits."""
    x = g.input(32, 3)
    none = g.rms_norm(g.get_rows(x, g.ids(3, 0)), 1e-5)
    return [g.mul_mat(g.matrix(32, 5), none), g.neg(x)]


def softmax(g, mask_shape, mask_kind, max_bias, has_sinks):
    mask = layers.mask(g, *mask_shape, kind=mask_kind) if mask_shape else None
    out = g.soft_max_ext(g.input(21, 3, 6, 2), mask, 0.7, max_bias)
    if has_sinks:
        g.ggml.call("soft_max_add_sinks", out, g.weights(6))
    return out


def row_cases():
    for name in ("rms_norm", "norm"):
        case("norm", CLOSE, lambda g, op: getattr(g, op)(g.input(67, 3, 2, 2), 0.1), name)
        case("norm of a view", CLOSE, lambda g, op: getattr(g, op)(g.padded(5, 3, 2), 1e-6), name)
    for name in ("sum_rows", "mean"):
        case("reduce", CLOSE, lambda g, op: getattr(g, op)(g.padded(37, 3, 2, 2)), name)
    case("argmax", EXACT, lambda g: g.argmax(g.input(300, 5)))
    for order in (ASCENDING, DESCENDING):
        for shape in ((7, 3, 2, 2), (513, 2)):
            case("argsort", EXACT, lambda g, way, sizes: g.argsort(g.input(*sizes), way), order, shape)
    for first in (0, 3):
        case("argsort in part", EXACT, sorted_in_part, first)
    # ggml leaves their order open, so the chosen values are summed.
    case("top_k", CLOSE, lambda g: sum_of_chosen(g, g.input(60, 3), 4))
    case("soft_max", CLOSE, lambda g: g.soft_max(g.input(130, 3, 2)))
    case("soft_max in place", CLOSE, lambda g: g.soft_max_inplace(g.state(13, 3)))
    case("soft_max", CLOSE, softmax, (21, 3), "F32", 0.0, False)
    case("soft_max", CLOSE, softmax, (21, 5, 3, 2), "F16", 8.0, False)
    case("soft_max", CLOSE, softmax, (21, 3, 1, 2), "F32", 8.0, True)
    case("soft_max", CLOSE, softmax, None, None, 0.0, True)


def sorted_in_part(g, first):
    order = g.argsort(g.input(9, 4), DESCENDING)
    return [g.cont(g.part(order, 4, 3)), g.cont(g.part(order, 2, first=first)), g.neg(g.input(3))]


def sum_of_chosen(g, x, count):
    chosen = g.get_rows(g.reshape_3d(x, 1, *x.ne[:2]), g.top_k(x, count))
    return g.sum_rows(g.reshape_2d(chosen, count, x.ne[1]))


def set_rows(g, kind, columns, matrices, id_matrices):
    ids = g.ids(11, 4, *id_matrices, kind="I64" if columns > 1 else "I32", distinct=True)
    g.expand(g.set_rows(g.state(columns, 11, *matrices, kind=kind), g.padded(columns, 4, *matrices), ids))


def move_cases():
    for kind in WEIGHT_TYPES:
        case("get_rows", CLOSE, lambda g, own: g.get_rows(g.weights(256, 9, kind=own), g.ids(9, 5)), kind)
        case("to f32", CLOSE, lambda g, own: g.cast(g.weights(256, 3, kind=own), TYPES["F32"]), kind)
    case("get_rows of i32", EXACT, lambda g: g.get_rows(g.ids(1000, 3, 9), g.ids(9, 5)))
    case("get_rows of weights", EXACT, lambda g: g.get_rows(g.input(1, 8, 3), g.part(g.ids(8, 8, 3), 2)))
    case(
        "get_rows in batches",
        EXACT,
        lambda g: g.get_rows(g.padded(9, 5, 3, 2, kind="F16"), g.ids(5, 7, 3, 2)),
    )
    for kind in ("F32", "F16", "BF16"):
        case("set_rows", EXACT, set_rows, kind, 24, (), ())
        case("cpy", EXACT, lambda g, own: g.cpy(g.padded(6, 5, 2), g.state(15, 4, kind=own)), kind)
    case("set_rows", EXACT, set_rows, "F16", 1, (), ())
    case("set_rows", EXACT, set_rows, "F32", 5, (6, 2), (3, 1))
    case("cpy of blocks", EXACT, lambda g: g.cpy(g.input(64, 3, kind="Q8_0"), g.state(64, 3, kind="Q8_0")))
    case(
        "cpy into a view",
        EXACT,
        lambda g: g.cpy(g.input(4, 3), g.transpose(g.part(g.state(5, 4), 3, first=1))),
    )
    case("cont", EXACT, lambda g: g.cont(g.permute(g.input(5, 4, 3, 2), 2, 0, 3, 1)))
    case("cont to a shape", EXACT, lambda g: g.cont_2d(g.transpose(g.input(6, 4, kind="F16")), 3, 8))
    case("dup", EXACT, lambda g: g.dup(g.padded(5, 4, 3)))
    case("concat", EXACT, lambda g: g.concat(g.padded(5, 3, 2), g.input(2, 3, 2), 0))
    case("concat of i32", EXACT, lambda g: g.concat(g.ids(99, 5, 3, 2), g.ids(99, 5, 3, 4), 2))
    case("repeat", EXACT, lambda g: g.repeat_4d(g.input(3, 1, 2), 6, 5, 2, 3))


def experts(g, kind, tokens, rows):
    ids = g.part(g.ids(5, 5, tokens, distinct=True), 3)
    return g.mul_mat_id(g.matrix(256, 19, 5, kind=kind), g.input(256, rows, tokens), ids)


def product_cases():
    for kind in WEIGHT_TYPES:
        tolerance = product_tolerance(kind)
        for rows in (1, 67):
            case(
                "mul_mat",
                tolerance,
                lambda g, own, m: g.mul_mat(g.matrix(512, 19, kind=own), g.input(512, m)),
                kind,
                rows,
            )
        case("mul_mat_id", tolerance, experts, kind, 1, 1)
        case("mul_mat_id", tolerance, experts, kind, 7, 3)
    case("mul_mat_id", COARSE, experts, "Q8_0", 70, 1)
    case(
        "mul_mat_id of repeats",
        CLOSE,
        lambda g: g.mul_mat_id(g.matrix(9, 5, 2), g.padded(9, 2, 3), g.ids(2, 2, 3)),
    )
    case("mul_mat of views", CLOSE, lambda g: g.mul_mat(g.padded(33, 7), g.padded(33, 2, 3)))
    case("mul_mat in f16", HALF, lambda g: g.mul_mat(g.input(40, 7, kind="F16"), g.input(40, 3, kind="F16")))
    for kind in ("F32", "F16", "Q4_0"):
        case("mul_mat in batches", product_tolerance(kind), batched_product, kind)


def batched_product(g, kind):
    keys = g.permute(g.input(32, 2, 7, 2, kind=kind), 0, 2, 1, 3)
    return g.mul_mat(keys, g.permute(g.input(32, 6, 3, 4), 0, 2, 1, 3))


def rope(g, kind, mode, size, has_factors, yarn):
    factors = g.weights(size // 2, values=g.random.uniform(1, 4, size // 2)) if has_factors else None
    scaling = (0.25, 1.0, 1.1) if yarn else (1.0, 0.0, 1.0)
    x = g.padded(32, 3, 5, 2, kind=kind)
    return g.rope_ext(x, g.ids(100, 5), factors, size, mode, 64, 1e4, *scaling, 4.0, 1.0)


def flash(g, kind, mask_shape, max_bias, softcap, has_sinks):
    q = g.permute(g.input(40, 6, 3, 2), 0, 2, 1, 3)
    k, v = g.padded(40, 21, 2, 2, kind=kind), g.input(24, 21, 2, 2, kind=kind)
    mask = layers.mask(g, *mask_shape, kind="F16") if mask_shape else None
    out = g.flash_attn_ext(q, k, v, mask, 0.2, max_bias, softcap)
    if has_sinks:
        g.ggml.call("flash_attn_ext_add_sinks", out, g.weights(6))
    return out


def attention_cases():
    case("rope", 1e-4, rope, "F32", 0, 32, False, False)
    case("rope", 1e-4, rope, "F32", 2, 20, True, False)
    case("rope", 1e-4, rope, "F32", 2, 32, False, True)
    case("rope", HALF, rope, "F16", 0, 16, True, True)
    case("rope of a cache", HALF, lambda g: g.rope_inplace(g.state(16, 2, 9, kind="F16"), g.ids(9, 9), 16, 2))
    case("flash", HALF, flash, "F16", None, 0.0, 0.0, False)
    case("flash", HALF, flash, "F16", (21, 3), 8.0, 0.0, True)
    case("flash", HALF, flash, "F16", (21, 4, 6, 2), 0.0, 1.5, False)
    case("flash", COARSE, flash, "BF16", (21, 3, 1, 2), 0.0, 0.0, True)


def layer_cases():
    for tokens in (1, 5):
        for kind in ("F16", "Q8_0"):
            tolerance = 2 * product_tolerance(kind)
            case("feed-forward", tolerance, layers.feed_forward, kind, tokens)
            for way in ("flash", "scattered", "softmax"):
                case("attention", tolerance, layers.attention, kind, tokens, way)
            for way in ("normalized", "biased"):
                case("experts", tolerance, layers.experts, kind, tokens, way)
        case("values read twice", HALF, layers.shared_values, tokens)


for add_cases in (
    function_cases,
    arithmetic_cases,
    row_cases,
    move_cases,
    product_cases,
    attention_cases,
    layer_cases,
):
    add_cases()

DECLINED = {
    "ELU": lambda g: g.elu(g.input(8)),
    "MUL_MAT": lambda g: g.mul_mat(g.weights(32, 4, kind="Q4_1"), g.input(32)),
    "MUL_MAT_ID": lambda g: g.mul_mat_id(g.weights(8, 2, 513), g.input(8), g.ids(513, 2)),
    "ARGSORT": lambda g: g.argsort(g.input(2049), DESCENDING),
    "CLAMP": lambda g: g.clamp(g.input(8), 1.0, -1.0),
    "SET_ROWS": lambda g: g.set_rows(g.state(32, 4, kind="Q4_0"), g.input(32), g.ids(4, 1)),
    "GET_ROWS": lambda g: g.get_rows(g.weights(32, 4, 2, kind="Q8_0"), g.ids(4, 3, 2)),
}


# These run in a process of their own, since ggml aborts on errors and a sanitized plugin needs a preload.


def built(build):
    graph = Graph(back_ends()[0])
    results = build(graph) or []
    for tensor in results if isinstance(results, list) else [results]:
        graph.output(tensor)
    return graph


def compute(name, planned):
    _, cpu, kiln = back_ends()
    with built(CASES[name][0]) as theirs, built(CASES[name][0]) as ours:
        assert ours.op_names(refused_by=kiln) == []
        return list(zip(ours.compute(kiln, planned), theirs.compute(cpu, False), strict=True))


def ops_with_cases():
    names = set()
    for build, _ in CASES.values():
        with built(build) as graph:
            names.update(graph.op_names())
    return names


def refusals(name):
    with built(DECLINED[name]) as graph:
        return graph.op_names(refused_by=back_ends()[2])


@pytest.mark.parametrize("name", CASES)
def test_an_op_agrees_with_the_cpu(apart, work, name):
    tolerance = CASES[name][1]
    for planned in (False, True):
        pairs = [pair for pair in apart(compute, name, planned) if pair[1].size]
        assert pairs
        for ours, theirs in pairs:
            typical = np.sqrt(np.mean(np.square(theirs, dtype=float)))
            assert 0 < typical < np.inf
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance * typical, err_msg=f"{planned=}")
    assert work()["program_runs"] == 2


def test_every_claimed_op_has_a_case(apart):
    rules = (ROOT / "client/ggml/rules.c").read_text()
    assert set(re.findall(r'"([A-Z][A-Z0-9_]*)"', rules)) - {"NONE"} == apart(ops_with_cases)


@pytest.mark.parametrize("name", DECLINED)
def test_what_kiln_lacks_is_declined(apart, name):
    assert apart(refusals, name) == [name]
