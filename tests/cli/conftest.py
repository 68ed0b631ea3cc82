import numpy as np
import pytest
from private_daemon import KILN, private_daemon


@pytest.fixture(scope="session")
def daemon():
    with private_daemon() as running:
        yield running


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """Each test works in its own folder, and no program in it can fall back to a default socket."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KILN_SOCKET", "no-daemon")


@pytest.fixture
def random():
    generator = np.random.default_rng(1)
    return lambda *shape, dtype=np.float32: np.asarray(generator.standard_normal(shape)).astype(dtype)


@pytest.fixture
def run(daemon):
    """Runs an op and returns its output. Arrays given by keyword are saved as .npy operands."""

    def run_op(op, *keys, **arrays):
        for name, array in arrays.items():
            np.save(f"{name}.npy", array)
        daemon.kiln("run", op, *keys, *(f"{name}={name}.npy" for name in arrays), "out=out.npy")
        return np.load("out.npy")

    return run_op


@pytest.fixture
def read(run):
    """What kiln reads from an operand's value, as f32: 0 * a * b + c passes it through unchanged."""

    def read_through(value, shape):
        a, b = np.ones((*shape[:-1], 1), np.float32), np.ones((1, shape[-1]), np.float32)
        return run("gemm", f"c={value}", "alpha=0", "beta=1", a=a, b=b)

    return read_through


@pytest.fixture
def refusal(daemon):
    """Runs a `kiln` command that must fail, and returns its message."""

    def refused(*arguments, status=1):
        result = daemon.run(KILN, *arguments)
        assert (result.returncode, result.stdout) == (status, ""), result.stderr
        assert result.stderr.startswith("kiln: ")
        assert result.stderr.count("\n") == status, "one line, and for misuse a pointer to --help"
        return result.stderr

    return refused


@pytest.fixture
def refused_input(refusal, random):
    """The message for a value of gemm's `a`, beside a good [3, 2] `b`."""

    def refused(value, status=1):
        np.save("b.npy", random(3, 2))
        return refusal("run", "gemm", f"a={value}", "b=b.npy", "out=out.npy", status=status)

    return refused
