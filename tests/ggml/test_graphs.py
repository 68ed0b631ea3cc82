"""Between the ops: ggml's reuse of memory, parts of graphs, cached programs, weights and threads."""

import ctypes
import random
from concurrent.futures import ThreadPoolExecutor

import layers
import llama_cpp
import numpy as np
from graphs import Graph, back_ends

WIDTH = 16


class GraphPart(ctypes.Structure):
    """Room for a ggml_cgraph."""

    _fields_ = (("words", ctypes.c_int64 * 32),)


def nodes_of(g):
    count = g.ggml.call("graph_n_nodes", g.graph, gives=ctypes.c_int)
    return [g.ggml.tensor("graph_node", g.graph, index) for index in range(count)]


def run(g, backend, first=0, end=None):
    part = g.ggml.call("graph_view", g.graph, first, end or len(nodes_of(g)), gives=GraphPart)
    assert g.ggml.call("backend_graph_compute", backend, ctypes.byref(part), gives=ctypes.c_int) == 0


def put(g, tensor, data, offset=0):
    g.ggml.call("backend_tensor_set", tensor, data, offset, data.nbytes)


def start(g, backend):
    g.allocate(backend, planned=True)
    for tensor, data in g.leaves:
        put(g, tensor, data)


def on_both(scenario, *arguments):
    """A scenario builds a graph, and yields what it reads. Gives kiln's and the CPU's readings, in pairs."""
    ggml, cpu, kiln = back_ends()
    with Graph(ggml) as ours, Graph(ggml) as theirs:
        return list(zip(scenario(ours, kiln, *arguments), scenario(theirs, cpu, *arguments), strict=True))


def check(pairs, tolerance=1e-4):
    assert pairs
    for number, (ours, theirs) in enumerate(pairs):
        assert np.isfinite(theirs).all()
        np.testing.assert_allclose(
            ours, theirs, tolerance, tolerance * abs(theirs).max(), err_msg=f"{number=}"
        )


def named(g, name, tensor):
    g.ggml.call("set_name", tensor, name.encode())
    return tensor


def tangle(g, backend, seed):
    """A random graph, run in parts. After each part, it reads what a callback on the last node may."""
    choose, tokens = random.Random(seed), 1 + seed % 3
    matrices = [named(g, f"blk.0.attn_{name}.weight", g.matrix(WIDTH, WIDTH)) for name in "qkv"]
    biases = [named(g, f"blk.0.attn_{name}.bias", g.weights(WIDTH)) for name in "qkv"]
    values = [g.input(WIDTH, tokens) for _ in range(3)]
    for value in values:
        g.expand(value)
    steps = [
        lambda a, b: [g.add(a, b)],
        lambda a, b: [g.tanh(g.mul(a, b))],
        lambda a, b: [g.mul(g.rms_norm(a, 0.1), biases[0])],
        lambda a, b: [g.mul_mat(matrix, a) for matrix in choose.sample(matrices, choose.randint(1, 3))],
        lambda a, b: [g.add(g.mul_mat(w, a), bias) for w, bias in zip(matrices, biases, strict=True)],
        lambda a, b: [g.scale_inplace(g.add(a, b), 0.5)],
        lambda a, b: [g.reshape_2d(g.cont(g.transpose(a)), WIDTH, tokens)],
        lambda a, b: [g.reshape_2d(g.soft_max(g.reshape_1d(a, WIDTH * tokens)), WIDTH, tokens)],
        lambda a, b: [g.cpy(a, g.neg(b))],
    ]
    for _ in range(14):
        values += choose.choice(steps)(choose.choice(values[-5:]), choose.choice(values))
    for index, value in enumerate(values[3:], 3):
        if index == len(values) - 1 or choose.random() < 0.1:
            g.output(g.neg(value) if choose.random() < 0.5 else g.add(value, values[index - 1]))
        elif choose.random() < 0.7:
            g.expand(value)
    start(g, backend)
    nodes, first = nodes_of(g), 0
    for end in [*sorted(choose.sample(range(1, len(nodes)), seed % 4)), len(nodes)]:
        run(g, backend, first, end)
        first = end
        yield g.read(nodes[end - 1])
    yield from map(g.read, g.results)


def tangles(count):
    return [on_both(tangle, seed) for seed in range(count)]


def test_random_graphs_in_parts(apart, work):
    for pairs in apart(tangles, 100):
        check(pairs)
    assert work()["program_runs"] > 200


def changing_weights(g, backend):
    gate, up = (named(g, f"blk.0.ffn_{name}.weight", g.matrix(64, 24)) for name in ("gate", "up"))
    lone, counter, x = g.matrix(24, 40), g.weights(40), g.input(64, 2)
    g.ggml.call("set_output", x)  # which keeps it from run to run
    y = g.mul_mat(lone, g.swiglu_split(g.mul_mat(gate, x), g.mul_mat(up, x)))
    g.output(g.add(y, g.scale_inplace(counter, 2.0)))
    start(g, backend)
    fresh = g.random.standard_normal(64 * 24, np.float32) / 8
    changes = [
        lambda: None,
        lambda: put(g, up, fresh),
        lambda: put(g, gate, fresh[:100], 400),
        lambda: put(g, lone, fresh[: 24 * 40]),
        lambda: put(
            g, g.ggml.tensor("get_tensor", g.contexts["weights"], b"blk.0.ffn_up.weight"), fresh[:7], 28
        ),
        lambda: g.ggml.call("backend_tensor_memset", lone, 0, 96, 960),
        lambda: put(g, counter, fresh[:3], 8),
    ]
    for change in changes:
        change()
        yield from map(g.read, (gate, up, lone))
        run(g, backend)
        yield from map(g.read, (*g.results, counter))


def test_weights_can_change(apart, daemon, work):
    check(apart(on_both, changing_weights))
    assert work()["program_runs"] == 7
    stats = llama_cpp.stats(daemon)
    assert stats["weights_cached_bytes"] > 0
    assert stats["device_bytes"] == 0, "freeing ggml's buffers frees the daemon's"


# The cells that the token sees, and where its key and its value go. The cache has 64.
RUNS = [
    (range(20), 19, 19),
    (range(21), 20, 20),
    (range(5, 40), 39, 39),
    (range(37, 42), 41, 41),
    (range(16, 64), 63, 63),
]
OTHERS = [
    ([0, 1, 2, 4, 5], 5, 5),
    (range(30), 12, 12),
    (range(30), 29, 28),
    (range(30), 40, 40),
    (range(5, 60), 59, 59),  # it ends past the last whole page
]


def changing_cells(g, backend, cases, size=64):
    mask, position = g.input(size), g.input(1, kind="I32", values=[7])
    x, width = g.input(layers.WIDTH), layers.HEAD_SIZE
    q, k, v = (
        g.reshape_3d(g.mul_mat(g.matrix(layers.WIDTH, heads * width), x), width, heads, 1)
        for heads in (4, 2, 2)
    )
    q = g.permute(g.rope(q, position, width, 2), 0, 2, 1, 3)
    k = layers.append(g, g.rope(k, position, width, 2), [0], size)
    v = layers.append(g, v, [0], size)
    rows = [tensor for tensor, data in g.leaves if data.dtype == np.int64]
    g.output(g.neg(g.neg(g.flash_attn_ext(q, k, v, g.cast(mask, 1), 0.25, 0.0, 0.0))))
    for tensor in (x, position):
        g.ggml.call("set_output", tensor)
    start(g, backend)
    for seen, *cells in cases:
        put(g, mask, np.where(np.isin(range(size), seen), 0, -np.inf).astype("f4"))
        for tensor, cell in zip(rows, cells, strict=True):
            put(g, tensor, np.int64([cell]))
        run(g, backend)
        yield from map(g.read, g.results)


def test_one_graph_follows_its_mask(apart, work):
    mixed = [case for pair in zip(RUNS, OTHERS, strict=True) for case in pair]
    check(apart(on_both, changing_cells, RUNS + mixed), 5e-3)
    done = work()
    assert (done["program_runs"], done["passes"]) == (15, 10), "only a run of cells is a decode step"


def test_a_sliding_window_keeps_one_program(apart, daemon, work):
    sliding = [(range(end - 128, end), end - 1, end - 1) for end in range(129, 149)]
    growing = [(range(20, end), end - 1, end - 1) for end in (149, 150)]
    before = llama_cpp.stats(daemon)["plan_cache_misses"]
    check(apart(on_both, changing_cells, sliding + growing, 176), 1e-2)
    assert work()["passes"] == 22
    assert llama_cpp.stats(daemon)["plan_cache_misses"] - before <= 2


def changing_graph(g, backend):
    """Its nodes keep their addresses."""
    x, ids = g.input(WIDTH, 2), g.ids(2, 2)
    scaled = g.scale(g.get_rows(g.mul_mat(g.matrix(WIDTH, WIDTH), x), ids), 2.0)
    g.output(g.neg(g.neg(scaled)))
    g.ggml.call("set_output", x)
    start(g, backend)
    factor = ctypes.c_float.from_address(ctypes.addressof(scaled) + 84)  # op_params[0]
    assert factor.value == 2
    more_than_are_kept = [([0, 1], value) for value in range(3, 270)]
    for order, value in [([0, 1], 2), ([1, 0], 2), ([0, 1], 2), *more_than_are_kept, ([1, 0], 2)]:
        factor.value = value
        put(g, ids, np.int32(order))
        run(g, backend)
        yield g.read(g.results[0])


def test_a_cached_graph_notices_changes(apart, work):
    check(apart(on_both, changing_graph))
    assert work()["program_runs"] == 271


def in_threads():
    ggml, cpu, _ = back_ends()

    def readings(backend, seed):
        with Graph(ggml) as g:
            return list(
                tangle(g, backend or g.owned("backend_init_by_name", "backend_free", b"KILN0", None), seed)
            )

    with ThreadPoolExecutor(4) as pool:
        ours = list(pool.map(readings, [None] * 24, range(24)))
    return [pair for seed in range(24) for pair in zip(ours[seed], readings(cpu, seed), strict=True)]


def test_threads_have_back_ends_of_their_own(apart, work):
    check(apart(in_threads))
    assert work()["program_runs"] > 24
