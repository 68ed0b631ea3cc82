"""Parameters are uploaded once, and never go stale."""

import gc

import kiln.torch
import numpy as np
import pytest
import torch
from torch import nn


def uploads():
    return sum(graph.uploads for graph in kiln.torch.report().graphs)


def change_in_place(layer):
    layer.weight.mul_(2)


def change_one_element_through_data(layer):
    layer.weight.data[2, 1] += 5


def change_through_numpy(layer):
    layer.weight.detach().numpy()[1, 1] += 5


def replace_data(layer):
    layer.weight.data = torch.randn(3, 4)


def replace_parameter(layer):
    layer.weight = nn.Parameter(torch.randn(3, 4))


def load_state(layer):
    layer.load_state_dict({"weight": torch.randn(3, 4)}, strict=False)


CHANGES = [change_in_place, change_one_element_through_data, load_state, replace_data, replace_parameter]


def follows(layer, changes, **options):
    compiled, x = torch.compile(layer, backend="kiln", options=options), torch.randn(2, 4)
    for count, change in enumerate([lambda _: None, *changes]):
        change(layer)
        for _ in range(2):
            torch.testing.assert_close(compiled(x), layer(x))
        assert uploads() == 2 + count, change


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_every_change_is_seen(mode):
    with mode():
        follows(nn.Linear(4, 3), [*CHANGES, change_through_numpy, change_through_numpy])


def test_memory_that_numpy_owns():
    array, layer = np.ones((3, 4), np.float32), nn.Linear(4, 3)
    layer.weight = nn.Parameter(torch.from_numpy(array))
    follows(layer, [lambda _: array.put(5, 7), change_in_place])


def test_memory_mapped_from_a_checkpoint(tmp_path):
    layer = nn.Linear(4, 3)
    torch.save(layer.state_dict(), tmp_path / "layer.pt")
    layer.load_state_dict(torch.load(tmp_path / "layer.pt", mmap=True), assign=True)
    follows(layer, CHANGES[:2])
    assert torch._C._is_cow_tensor(layer.bias), "or each call would read all of it"


def test_watching_versions_only():
    follows(nn.Linear(4, 3), [change_in_place, load_state, replace_data, replace_parameter], watch="version")


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(256, 64), nn.Linear(64, 256, bias=False)
        self.head.weight = nn.Parameter(self.table.weight.data)

    def forward(self, ids):
        return self.head(self.table(ids))


def test_tied_weights_and_graphs_share_one_upload():
    model = Tied()
    compiled = torch.compile(model, backend="kiln")
    for ids in (torch.tensor([3, 200]), torch.tensor([[7], [8]])):
        torch.testing.assert_close(compiled(ids), model(ids), atol=1e-4, rtol=1e-5)
    assert (len(kiln.torch.report().graphs), uploads()) == (2, 1)


def test_equal_models_are_stored_once(stats):
    first, second, ids = Tied(), Tied(), torch.tensor([1])
    second.load_state_dict(first.state_dict())
    torch.compile(first, backend="kiln")(ids)
    stored = stats()["weights_bytes"]
    torch.compile(second, backend="kiln")(ids)
    assert (uploads(), stats()["weights_bytes"]) == (2, stored)


def test_one_graph_serves_several_modules():
    layers, x = [nn.Linear(4, 3) for _ in range(2)], torch.randn(2, 4)
    compiled = torch.compile(lambda layer, x: layer(x), backend="kiln")
    for layer in layers * 2:
        torch.testing.assert_close(compiled(layer, x), layer(x))
    (graph,) = kiln.torch.report().graphs
    assert (graph.uploads, graph.recordings) == (4, 2)


def test_weights_go_with_their_tensors(stats):
    layer, x = nn.Linear(4, 3), torch.randn(2, 4)
    compiled = torch.compile(layer, backend="kiln")
    compiled(x)
    held = stats()["buffers"]
    for change in CHANGES:
        change(layer)
        compiled(x)
    gc.collect()
    assert stats()["buffers"] <= held + 1  # tracing may keep the first parameter


def test_16_bit_matrices_for_an_f32_model():
    model, x = nn.Sequential(nn.Linear(32, 16), nn.LayerNorm(16)), torch.randn(3, 32).bfloat16().float()
    exact = model(x)
    actual = torch.compile(model, backend="kiln", options={"weights": "bf16"})(x)
    model[0].weight.copy_(model[0].weight.bfloat16())
    torch.testing.assert_close(actual, model(x))
    assert (actual - exact).abs().max() > 1e-4
