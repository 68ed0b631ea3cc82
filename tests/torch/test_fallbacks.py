"""What runs in torch, in which order, and what the report says of it."""

import kiln.torch
import pytest
import torch
import torch.nn.functional as F


def reasons(graph):
    return {left.op.split(".")[1]: left.reason for left in graph.fallbacks if "." in left.op}


def test_an_op_between_products_makes_two_programs(agrees):
    def function(x, w):
        hidden = x @ w
        return hidden.T.cumsum(1).T @ w + hidden

    graph = agrees(function, torch.randn(3, 4), torch.randn(4, 4))
    assert (graph.programs, reasons(graph)) == (2, {"cumsum": "kiln has no such op"})


def test_work_on_masks_goes_first(agrees):
    def function(x, w, mask):
        for layer in range(3):
            x = (x @ w).masked_fill((mask * 2).cumsum(-1) > layer + 1, 0.5)
        return x

    graph = agrees(function, torch.randn(3, 4), torch.randn(4, 4), torch.rand(3, 4))
    assert graph.programs == 1
    assert reasons(graph)["mul"] == "torch needs its result before the first program"


def test_light_work_gets_no_program_of_its_own(agrees):
    graph = agrees(lambda x: (x @ x).erf() * 2, torch.randn(3, 3))
    assert (graph.programs, reasons(graph)["mul"]) == (1, "too little work for a program of its own")


def test_each_refusal_gives_its_reason(agrees):
    def function(x, ids):
        wide = x.double()
        return wide @ wide, ids + 1, F.layer_norm(x, [3, 3]), x.index_copy(0, ids, x), (x @ x).max(1)

    assert reasons(agrees(function, torch.randn(3, 3), torch.tensor([2, 0, 1]))) == {
        "_to_copy": "kiln has no arithmetic in torch.float64",
        "mm": "kiln has no arithmetic in torch.float64",
        "add": "its result is integers or booleans",
        "native_layer_norm": "kiln normalises over one axis",
        "index_copy": "kiln indexes only the tokens of a [batch, heads, tokens, columns] cache",
        "max": "kiln has no such op",
    }


def test_sizes_that_depend_on_data(agrees):
    def function(x):
        y = x @ x
        return (y[y > 0][1:] * 2).sum() * y @ x

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        graph = agrees(function, torch.randn(4, 4))
    assert (graph.programs, reasons(graph)["sum"]) == (2, "a size or a number in it depends on data")


def test_random_numbers_keep_their_order():
    def function(x):
        return torch.rand_like(x @ x), torch.rand(3)

    x = torch.randn(3, 3)
    torch.manual_seed(2)
    actual = torch.compile(function, backend="kiln")(x)
    torch.manual_seed(2)
    torch.testing.assert_close(actual, function(x))


@pytest.mark.parametrize(("setting", "printed"), [("1", True), ("0", False)])
def test_the_report_is_printed_on_request(agrees, monkeypatch, capsys, setting, printed):
    monkeypatch.setenv("KILN_TORCH_REPORT", setting)
    agrees(lambda x: (x @ x).erf(), torch.randn(3, 3))
    text = (
        "kiln graph 0: programs 1, weights 0, calls 1, recordings 1, uploads 0\n"
        "  in kiln: 1 linear\n"
        "  in torch: 1 aten.erf.default: kiln has no such op"
    )
    assert str(kiln.torch.report()) == text
    assert (text in capsys.readouterr().err) == printed
