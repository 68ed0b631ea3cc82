"""A job's step on the host, with factorized_matmul's SVD held at a gate."""

import os
import signal
import time
from ctypes.util import find_library
from pathlib import Path

import kiln
import numpy as np
import pytest
from private_daemon import BUILD, TIMEOUT_S, private_daemon

pytestmark = pytest.mark.skipif(not find_library("openblas"), reason="OpenBLAS is not installed")
TENANTS = "".join(f"[tenant {name}]\nusers = {os.getuid()}\n" for name in "abc")
A, B = np.random.default_rng(1).standard_normal((2, 12, 12), np.float32)


def gated_daemon(settings=""):
    environment = {"KILN_OPENBLAS": str(BUILD / "tests/system/gated_lapack.so"), "KILN_GATE": str(Path.cwd())}
    Path("entered").touch()
    return private_daemon(environment=environment, settings=settings + TENANTS)


def entered():
    return Path("entered").stat().st_size


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def submit(client, **options):
    return client.submit("factorized_matmul", A, B, rank=3, **options)


def start(client, **options):
    before, job = entered(), submit(client, **options)
    wait_until(lambda: entered() > before)
    return job


def check(job):
    u, s, vt = np.linalg.svd(A @ B)
    np.testing.assert_allclose(job.wait(), u[:, :3] * s[:3] @ vt[:3], atol=1e-3)


def assert_served(client):
    np.testing.assert_allclose(client.run("gemm", A, B), A @ B, atol=1e-4)


def assert_ends_with(job, status):
    with pytest.raises(kiln.KilnError) as failure:
        job.wait()
    assert failure.value.status == status


@pytest.mark.parametrize("staging", ["no", "yes"])
def test_nobody_waits_for_an_svd_that_is_not_theirs(staging):
    with gated_daemon(f"[device]\nforce_staging = {staging}\n") as daemon:
        clients = [kiln.connect(daemon.socket, tenant=name) for name in "aaaabc"]
        first, cancelled, late, dying, other, bystander = clients
        running = start(first, out=(spoiled := first.shared((12, 12), "f32")))
        follower = first.submit("gemm", A, B, chain=True)
        queued = [submit(client) for client in (cancelled, dying)]
        assert_ends_with(submit(late, deadline=0.05), kiln.Status.DEADLINE_EXCEEDED)
        assert_served(bystander)
        assert entered() == 1, "a tenant has one thread"
        second = start(other)
        behind = other.submit("neg", second_out := other.tensor(A), out=second_out)
        waiting = [submit(bystander) for _ in range(5)]

        queued[0].cancel()
        assert_ends_with(queued[0], kiln.Status.CANCELLED)
        dying.close()
        wait_until(lambda: first.query("stats")["connections"] == len(clients) - 1)
        running.cancel()
        assert_ends_with(running, kiln.Status.CANCELLED)
        assert_ends_with(follower, kiln.Status.CANCELLED)
        assert_served(first)
        again = submit(first)
        assert entered() == 2, "there are two threads"
        assert not behind.done()

        Path("open").touch()
        for job in (second, again, *waiting):
            check(job)
        np.testing.assert_array_equal(behind.wait(), -A)
        assert entered() == 8, "those that were given up never ran"
        assert not spoiled.numpy().any()
        for client in clients:
            client.close()


def test_a_tenant_may_die_and_the_daemon_stop_during_an_svd():
    with (
        gated_daemon("[daemon]\ndrain_ms = 50\n") as daemon,
        kiln.connect(daemon.socket, tenant="b") as other,
    ):
        with kiln.connect(daemon.socket, tenant="a") as dying:
            start(dying)
        wait_until(lambda: other.query("stats")["connections"] == 1)
        assert_served(other)
        stranded = start(other)
        daemon.process.send_signal(signal.SIGTERM)
        assert daemon.process.wait(TIMEOUT_S) == 0
        with pytest.raises(kiln.KilnError):
            stranded.wait()


def test_without_lapack_only_the_svd_is_refused():
    with (
        private_daemon(environment={"KILN_OPENBLAS": "./absent.so"}) as daemon,
        kiln.connect(daemon.socket) as client,
    ):
        with pytest.raises(kiln.KilnError, match="factorized_matmul: its SVD needs LAPACK") as refusal:
            submit(client).wait()
        assert refusal.value.status == kiln.Status.UNSUPPORTED
        np.testing.assert_allclose(client.run("factorized_matmul", A, B, rank=12), A @ B, atol=1e-4)


def test_a_program_cannot_hold_one(client):
    a, out = client.tensor(A), client.shared((12, 12), "f32")
    with (
        pytest.raises(kiln.KilnError, match="op 0: factorized_matmul has a step on the host"),
        client.program() as program,
    ):
        program.add("factorized_matmul", a, a, rank=3, out=out)
