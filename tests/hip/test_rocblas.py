"""The redirect to rocBLAS, in a daemon on the stand-ins. The kernel harness checks its layouts and pieces."""

import itertools
import os
import time
from contextlib import contextmanager
from pathlib import Path

import kiln
import numpy as np
import pytest
from amd_tools import need_target, stand_in
from numpy.testing import assert_allclose, assert_array_equal
from private_daemon import BUILD, TIMEOUT_S, private_daemon
from test_whole_path import calls, wait_until

os.environ.setdefault("KILN_LIBRARY", str(BUILD / "client/libkiln.so"))


@contextmanager
def served(version=70000000, variables=None, **faults):
    environment = stand_in(target=need_target("gfx942"), log="calls", version=version, units=1)
    environment |= {f"ROCBLAS_STAND_IN_{name.upper()}": value for name, value in faults.items()}
    with (
        private_daemon("hip:0", environment | (variables or {})) as daemon,
        kiln.connect(daemon.socket, timeout=TIMEOUT_S) as client,
    ):
        yield daemon, client


def draw(*shape):
    real, imaginary = np.random.default_rng(shape).standard_normal((2, *shape))
    return real + 1j * imaginary


def multiply(client, a, b, **parameters):
    return client.run("gemm", client.tensor(a), client.tensor(b), **parameters).numpy()


def products():
    return [line[5:] for line in Path("calls").read_text().splitlines() if line.startswith("gemm ")]


def blas_of(client):
    return client.query("health")["blas"]


def test_row_major_products_arrive_as_their_column_major_transposes():
    a, b = draw(5, 9), draw(9, 7)
    forms = {"n": lambda x: x, "t": lambda x: x.T.copy(), "c": lambda x: x.T.conj().copy()}
    with served() as (_, client):
        assert blas_of(client)["state"] == "untried"
        for of_a, of_b in itertools.product("ntc", repeat=2):
            out = multiply(client, forms[of_a](a), forms[of_b](b), trans_a=of_a, trans_b=of_b, alpha=2j)
            assert_allclose(out, 2j * a @ b, rtol=0, atol=1e-13)
            pitches = f"{7 if of_b == 'n' else 9} {9 if of_a == 'n' else 5} 7"
            assert products()[-1] == f"z {of_b.upper()}{of_a.upper()} 7 5 9 {pitches} 1"
        assert blas_of(client) == {"state": "ready", "detail": "rocBLAS stand-in"}

        multiply(client, draw(3, 5, 10).real.copy(), draw(3, 10, 6).real.copy())
        assert products()[-1] == "d NN 6 5 10 6 10 6 3"
        count, x, w = len(products()), np.float32(draw(65, 2048).real), np.float32(draw(2048, 256).real)
        assert multiply(client, draw(0, 5, 9), b).shape == (0, 5, 7)
        multiply(client, x[:, :64], w[:64])
        assert len(products()) == count
        assert_allclose(multiply(client, x, w), x @ w, rtol=0, atol=1e-3)
        assert products()[-1] == "s NN 256 65 2048 256 2048 256 1"


@pytest.mark.parametrize(
    ("settings", "status", "cause"),
    [
        (
            {"fault": "abort"},
            "degraded",
            "its probe died of signal 6: rocBLAS error: no kernels for this GPU",
        ),
        ({"load_while": ".", "variables": {"KILN_BLAS_PROBE_SECONDS": "1"}}, "degraded", "no answer in 1 s"),
        ({"fault": "wrong"}, "degraded", "are wrong"),
        ({"version": 60342134}, "ready", "no rocBLAS (librocblas.so.4"),
    ],
)
def test_the_portable_kernel_serves_when_the_library_cannot(settings, status, cause):
    a, b = draw(9, 5), draw(9, 7)
    with served(**settings) as (daemon, client):
        assert_allclose(multiply(client, a, b, trans_a="c"), a.T.conj() @ b, rtol=0, atol=1e-13)
        assert client.query("stats")["variants"]["blas_fma"] == 1
        assert client.query("health")["status"] == status
        assert cause in daemon.kiln("status")


def test_jobs_and_runs_wait_for_the_library_while_others_are_served():
    a, b = draw(5, 9), draw(9, 7)
    Path("loading").touch()
    with (
        served(load_while="loading") as (daemon, client),
        kiln.connect(daemon.socket, timeout=TIMEOUT_S) as second,
    ):
        out, ran = (each.shared((5, 7), "c128") for each in (client, second))
        operands = client.tensor(a), client.tensor(b)
        with pytest.raises(kiln.KilnError, match="deadline"):
            client.submit("gemm", *operands, out=out, deadline=0.05).wait()
        job = client.submit("gemm", *operands, out=out)
        with second.program(1) as program:
            program.add("copy", program.add("gemm", second.tensor(a), second.tensor(b)), out=ran)
        run = program.submit()
        with kiln.connect(daemon.socket, timeout=TIMEOUT_S) as third:
            assert_array_equal(multiply(third, np.float32([[2]]), np.float32([[3]])), [[6]])
            assert blas_of(third)["state"] == "loading"
        Path("loading").unlink()
        job.wait()
        run.wait()
        program.run()  # its second run would be a graph
        assert_allclose(out, a @ b, rtol=0, atol=1e-13)
        assert_array_equal(ran, out)
        assert products()[-3:] == ["z NN 7 5 9 7 9 7 1"] * 3


def test_few_rows_never_go_to_the_library():
    with served() as (_, client), pytest.raises(kiln.KilnError, match="the row count is 64"):
        multiply(client, np.ones((64, 8), np.float32), np.ones((8, 8), np.float32), variant="vendor_f32")


def test_a_daemon_stops_while_its_probe_hangs():
    with served(load_while=".", variables={"KILN_BLAS_PROBE_SECONDS": "3600"}) as (_, client):
        one = client.tensor(draw(1, 1))
        with pytest.raises(kiln.KilnError, match="deadline"):
            client.submit("gemm", one, one, out=client.shared((1, 1), "c128"), deadline=0.05).wait()
        assert blas_of(client)["state"] == "loading"


def test_a_long_product_gives_way_between_pieces():
    a, b, c = draw(300, 200), draw(200, 260), draw(300, 260)
    with served(hold_while="hold") as (daemon, client):
        out = client.tensor(c)
        operands = {"a": client.tensor(a), "b": client.tensor(b), "c": out, "out": out}
        request = operands | {"beta": 0.5j, "launch.piece": 1}
        client.run("gemm", **request)
        calm, before = out.numpy().copy(), len(products())
        out.write(c)
        Path("hold").touch()
        with kiln.connect(daemon.socket, timeout=TIMEOUT_S) as other:
            try:
                one, result = other.tensor(np.float32([[2]])), other.shared((1, 1), "f32")
                long = client.submit("gemm", **request)
                wait_until(lambda: len(products()) == before + 2)
                misses = other.query("stats")["plan_cache_misses"]
                short = other.submit("gemm", one, one, out=result)
                wait_until(lambda: other.query("stats")["plan_cache_misses"] > misses)
                time.sleep(0.1)  # far more than a slice
                assert len(products()) == before + 2
            finally:
                Path("hold").unlink()
            short.wait()
            long.wait()
        assert client.query("stats")["yields"] > 0
        assert_array_equal(out, calm)
        assert_allclose(calm, a @ b + 0.5j * c, rtol=0, atol=1e-11)


def test_a_product_behind_a_bad_index_waits_and_runs_once():
    a, b, c = draw(5, 9), draw(9, 7), draw(5, 7)
    with served(variables={"HIP_STAND_IN_HOLD_WHILE": "hold", "HIP_STAND_IN_INTEGRATED": "1"}) as (_, client):
        table, ids = client.tensor(np.ones((4, 8), np.float32)), client.tensor(np.int32([0]))
        row, out = client.run("embedding", table, ids), client.tensor(c)
        request = {"a": client.tensor(a), "b": client.tensor(b), "c": out, "out": out, "beta": 2}
        client.run("gemm", **request)
        out.write(c)
        ids.write(4)
        before, launches = len(products()), calls("launch")
        Path("hold").touch()
        try:
            bad = client.submit("embedding", table, ids, out=row)
            product = client.submit("gemm", **request)
            wait_until(lambda: calls("launch") > launches)
            time.sleep(0.1)  # for the product to be sent, if it could be
        finally:
            Path("hold").unlink()
        with pytest.raises(kiln.KilnError, match="is 4 but must be"):
            bad.wait()
        product.wait()
        assert len(products()) == before + 1
        assert_allclose(out, a @ b + 2 * c, rtol=0, atol=1e-13)


def test_a_refused_call_fails_its_job_alone():
    with served(fault="unlucky") as (_, client):
        with pytest.raises(kiln.KilnError, match="gemm: the vendor's BLAS refused a call with status 6"):
            multiply(client, draw(5, 13), draw(13, 7))
        assert_allclose(multiply(client, draw(5, 9), draw(9, 7)), draw(5, 9) @ draw(9, 7), rtol=0, atol=1e-13)
