"""Each lowering against eager torch. A graph holds many, since compiling is what takes the time."""

import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from kiln.torch import lower_attention

sdpa = F.scaled_dot_product_attention


def test_elementwise(agrees):
    def function(x, y, keep):
        positive = x.abs() + 0.5
        return [
            *(
                f(x)
                for f in (F.relu, F.gelu, F.silu, torch.sigmoid, torch.tanh, torch.exp, torch.sin, torch.cos)
            ),
            *(f(positive) for f in (torch.log, torch.sqrt, torch.rsqrt, torch.reciprocal)),
            *(f(x, y) for f in (torch.sub, torch.mul, torch.maximum, torch.minimum)),
            *(F.gelu(x, approximate="tanh"), -x, x / positive, x / 3, 2 - x, x**2, 2**x, positive**y),
            *(torch.add(x, y, alpha=3), torch.rsub(x, y, alpha=2), x * keep, x * y[0, 0]),
            *(x.clamp(-0.5, 1), x.clamp(min=0), x.clamp_max(0.25), F.hardtanh(x, 0, 0.5)),
            *(torch.where(keep, x, y), x.masked_fill(keep, -math.inf)),
            *(torch.full_like(x, 3), torch.zeros(2, 3), x.new_ones(4), x.half(), x.bfloat16()),
        ]

    graph = agrees(function, torch.randn(2, 3, 5), torch.randn(3, 1), torch.rand(5) > 0.5)
    assert (graph.programs, graph.fallbacks) == (1, [])


def test_products(agrees):
    def function(x, w, batch, ids):
        return [
            *(x @ w, F.linear(x, w.T.contiguous(), w[0]), x @ w[:, 0], x[0] @ x[1]),
            *(torch.addmm(x[:, :1], x, w, beta=0.5, alpha=2), torch.addmv(x[:, 0], x, x[0])),
            *(batch @ batch.mT, torch.baddbmm(w[0], batch, w.expand(2, 6, 7), alpha=-1)),
            *(F.embedding(ids, w), w.index_select(0, ids[0]), w.index_select(1, ids[1])),
            *(x[:0] @ w, x[:, :0] @ w[:0]),
        ]

    ids = torch.tensor([[5, 0, 2], [1, 1, 4]])
    graph = agrees(function, torch.randn(4, 6), torch.randn(6, 7), torch.randn(2, 3, 6), ids)
    assert (graph.programs, graph.fallbacks) == (1, [])


def test_rows(agrees):
    def function(x, w):
        return [
            *(F.layer_norm(x, [5], w, w * 2, 1e-3), F.layer_norm(x, [5]), F.rms_norm(x, [5], w)),
            *(x.softmax(-1), x.softmax(0), x.log_softmax(1)),
            *(x.sum(), x.sum(1), x.mean((0, 2), keepdim=True), x.mean(-1), w.sum()),
            *(x.argmax(-1), x.argmax(1, keepdim=True), w.argmax()),
            *(*x.topk(2), x.topk(2, dim=1).indices),
        ]

    graph = agrees(function, torch.randn(2, 3, 5), torch.randn(5))
    assert (graph.programs, graph.fallbacks) == (1, [])


def test_moving_data(agrees):
    def function(x, cache, at):
        changed = x * 2
        changed[:, 1::2] = x[:, :2]
        changed[-1] = x[0]
        return [
            *(torch.cat([x, x[:, :0], x[:, 1:]], 1), torch.stack([x, -x], -1), changed),
            *(x.permute(2, 0, 1).reshape(5, -1), cache.index_copy(2, at, x.view(2, 2, 2, 5))),
        ]

    graph = agrees(function, torch.randn(2, 4, 5), torch.randn(2, 2, 6, 5), torch.tensor([4, 1]))
    assert (graph.programs, graph.fallbacks) == (1, [])


def test_views_are_strides(agrees):
    def function(x, spread):
        y = x.exp()
        first, second = y.chunk(2, dim=1)
        return first * second, y[1:, ::2].T + 1, y.diagonal() * spread, y.unfold(1, 3, 1).sum(-1), y[2]

    graph = agrees(function, torch.randn(9, 8)[2:8:2, 2:], torch.randn(2, 1).expand(2, 3))
    assert (graph.kiln_ops, graph.fallbacks) == ({"exp": 1, "mul": 2, "add": 1, "sum": 1}, [])


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.bfloat16, 2e-2)])
def test_spelled_out_ops_become_one(agrees, dtype, tolerance):
    def function(x, weight):
        wide = x.float()
        normed = weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 0.1)).to(x.dtype)
        return normed, 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))

    graph = agrees(function, torch.randn(3, 8, dtype=dtype), torch.randn(8, dtype=dtype), tolerance=tolerance)
    assert graph.kiln_ops == {"rms_norm": 1, "gelu_tanh": 1}


def test_look_alikes_stay_apart(agrees):
    def function(x, y):
        other_axis = x * torch.rsqrt(x.pow(2).mean(0, keepdim=True) + 0.1)
        other_input = y * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 0.1)
        return other_axis, other_input, 0.5 * x * (1 + torch.tanh(0.8 * (x + 0.044715 * x**3)))

    graph = agrees(function, torch.randn(3, 8), torch.randn(3, 8))
    assert not graph.kiln_ops.keys() & {"rms_norm", "gelu_tanh"}


def attentions(q, k, v, keep, bias):
    return [
        sdpa(q, k, v, enable_gqa=True, scale=0.2),
        sdpa(q, k, v, keep, enable_gqa=True),
        sdpa(q, k, v, bias, enable_gqa=True),
        sdpa(q, k, v, is_causal=True, enable_gqa=True),
        sdpa(q, k[:, :, :3], v[:, :, :3], is_causal=True, enable_gqa=True),
        sdpa(q[..., :6], k[..., :6], v[..., :6], is_causal=True, enable_gqa=True),
    ]


@pytest.mark.parametrize(
    ("dtype", "options", "fused", "tolerance"),
    [
        (torch.float32, {}, 0, 2e-5),
        (torch.float32, {"attention": "f16"}, 5, 5e-3),
        (torch.bfloat16, {}, 5, 3e-2),
    ],
)
def test_attention(agrees, monkeypatch, dtype, options, fused, tolerance):
    monkeypatch.setattr(lower_attention, "MAX_SCORES", 2 * 4 * 7 * 3)  # so queries go three at a time
    q, k, v = (torch.randn(2, *shape, 16, dtype=dtype) for shape in ((4, 5), (2, 7), (2, 7)))
    keep, bias = torch.rand(2, 1, 5, 7) > 0.3, torch.randn(5, 7, dtype=dtype)
    keep[1, 0, 2] = False  # gives zeros
    if not fused:
        bias[3] = torch.finfo(dtype).min  # gives the mean of the values
    graph = agrees(attentions, q, k, v, keep, bias, options=options, tolerance=tolerance)
    assert (graph.programs, graph.fallbacks, graph.kiln_ops["attention"]) == (1, [], fused)


def test_attention_that_torch_spells_out(agrees):
    keep = torch.rand(4, 6) > 0.3
    keep[1] = False
    inputs = torch.randn(2, 4, 8), torch.randn(2, 6, 8), torch.randn(2, 6, 3), keep
    graph = agrees(lambda *inputs: sdpa(*inputs), *inputs)
    assert (graph.programs, graph.fallbacks, graph.in_kiln["aten._safe_softmax.default"]) == (1, [], 1)


@pytest.mark.parametrize("settings", [{}, {"norm_first": True, "activation": "gelu"}])
def test_torchs_fused_encoder_layer(agrees, settings):
    layer = torch.nn.TransformerEncoderLayer(16, 2, 24, batch_first=True, **settings).eval()
    for parameter in layer.parameters():
        parameter.normal_(std=0.3)
    padding, later = torch.arange(5) >= torch.tensor([[5], [3]]), torch.ones(5, 5, dtype=torch.bool).triu(1)

    def function(x):
        return layer(x), layer(x, src_key_padding_mask=padding), layer(x, later, padding)

    graph = agrees(function, torch.randn(2, 5, 16))
    assert (graph.programs, graph.kiln_ops["linear"], graph.kiln_ops["softmax"]) == (1, 18, 3)


def test_torchs_fused_self_attention(agrees):
    layer = torch.nn.MultiheadAttention(16, 2, batch_first=True).eval()
    padding = torch.arange(5) >= torch.tensor([[5], [3]])

    def function(x):
        # Whether the module itself takes this path depends on how torch traces it.
        parameters = layer.in_proj_weight, layer.in_proj_bias, layer.out_proj.weight, layer.out_proj.bias
        fused = partial(torch._native_multi_head_attention, x, x, x, 16, 2, *parameters)
        each_head = fused(padding, True, False, 1)
        return fused(), each_head, layer(x, x, x, padding, need_weights=False)[0]

    graph = agrees(function, torch.randn(2, 5, 16))
    assert (graph.programs, graph.kiln_ops["softmax"]) == (1, 3)
