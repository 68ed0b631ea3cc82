"""Ops, jobs and errors; threads, signals, forks and closing."""

import gc
import os
import pickle
import select
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kiln
import numpy as np
import pytest
from private_daemon import private_daemon


def assert_close(tensor, expected):
    np.testing.assert_allclose(tensor, expected, rtol=1e-4, atol=1e-4)


@pytest.fixture
def product(client, random):
    """Operands that need no word with the daemon before they are submitted, once they have run."""
    operands = {
        "a": client.tensor(random(3, 5)),
        "b": client.tensor(random(5, 2)),
        "out": client.shared((3, 2), "f32"),
    }
    client.run("gemm", **operands)
    operands["out"].write(0)
    return operands


def test_an_op_takes_arrays_and_every_kind_of_parameter(client, random):
    a, b, c = random(3, 5), random(4, 5), random(3, 4)
    out = client.run(
        "batched_gemm", a, b, None, c, trans_b="t", alpha=np.float32(0.5), beta=2 + 0j, split_k=np.int64(1)
    )
    assert_close(out, 0.5 * a @ b.T + 2 * c)
    assert client.infer("gemm", "out", a, b.T, out_dtype=np.float16) == ((3, 4), "f16")


def test_optional_outputs_are_made_on_request(client, random):
    x = random(2, 64)
    assert len(client.run("quantize", x, dtype="i8")) == 2
    q, scale, zero = client.run("quantize", x, dtype="u4", block=[1, 32], zero=kiln.NEW)
    assert (q.dtype, q.shape, scale.shape) == ("u4", (2, 64), (2, 2))
    back = client.run("dequantize", q, scale, zero, block=(1, 32), out_dtype="f32")
    assert np.abs(back.numpy() - x).max() <= scale.numpy().max() * 0.51


def test_a_number_stands_for_b(client, random):
    x = random(3)
    assert np.array_equal(client.run("mul", x, 2).numpy(), 2 * x)


def test_errors_carry_the_status_and_the_message(daemon, client, product, random):
    with pytest.raises(kiln.KilnError, match="5 and 4") as refused:
        client.run("gemm", random(3, 5), random(4, 2))
    assert pickle.loads(pickle.dumps(refused.value)).status is kiln.Status.BAD_SHAPE
    with pytest.raises(kiln.KilnError, match='unknown op "gem"; try gemm'):
        client.run("gem")
    with pytest.raises(kiln.KilnError, match="no operand 'bais'"):
        client.run("gemm", bais=random(2), **product)
    with pytest.raises(kiln.KilnError, match='unknown parameter "alfa"'):
        client.run("gemm", alfa=2, **product)
    with pytest.raises(TypeError, match="given twice"):
        client.run("gemm", random(3, 5), **product)
    with pytest.raises(kiln.NoDaemonError, match="no-daemon"):
        kiln.connect()
    with pytest.raises(kiln.KilnError, match="urgent"):
        kiln.connect(daemon.socket, service_class="urgent")


def test_a_tensor_of_another_connection_is_refused(daemon, product):
    with kiln.connect(daemon.socket) as other, pytest.raises(ValueError, match="another connection"):
        other.run("gemm", **product)


def test_a_failure_cancels_its_chain_and_finish_reports_it(client, product):
    client.submit("gemm", act="none at all", **product)
    follower = client.submit("gemm", chain=True, **product)
    with pytest.raises(kiln.CancelledError):
        follower.wait()
    with pytest.raises(kiln.KilnError, match="none at all"):
        client.finish()
    assert not product["out"].numpy().any()


def test_a_wait_times_out_and_the_job_goes_on(client, product, frozen):
    with frozen():
        job = client.submit("gemm", **product)
        with pytest.raises(kiln.TimedOutError):
            job.wait(0.01)
        assert not job.done()
    assert select.select([client], [], [], 120)[0]
    assert_close(job.wait(), product["a"].numpy() @ product["b"].numpy())


def test_a_deadline_passes(client, product, frozen):
    with frozen():
        late = client.submit("gemm", deadline=0.001, **product)
        time.sleep(0.01)
    with pytest.raises(kiln.DeadlineExceededError):
        late.wait()
    assert client.run("gemm", deadline=120, **product).numpy().all()


def test_another_thread_cancels_a_job_that_is_waited_for(client, product, frozen):
    with ThreadPoolExecutor(1) as pool:
        with frozen():
            job = client.submit("gemm", **product)
            waiting = pool.submit(job.wait)
            time.sleep(0.03)
            job.cancel()
        assert isinstance(waiting.exception(), kiln.CancelledError)


def test_ctrl_c_ends_a_wait_and_cancels_the_job(client, product, frozen):
    def interrupt(submitted):
        while client.connection.latest_job.value == submitted:
            time.sleep(0.01)
        time.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    with frozen(), ThreadPoolExecutor(1) as pool:
        pool.submit(interrupt, client.connection.latest_job.value)
        with pytest.raises(KeyboardInterrupt):
            client.run("gemm", **product)
    signal.signal(signal.SIGINT, previous)
    with pytest.raises(kiln.CancelledError):
        client.finish()


def test_threads_share_a_client(client, random):
    def multiply(pair):
        return client.run("gemm", *pair).numpy()

    pairs = [(random(2, 3 + index), random(3 + index, 2)) for index in range(40)]
    with ThreadPoolExecutor(4) as pool:
        for (a, b), out in zip(pairs, pool.map(multiply, pairs), strict=True):
            assert_close(out, a @ b)


def test_closing_ends_a_wait_and_every_later_call(client, product, frozen):
    with frozen(), ThreadPoolExecutor(1) as pool:
        job = client.submit("gemm", **product)
        waiting = pool.submit(job.wait)
        client.close()
        assert isinstance(waiting.exception(), kiln.DisconnectedError)
    buffer = product["a"].buffer
    for call in (
        job.done,
        job.cancel,
        buffer.read,
        client.finish,
        client.program,
        lambda: client.query("health"),
    ):
        with pytest.raises(kiln.DisconnectedError, match="closed"):
            call()
    buffer.release()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_refused_and_leaves_the_parent_alone(daemon, client, product):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(client.connection.lock.acquire).result()
        if (child := os.fork()) == 0:
            try:
                with pytest.raises(kiln.KilnError, match="fork"):
                    client.run("gemm", **product)
                product["a"].buffer.release()
                client.close()
                os._exit(kiln.connect(daemon.socket).query("health")["pid"] != daemon.process.pid)
            finally:
                os._exit(2)
        pool.submit(client.connection.lock.release)
    assert os.waitpid(child, 0)[1] == 0
    assert client.run("gemm", **product).numpy().all()


def test_a_daemon_that_has_gone_is_reported(random):
    with private_daemon() as daemon, kiln.connect(daemon.socket) as client:
        daemon.process.terminate()
        daemon.process.wait()
        with pytest.raises(kiln.DisconnectedError):
            client.run("gemm", random(2, 2), random(2, 2))


def test_what_nothing_refers_to_is_released_without_the_collector(daemon, random):
    gc.collect()
    gc.disable()
    try:
        before = os.listdir("/proc/self/fd")
        mappings = Path("/proc/self/maps").read_text().count("kiln-shared")
        client = kiln.connect(daemon.socket)
        client.run("gemm", random(2, 2), random(2, 2))
        assert Path("/proc/self/maps").read_text().count("kiln-shared") == mappings
        del client
        assert os.listdir("/proc/self/fd") == before
    finally:
        gc.enable()
