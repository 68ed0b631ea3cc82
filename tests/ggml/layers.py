"""Parts of models as llama.cpp builds them, which the plugin joins, narrows and reorders."""

import numpy as np
from graphs import TYPES, Graph, Tensor

WIDTH, HEADS, KV_HEADS, HEAD_SIZE = 64, 4, 2, 16
CELLS, PAST = 64, 19
EXPERTS, USED = 6, 3


def mask(g: Graph, *shape: int, kind: str) -> Tensor:
    """A third of the keys are hidden, but never the first."""
    values = g.random.standard_normal(shape[::-1])
    values[..., 1:][g.random.random(values[..., 1:].shape) < 1 / 3] = -np.inf
    return g.input(*shape, kind=kind, values=values)


def normed(g: Graph, x: Tensor) -> Tensor:
    return g.mul(g.rms_norm(x, 1e-5), g.weights(WIDTH, values=g.random.uniform(0.5, 1.5, WIDTH)))


def feed_forward(g: Graph, kind: str, tokens: int) -> Tensor:
    gate, up = (g.matrix(WIDTH, 96, kind=kind) for _ in range(2))
    stream = g.add(g.input(WIDTH, tokens), g.input(WIDTH, tokens))
    stream = g.get_rows(stream, g.input(tokens, kind="I32", values=range(tokens)))
    x = normed(g, stream)
    hidden = g.swiglu_split(g.mul_mat(gate, x), g.mul_mat(up, x))
    return g.add(g.mul_mat(g.matrix(96, WIDTH, kind=kind), hidden), stream)


def shared_values(g: Graph, tokens: int) -> list[Tensor]:
    """Each result that could be folded away has another reader, or changes before it is read again."""
    norm = g.rms_norm(g.input(WIDTH, tokens), 1e-5)
    x = g.mul(norm, g.weights(WIDTH))
    first, second = (g.mul_mat(g.matrix(WIDTH, WIDTH, kind="F16"), x) for _ in range(2))
    biased = g.add(first, g.weights(WIDTH))
    changed = g.mul_mat(g.matrix(WIDTH, WIDTH, kind="F16"), g.scale_inplace(x, 2.0))
    return [g.add(g.add(biased, first), second), g.add(changed, norm), second]


def attend_by_softmax(g: Graph, q: Tensor, k: Tensor, v: Tensor, cells: list[int], hidden: Tensor) -> Tensor:
    """The values' cache is transposed, so each of their elements is a row."""
    width = KV_HEADS * HEAD_SIZE
    cache = g.state(CELLS, HEAD_SIZE, KV_HEADS, kind="F16")
    places = g.input(len(cells) * width, kind="I64", values=np.add.outer(cells, CELLS * np.arange(width)))
    g.expand(
        g.set_rows(g.reshape_2d(cache, 1, CELLS * width), g.reshape_2d(v, 1, len(cells) * width), places)
    )
    weights = g.soft_max_ext(g.mul_mat(k, q), hidden, HEAD_SIZE**-0.5, 0.0)
    return g.cont_2d(g.permute(g.mul_mat(cache, weights), 0, 2, 1, 3), WIDTH, len(cells))


def append(g: Graph, heads: Tensor, cells: list[int], size: int = CELLS) -> Tensor:
    """Gives the whole cache, by head."""
    cache, rows = (
        g.state(KV_HEADS * HEAD_SIZE, size, kind="F16"),
        g.input(len(cells), kind="I64", values=cells),
    )
    g.expand(g.set_rows(cache, g.reshape_2d(heads, KV_HEADS * HEAD_SIZE, len(cells)), rows))
    return g.permute(g.reshape_3d(cache, HEAD_SIZE, KV_HEADS, size), 0, 2, 1, 3)


def attention(g: Graph, kind: str, tokens: int, way: str) -> Tensor:
    """The way is "flash", "softmax", or "scattered": flash attention with the cells out of order."""
    order = g.random.permutation(CELLS) if way == "scattered" else np.arange(CELLS)
    cells, positions = order[PAST : PAST + tokens].tolist(), np.arange(PAST, PAST + tokens)
    hidden = g.input(CELLS, tokens, values=np.where(order.argsort() <= positions[:, None], 0, -np.inf))
    counts, turns = (HEADS, KV_HEADS, KV_HEADS), g.input(tokens, kind="I32", values=positions)
    matrices = [g.matrix(WIDTH, count * HEAD_SIZE, kind=kind) for count in counts]
    x = normed(g, g.input(WIDTH, tokens))
    q, k, v = (
        g.reshape_3d(g.add(g.mul_mat(matrix, x), g.matrix(count * HEAD_SIZE)), HEAD_SIZE, count, tokens)
        for matrix, count in zip(matrices, counts, strict=True)
    )
    q, k = (g.rope(heads, turns, HEAD_SIZE, 0) for heads in (q, k))
    for heads in (q, v, k):
        g.expand(heads)
    q, k = g.permute(q, 0, 2, 1, 3), append(g, k, cells)
    if way == "softmax":
        out = attend_by_softmax(g, q, k, v, cells, hidden)
    else:
        out = g.flash_attn_ext(
            q, k, append(g, v, cells), g.cast(hidden, TYPES["F16"]), HEAD_SIZE**-0.5, 0.0, 0.0
        )
    return g.mul_mat(g.matrix(WIDTH, WIDTH, kind=kind), g.reshape_2d(out, WIDTH, tokens))


def experts(g: Graph, kind: str, tokens: int, way: str) -> Tensor:
    """The way is "normalized", as in Mixtral, or "biased", as in gpt-oss."""
    x, biased = normed(g, g.input(WIDTH, tokens)), way == "biased"
    scores = g.mul_mat(g.matrix(WIDTH, EXPERTS), x)
    scores = g.add(scores, g.weights(EXPERTS)) if biased else g.soft_max(scores)
    ids = g.argsort_top_k(scores, USED)
    shares = g.reshape_2d(g.get_rows(g.reshape_3d(scores, 1, EXPERTS, tokens), ids), USED, tokens)
    shares = g.soft_max(shares) if biased else g.div(shares, g.clamp(g.sum_rows(shares), 6e-5, np.inf))

    def project(rows: Tensor) -> Tensor:
        product = g.mul_mat_id(g.matrix(WIDTH, WIDTH, EXPERTS, kind=kind), rows, ids)
        return g.add_id(product, g.weights(WIDTH, EXPERTS), ids) if biased else product

    gate, up = (project(g.reshape_3d(x, WIDTH, 1, tokens)) for _ in range(2))
    results = project(g.swiglu_oai(gate, up, 1.702, 2.0) if biased else g.swiglu_split(gate, up))
    results = g.mul(results, g.reshape_3d(shares, 1, USED, tokens))
    total, *others = (
        g.view_2d(results, WIDTH, tokens, results.nb[2], i * results.nb[1]) for i in range(USED)
    )
    for other in others:
        total = g.add(total, other)
    return total
