import kiln
import kiln.torch
import pytest
import torch
from private_daemon import private_daemon

PRODUCTS = ("mm", "matmul", "linear", "attention", "softmax", "aten.mv", "aten.dot")


@pytest.fixture(scope="session")
def daemon():
    with private_daemon() as running:
        yield running


@pytest.fixture(autouse=True)
def _fresh(daemon, monkeypatch):
    """Each test has a connection of its own to the one daemon, and no gradients unless it asks."""
    monkeypatch.setenv("KILN_SOCKET", str(daemon.socket))
    monkeypatch.delenv("KILN_TORCH_REPORT", raising=False)
    torch.manual_seed(1)
    torch.set_num_threads(1)
    with torch.no_grad():
        yield
    kiln.torch.disconnect()
    kiln.torch.report(clear=True)
    torch._dynamo.reset()


@pytest.fixture
def stats(daemon):
    with kiln.connect(daemon.socket) as client:
        yield lambda: client.query("stats")


@pytest.fixture
def agrees():
    """Compiles a function, compares one call with eager torch, and returns the report on its one graph."""

    def compare(function, *inputs, tolerance=2e-5, **settings):
        kiln.torch.report(clear=True)
        actual = torch.compile(function, backend="kiln", fullgraph=True, **settings)(*inputs)
        torch.testing.assert_close(actual, function(*inputs), atol=tolerance, rtol=tolerance)
        (graph,) = kiln.torch.report().graphs
        return graph

    return compare


@pytest.fixture
def all_in_kiln(stats):
    """Checks that each graph is one program with all its products, and that the daemon ran each call."""
    before = stats()

    def check():
        report, now = kiln.torch.report(), stats()
        assert not [left for left in report.fallbacks if any(name in left.op for name in PRODUCTS)], report
        assert {graph.programs for graph in report.graphs} == {1}, report
        assert all(graph.kiln_ops["linear"] for graph in report.graphs), report
        for counter in ("program_runs", "jobs_completed"):
            assert now[counter] - before[counter] == sum(graph.calls for graph in report.graphs), counter
        assert now["jobs_failed"] == before["jobs_failed"]
        return report

    return check
