import json
import os
import re
import socket
import struct
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest
from monitoring import LISTENING, MANUAL, dial, eventually, example, get, port_of, run_as, scrape, tool
from private_daemon import BUILD, TIMEOUT_S, private_daemon

STRANGER = 70001
GROUP = f"group = {STRANGER}\n" if os.geteuid() == 0 else ""


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """A daemon that has had known jobs, each on a new connection. Tests add none."""
    with (
        private_daemon(
            settings=f"{LISTENING}{GROUP}[tenant ann]\ndevice_memory = 1 GiB\n[tenant bob]\n"
        ) as daemon,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.chdir(tmp_path_factory.mktemp("jobs"))
        for _ in range(3):
            assert run_as(daemon, "ann", "gemm", "a=x.npy", "b=x.npy") == 0
        assert run_as(daemon, "bob", "relu", "x=x.npy") == 0
        np.save("ids.npy", np.array([9], np.int32))
        assert run_as(daemon, "bob", "embedding", "weight=x.npy", "ids=ids.npy") == 1
        assert run_as(daemon, "bob", "gemm", "a=x.npy", "b=x.npy", "variant=none") == 1
        assert run_as(daemon, "eve", "relu", "x=x.npy") == 1
        daemon.kiln("reload")
        yield daemon


@pytest.fixture(scope="module")
def port(watched):
    return port_of(watched)


def test_counts_are_exact_and_outlast_connections(port):
    found = scrape(port)
    assert {
        name: value
        for name, value in found.items()
        if re.match(r"kiln_\w*(jobs|errors)_total\{(?!source=\"request)", name)
    } == {
        'kiln_jobs_total{result="ok"}': 4,
        'kiln_jobs_total{result="error"}': 2,
        'kiln_errors_total{source="job",status="bad_index"}': 1,
        'kiln_errors_total{source="job",status="bad_variant"}': 1,
        'kiln_errors_total{source="connection",status="permission_denied"}': 1,
        'kiln_tenant_jobs_total{tenant="ann",op="gemm"}': 3,
        'kiln_tenant_jobs_total{tenant="bob",op="relu"}': 1,
        'kiln_tenant_jobs_total{tenant="bob",op="embedding"}': 1,
        'kiln_tenant_jobs_total{tenant="bob",op="(refused)"}': 1,
        'kiln_tenant_errors_total{tenant="bob",status="bad_index"}': 1,
        'kiln_tenant_errors_total{tenant="bob",status="bad_variant"}': 1,
    }
    ann = 'tenant="ann",op="gemm"'
    for histogram in ("kiln_tenant_queue_seconds", "kiln_tenant_run_seconds"):
        assert found[f"{histogram}_count{{{ann}}}"] == found[f'{histogram}_bucket{{{ann},le="+Inf"}}'] == 3
        assert found[f'{histogram}_count{{tenant="bob",op="(refused)"}}'] == 0
    assert (
        0
        < found[f"kiln_tenant_device_seconds_total{{{ann}}}"]
        <= found[f"kiln_tenant_run_seconds_sum{{{ann}}}"]
    )
    assert 0 < found["kiln_device_busy_seconds_total"] < found["kiln_uptime_seconds"]
    assert found['kiln_tenant_quota_bytes{tenant="ann",quota="device_memory"}'] == 1 << 30
    assert (found['kiln_reloads_total{result="ok"}'], found['kiln_health{state="ready"}']) == (1, 1)


def test_the_manual_has_each_metric_once(port):
    served = re.findall(r"^# TYPE (\w+) (\w+)$", get(port, "/metrics")[1], re.MULTILINE)
    assert sorted(re.findall(r"^\| `(kiln_\w+)` \| (\w+) \|", MANUAL.read_text(), re.MULTILINE)) == sorted(
        served
    )
    used = set(re.findall(r"kiln_\w+", example("yaml", "alert:")))
    assert {name.removesuffix("_bucket") for name in used} <= {name for name, _ in served}


def test_promtool_accepts_the_metrics_and_the_rules(port):
    Path("rules.yml").write_text(example("yaml", "alert:"))
    subprocess.run(
        [tool("promtool"), "check", "metrics"], input=get(port, "/metrics")[1], text=True, check=True
    )
    subprocess.run([tool("promtool"), "check", "rules", "--lint-fatal", "rules.yml"], check=True)


def test_prometheus_scrapes_it(port):
    settings = example("yaml", "scrape_configs").replace("9464", str(port))
    Path("prometheus.yml").write_text(f"global: {{scrape_interval: 1s}}\n{settings}")
    command = [
        tool("prometheus"),
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--web.listen-address=127.0.0.1:0",
    ]
    with Path("log").open("w") as log, subprocess.Popen(command, stderr=log) as prometheus:

        def logged(pattern):
            assert prometheus.poll() is None, Path("log").read_text()
            return re.search(pattern, Path("log").read_text())

        def ask(query):
            return json.loads(get(api, f"/api/v1/query?query={query}")[1])["data"]["result"]

        try:
            eventually(lambda: logged("Server is ready"))
            api = int(eventually(lambda: logged(r'Listening on" address=127.0.0.1:(\d+)'))[1])
            jobs = eventually(lambda: ask("sum(kiln_tenant_jobs_total)by(tenant)"))
            assert {row["metric"]["tenant"]: row["value"][1] for row in jobs} == {"ann": "3", "bob": "3"}
            assert (
                0
                < float(
                    ask("histogram_quantile(0.5,sum(kiln_tenant_run_seconds_bucket)by(le))")[0]["value"][1]
                )
                <= 60
            )
        finally:
            prometheus.kill()


def test_nngcat_asks_as_the_manual_says(watched):
    path = f"PATH={Path(tool('nngcat')).parent}:{os.environ['PATH']}"
    result = watched.run("env", path, "bash", "-ec", example("sh", "nngcat"))
    assert re.search(r"status.ready.*kiln_tenant_jobs_total.*ann.gemm", result.stdout, re.DOTALL), (
        result.stderr
    )


def test_pynng_asks_as_the_manual_says(watched):
    pytest.importorskip("pynng")
    pytest.importorskip("msgpack")
    result = watched.run(sys.executable, "-c", example("python", "pynng"))
    assert result.stdout.startswith("ready []\n"), result.stderr
    assert "\nann gemm 3\n" in result.stdout


@contextmanager
def as_stranger():
    os.setegid(STRANGER)
    os.seteuid(STRANGER)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)


def stranger_socket(stack, path, kind=socket.SOCK_STREAM):
    peer = stack.enter_context(socket.socket(socket.AF_UNIX, kind))
    with as_stranger():
        peer.connect(str(path))
    return peer


def requester(peer, msgpack):
    """Speaks NNG's REQ on a connected socket."""
    peer.sendall(b"\0SP\0\0\x30\0\0")
    peer.recv(8, socket.MSG_WAITALL)

    def ask(**request):
        body = msgpack.packb(request)
        peer.sendall(struct.pack(">BQI", 1, len(body) + 4, 1 << 31) + body)
        _, size, _ = struct.unpack(">BQI", peer.recv(13, socket.MSG_WAITALL))
        return msgpack.unpackb(peer.recv(size - 4, socket.MSG_WAITALL))

    return ask


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_sees_only_its_own_tenant(watched):
    msgpack = pytest.importorskip("msgpack")
    watched.socket.parent.chmod(0o711)
    with ExitStack() as stack:
        tenant = stranger_socket(stack, watched.socket / "tenant.sock", socket.SOCK_SEQPACKET)
        tenant.send(msgpack.packb({"min_protocol": 1, "max_protocol": 1}))
        welcome, descriptors, _, _ = socket.recv_fds(tenant, 1024, 2)
        for descriptor in descriptors:
            stack.callback(os.close, descriptor)
        for name in (msgpack.unpackb(welcome)["result"]["endpoint"], "control.sock"):
            ask = requester(stranger_socket(stack, watched.socket / name), msgpack)
            (own,) = ask(request="query", topic="tenants")["result"]["tenants"]
            assert (own["name"], own["uid"], own["clients"][0]["pid"]) == (
                f"uid:{STRANGER}",
                STRANGER,
                os.getpid(),
            )
            metrics = ask(request="query", topic="metrics")["result"]["metrics"].values()
            assert {
                sample[0]
                for metric in metrics
                if "tenant" in metric["labels"]
                for sample in metric["samples"]
            } == {own["name"]}
            assert ask(request="trace", action="start")["error"] == "permission_denied"


def response(port, request):
    with dial(port) as peer:
        peer.sendall(request)
        peer.shutdown(socket.SHUT_WR)
        return peer.makefile("rb").read()


@pytest.mark.parametrize(
    ("request_text", "status", "ending"),
    [
        (b"GET /healthz?x=1 HTTP/1.0\n\n", 200, b"\r\n\r\nready\n"),
        (b"HEAD /metrics HTTP/1.1\r\n\r\n", 200, b"close\r\n\r\n"),
        (b"GET /metrics/ HTTP/1.1\r\n\r\n", 404, b"/metrics\n"),
        (b"POST /metrics HTTP/1.1\r\nContent-Length: 9000\r\n\r\n" + bytes(9000), 405, b"HEAD\n"),
        (b"GET /metrics\r\n\r\n", 400, b"request\n"),
        (b"\0\xff\n\n", 400, b"request\n"),
        (b"GET /healthz HTTP/1.1\r\nX: " + b"x" * 20000 + b"\r\n\r\n", 431, b"8192 bytes\n"),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_requests_good_and_bad(port, request_text, status, ending):
    text = response(port, request_text)
    assert text.startswith(b"HTTP/1.1 %d " % status)
    assert text.endswith(ending)


def test_silent_peers_give_way(port):
    with ExitStack() as stack:
        silent = [stack.enter_context(dial(port)) for _ in range(40)]
        silent[-1].sendall(b"GET /hea")
        assert get(port, "/healthz") == (200, "ready\n")
        assert [peer.recv(1) for peer in silent[:25]] == [b""] * 25
        silent[-1].sendall(b"lthz HTTP/1.1\r\n\r\n")
        assert silent[-1].makefile("rb").read().endswith(b"ready\n")


@pytest.mark.skipif(
    not os.environ.get("KILN_TEST_FULL"), reason="it waits ten seconds; see ./run test --full"
)
def test_an_idle_peer_is_sent_away(port):
    with dial(port) as peer:
        assert peer.recv(1) == b""


def test_an_endless_request_is_cut_off(port):
    with dial(port) as peer, pytest.raises(ConnectionError):
        peer.sendall(bytes(64 << 20))


def start_with(settings):
    Path("kilnd.conf").write_text(settings)
    command = [BUILD / "server/kilnd", "--config", "kilnd.conf", "--device", "cpu", "--socket", "socket"]
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S)


def test_the_listener_is_opt_in_and_its_mistakes_are_named(daemon, port):
    assert json.loads(daemon.kiln("status", "--json"))["health"]["metrics_address"] == ""
    assert (
        "kilnd.conf:2: metrics_listen is 'host:1'; it must be a port"
        in start_with("[daemon]\nmetrics_listen = host:1\n").stderr
    )
    taken = start_with(f"[daemon]\nmetrics_listen = {port}\n")
    assert taken.returncode == 1
    assert f"metrics_listen: cannot listen on 127.0.0.1:{port}: address already in use" in taken.stderr


def test_a_name_that_needs_escaping_never_becomes_a_label():
    name = 'a"b\\c\x1b[2J\n'
    assert "it must be at most 63 letters" in start_with('[tenant a"b\\c]\nweight = 2\n').stderr
    with private_daemon(settings=LISTENING) as daemon:
        assert run_as(daemon, name, "relu", "x=x.npy") == 1
        assert set(re.findall(r'tenant="(.*?)"', get(port_of(daemon), "/metrics")[1])) == {
            f"uid:{os.geteuid()}"
        }


@pytest.mark.parametrize(("cause", "state"), [("variant_disabled", "disabled"), ("library_absent", "absent")])
def test_fallbacks_and_health(cause, state):
    np.save("a.npy", np.ones((300, 300), np.complex128))
    on_trial = "blas_openblas" if state == "disabled" else None
    with private_daemon(
        "cpu", {"KILN_OPENBLAS": "absent.so"}, settings=LISTENING, on_trial=on_trial
    ) as daemon:
        port = port_of(daemon)
        assert run_as(daemon, "", "relu", "x=x.npy") == run_as(daemon, "", "gemm", "a=a.npy", "b=a.npy") == 0
        found = scrape(port)
        assert {
            name: value
            for name, value in found.items()
            if value and re.match("kiln_(fallbacks|variant)", name)
        } == {
            f'kiln_fallbacks_total{{cause="{cause}"}}': 1,
            f'kiln_variant_unavailable{{variant="blas_openblas",state="{state}"}}': 1,
        }
        status, text = get(port, "/healthz")
        assert status == 200
        assert text.startswith("degraded\nblas_openblas is disabled: " if on_trial else "ready\n")


def test_draining_is_unavailable():
    holding = "drain_ms = 3600000\n[dispatch]\nmerge_quorum = 3\nmerge_wait_us = 60000000\n"
    with private_daemon(settings=f"{LISTENING}metrics_tenants = no\n{holding}") as daemon:
        port = port_of(daemon)
        command = ["env", f"KILN_SOCKET={daemon.socket}", BUILD / "client/examples/merge", "2", "64", "1"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL), dial(port):
            eventually(lambda: scrape(port)['kiln_plan_lookups_total{result="miss"}'])
            assert not [name for name in scrape(port) if "tenant" in name]
            daemon.process.terminate()
            eventually(lambda: get(port, "/healthz") == (503, "draining\nthe kiln daemon is shutting down\n"))
            daemon.process.terminate()
            daemon.process.wait(TIMEOUT_S)
