"""Shapes, mutation, gradients, threads, and a daemon that is missing or goes."""

from concurrent.futures import ThreadPoolExecutor

import kiln
import kiln.torch
import pytest
import torch
from kiln.torch import session
from private_daemon import private_daemon
from torch import nn


def mlp():
    return nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8), nn.LayerNorm(8))


def test_dynamic_shapes_and_outputs_that_last():
    model = mlp()
    compiled = torch.compile(model, backend="kiln", dynamic=True)
    inputs = [torch.randn(*shape, 8) for shape in ((2, 3), (2, 3), (4, 16), (5, 13), (40, 50), (2, 3))]
    outputs = [compiled(x) for x in inputs]
    torch.testing.assert_close(outputs, [model(x) for x in inputs])
    (graph,) = kiln.torch.report().graphs
    assert (graph.calls, graph.recordings, graph.uploads) == (6, 4, 6)


def test_sizes_as_numbers(agrees):
    def function(x, count):
        return x[:, 1 : x.shape[1] // 2] * x.shape[0] ** -0.5 + count, x.shape[0] * 2

    assert agrees(function, torch.randn(3, 10), 7, dynamic=True).kiln_ops == {"mul": 1, "add": 1}


def test_programs_are_bounded(monkeypatch):
    monkeypatch.setattr(session, "MAX_PROGRAMS", 2)
    compiled = torch.compile(lambda x: x.exp(), backend="kiln", dynamic=True)
    for size in (2, 3, 2, 4, 2, 3):
        x = torch.randn(size)
        torch.testing.assert_close(compiled(x), x.exp())
    assert kiln.torch.report().graphs[0].recordings == 4


def test_a_graph_of_rows_can_merge():
    model = mlp()
    torch.compile(model, backend="kiln")(torch.randn(2, 3, 8))
    with session.session() as current:
        (plan,) = current._plans.values()
    description = plan.steps[0].program.describe()
    assert (plan.steps[0].rows, description["max_rows"], description["merges"]) == (6, 64, True)


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(3, 3))

    def forward(self, x):
        before = self.total @ x
        self.total += x
        x[0] = 2
        return before, self.total @ x


def test_inputs_and_buffers_are_updated():
    model, twin = Accumulator(), Accumulator()
    compiled = torch.compile(model, backend="kiln")
    for x in torch.randn(3, 3, 3):
        mine, theirs = x.clone(), x.clone()
        torch.testing.assert_close((compiled(mine), mine, model.total), (twin(theirs), theirs, twin.total))
    (graph,) = kiln.torch.report().graphs
    assert (graph.programs, graph.uploads) == (1, 0)


def test_gradients_enabled():
    model, x = mlp(), torch.randn(2, 8)
    with torch.enable_grad():
        out = torch.compile(model, backend="kiln")(x)
        torch.testing.assert_close(out, model(x))
        with pytest.raises(RuntimeError, match="kiln runs only the forward pass"):
            out.mul_(2).sum().backward()
    assert kiln.torch.report().fallbacks == []


def test_threads():
    model, inputs = mlp(), list(torch.randn(32, 2, 8))
    compiled = torch.no_grad()(torch.compile(model, backend="kiln"))
    compiled(inputs[0])
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(compiled, inputs)), [model(x) for x in inputs])


def test_a_bad_index_is_an_error():
    table = nn.Embedding(5, 8)
    compiled = torch.compile(table, backend="kiln")
    with pytest.raises(kiln.KilnError, match="is 5 but must be from 0 to 4"):
        compiled(torch.tensor([1, 5]))
    torch.testing.assert_close(compiled(torch.tensor([1, 4])), table.weight[[1, 4]])


def test_a_daemon_that_is_missing_goes_and_returns(daemon, monkeypatch, tmp_path):
    layer, x = nn.Linear(4, 3), torch.randn(2, 4)
    compiled = torch.compile(layer, backend="kiln")
    monkeypatch.setenv("KILN_SOCKET", str(tmp_path))
    with torch._dynamo.config.patch(suppress_errors=True), pytest.raises(kiln.NoDaemonError):
        compiled(x)
    with private_daemon("cpu") as short_lived:
        monkeypatch.setenv("KILN_SOCKET", str(short_lived.socket))
        torch.testing.assert_close(compiled(x), layer(x))
    with pytest.raises(kiln.DisconnectedError):
        compiled(x)
    monkeypatch.setenv("KILN_SOCKET", str(daemon.socket))
    torch.testing.assert_close(compiled(x), layer(x))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight": "f16"}, "no option 'weight'; it has attention, weights, watch"),
        ({"attention": "fp8"}, "attention is 'fp8' but must be one of 'f32', 'f16', 'bf16'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=message):
        torch.compile(lambda x: x + 1, backend="kiln", options=options)(torch.ones(2))
