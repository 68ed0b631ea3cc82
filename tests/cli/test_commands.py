"""The command line itself, `ops`, `status` and `bench`."""

import json
import re

import pytest
from private_daemon import KILN, ROOT, private_daemon

REFERENCE_MARK = "<!-- The rest of this page is the output of `kiln ops --markdown`. -->\n\n"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "no command given"),
        ("launch", "unknown command 'launch'"),
        ("status --colour", "unknown option '--colour'"),
        ("status -qx", "unknown option '-q'"),
        ("status --socket", "--socket needs a value"),
        ("status --markdown", "status has no option --markdown"),
        ("status now", "'now'"),
        ("ops gemm linear", "one op at most"),
        ("ops --json --markdown", "choose one"),
        ("run", "name an op"),
        ("run a=a.npy", "name an op"),
        ("run gemm a.npy", "expected KEY=VALUE, not 'a.npy'"),
        ("run gemm alpha=1 alpha=2", "alpha is given twice"),
        ("run gemm " + " ".join(f"k{i}=1" for i in range(129)), "129 keys are given; the limit is 128"),
        ("bench quick", "'quick' is not gemm"),
        ("bench 8x8", "expected MxNxK"),
        ("bench 8x0x8", "expected MxNxK"),
        ("bench 100000x100000x100000", "the limit is 2147483648"),
        ("bench 8x8x8 --dtype i8", "not 'i8'"),
        ("bench --seconds nan", "not 'nan'"),
        ("bench startup 8x8x8", "too many shapes"),
    ],
    ids=lambda text: text[:30],
)
def test_misuse_exits_2(refusal, line, cause):
    assert cause in refusal(*line.split(), status=2)


@pytest.mark.parametrize("line", ["status", "ops", "bench", "run gemm a=a.npy"])
def test_socket_option_wins_and_no_daemon_is_an_error(refusal, line):
    message = refusal(*line.split(), "--socket", "elsewhere")
    assert "no_daemon" in message
    assert "elsewhere" in message


def test_unwritable_output_is_an_error(daemon):
    result = daemon.run("sh", "-c", '"$0" ops >/dev/full', KILN)
    assert result.returncode == 1
    assert "cannot write to standard output" in result.stderr


def test_status(daemon):
    report = json.loads(daemon.kiln("status", "--json"))
    assert (report["health"]["status"], report["health"]["pid"]) == ("ready", daemon.process.pid)
    assert daemon.kiln("--version") == f"kiln {report['health']['version']}\n"
    text = daemon.kiln("status")
    assert re.match(r"status +ready\n", text)
    assert report["device"]["name"] in text
    assert (
        "\nmerging    {merged_runs} runs merged; {passes} passes".format(**report["stats"]["merging"]) in text
    )
    assert report["device"]["variants"]
    for variant in report["device"]["variants"]:
        assert re.search(rf"^{variant['name']} +{variant['state']} ", text, re.MULTILINE)


def test_status_fails_once_the_daemon_stops():
    with private_daemon() as own:
        own.process.terminate()
        own.process.wait()
        result = own.run(KILN, "status")
    assert result.returncode == 1
    assert "no_daemon" in result.stderr


def test_ops(daemon, refusal):
    ops = json.loads(daemon.kiln("ops", "--json"))["ops"]
    assert [line.split()[0] for line in daemon.kiln("ops").splitlines()] == [op["name"] for op in ops]
    assert {"gemm", "linear"} <= {op["name"] for op in ops}
    for op in ops:
        assert json.loads(daemon.kiln("ops", op.get("alias", op["name"]), "--json")) == op
        details = daemon.kiln("ops", op["name"])
        for key in op["operands"] + op["params"]:
            assert f"\n  {key['name']} " in details
            assert key["summary"] in details
    assert "unknown_op" in refusal("ops", "matmul")


def test_reference_page_is_current(daemon):
    """docs/development.md has the command that refreshes it."""
    reference = (ROOT / "docs/ops.md").read_text().split(REFERENCE_MARK)[1]
    assert reference.strip() == daemon.kiln("ops", "--markdown").strip()


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
def test_bench_gemm(daemon, dtype):
    lines = daemon.kiln("bench", "3x200x129", "70X64X96", "--dtype", dtype, "--seconds", "0.01").splitlines()
    rows = [line.split() for line in lines[2:]]
    assert [row[:4] + row[7:] for row in rows] == [
        [dtype, "3", "200", "129", "ok"],
        [dtype, "70", "64", "96", "ok"],
    ]
    for row in rows:
        m, n, k, microseconds, tflops, gbs = map(float, row[1:7])
        size = (m * k + n * k + m * n) * (4 if dtype == "f32" else 2)
        assert tflops == pytest.approx(2 * m * n * k / microseconds / 1e6, rel=0.1, abs=0.001)
        assert gbs == pytest.approx(size / microseconds / 1e3, rel=0.1, abs=0.1)


def test_bench_reports_a_refused_job(daemon):
    result = daemon.run(KILN, "bench", "8x8x8", "--variant", "imaginary")
    assert result.returncode == 1
    assert "bad_variant" in result.stderr


def test_bench_latency(daemon):
    text = daemon.kiln("bench", "latency", "--seconds", "0.05")
    median, tail = re.search(r"back to back +p50 +([\d.]+) µs +p99 +([\d.]+) µs", text).groups()
    assert 0 < float(median) <= float(tail)
    assert re.search(r"after an idle second +p50 +[\d.]+ µs", text)


def test_bench_startup_hands_its_socket_to_the_new_client(daemon):
    command = ("env", "KILN_SOCKET=no-daemon", KILN, "bench", "startup", "--seconds", "0.05")
    result = daemon.run(*command, "--socket", daemon.socket)
    assert (result.returncode, result.stderr) == (0, "")
    assert float(re.search(r"first checked result: p50 ([\d.]+) ms", result.stdout)[1]) > 0
    assert float(re.search(r"resident memory: ([\d.]+) MiB", result.stdout)[1]) > 0
    assert re.search(r"when idle: [\d.]+% of a core", result.stdout)
