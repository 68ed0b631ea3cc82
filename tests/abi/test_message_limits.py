"""Messages past each kind of stated limit are refused, by name, by a daemon whose memory is capped."""

import os
import re
import resource
from pathlib import Path

import msgpack
import pytest
from private_daemon import private_daemon
from transcript import JOB, decode_entry
from wire import ENTRY_HEADER, FRAME, ClientEnd

HEADROOM = 512 << 20


@pytest.fixture(scope="module")
def capped_daemon(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    with private_daemon(
        "cpu", settings=f"[daemon]\nrestart_limit = 0\n[device]\ncpu_isa = generic\nsite_tables = {site}\n"
    ) as daemon:
        used = (
            int(re.findall(r"VmSize:\s*(\d+)", Path(f"/proc/{daemon.process.pid}/status").read_text())[0])
            << 10
        )
        before = resource.prlimit(daemon.process.pid, resource.RLIMIT_AS)
        resource.prlimit(daemon.process.pid, resource.RLIMIT_AS, (used + HEADROOM, before[1]))
        yield daemon, site
        resource.prlimit(daemon.process.pid, resource.RLIMIT_AS, before)


@pytest.fixture
def connection(capped_daemon):
    end = ClientEnd(capped_daemon[0].socket)
    end.greet(msgpack.packb({"min_protocol": 1, "max_protocol": 1}))
    yield end
    for each in (end.control, end.bell, end.tenant):
        each.close()
    capped_daemon[0].kiln("status")


def refusal_of(connection, request):
    reply = msgpack.unpackb(
        connection.request(request if isinstance(request, bytes) else msgpack.packb(request), None)[0]
    )
    return f"{reply['error']}: {reply['message']}"


PROGRAM = {
    "request": "load_program",
    "size": 8,
    "max_rows": 1,
    "ops": 1,
    "temporaries": 0,
    "first_temporary": 1 << 62,
}
REQUESTS = {
    "depth": (b"\x81\xa1a" * 10_000 + b"\xc0", "limit_exceeded: .*16"),
    "values": ({"a": [0] * 20_000}, "limit_exceeded: .*16384"),
    "claimed items": (b"\x81\xa1a\xdd\xff\xff\xff\xff", "bad_message: .*4294967295"),
    "claimed bytes": (b"\x81\xa1a\xc6\xff\xff\xff\xff", "bad_message"),
    "name": ({"request": "x" * 64}, "limit_exceeded: .*63"),
    "weights name": ({"request": "attach", "name": "x" * 256}, "limit_exceeded: .*255"),
    "buffer": (
        {"request": "create", "kind": "device", "size": 1 << 60},
        "out_of_memory: .*1152921504606846976",
    ),
    "weights": (
        {"request": "create", "kind": "weights", "size": 1 << 60},
        "out_of_memory: .*1152921504606846976",
    ),
    "ops": (PROGRAM | {"ops": 1 << 40}, "limit_exceeded: .*8192"),
    "temporaries": (PROGRAM | {"temporaries": 1 << 40}, "limit_exceeded: .*8192"),
    "rows": (PROGRAM | {"max_rows": 1 << 40}, "limit_exceeded: .*16777216"),
    "recording": (PROGRAM | {"size": 1 << 40}, "limit_exceeded: .*8388608"),
}


@pytest.mark.parametrize("case", REQUESTS)
def test_requests(connection, case):
    request, pattern = REQUESTS[case]
    assert re.match(pattern, refusal_of(connection, request))


def test_a_frame_that_claims_a_terabyte_is_cut_off(connection):
    connection.control.sendall(FRAME.pack(1, 1 << 40, 0)[:-4])
    assert connection.control.recv(1) == b""


@pytest.mark.parametrize(
    ("shape", "params", "message"),
    [
        ([1] * 9, {}, "8"),
        ([1 << 31], {}, "2147418112"),
        ([1 << 30, 1 << 30], {}, "2\\^40|1099511627776"),
        ([1], {"dim": [0] * 65}, "64"),
        ([1], {"dim": "0" * 256}, "255"),
    ],
    ids=["axes", "axis", "elements", "list", "text"],
)
def test_jobs(connection, shape, params, message):
    created = connection.request(msgpack.packb({"request": "create", "kind": "device", "size": 64}), None)[0]
    view = {
        "buffer": msgpack.unpackb(created)["result"]["buffer"],
        "offset": 0,
        "dtype": 3,
        "shape": shape,
        "strides": [0] * len(shape),
    }
    body = msgpack.packb({"op": "sum", "operands": {"x": view}, "params": params})
    completion = decode_entry(connection.submit(ENTRY_HEADER.pack(len(body), JOB, 0) + body))
    assert completion["status"] != 0
    assert re.search(message, completion["message"])


@pytest.mark.parametrize(
    ("content", "size", "message"),
    [("", 1 << 33, "limit of 4194304 bytes"), ("[" * 100_000, 0, "maximum parsing depth")],
    ids=["size", "depth"],
)
def test_tables(capped_daemon, connection, content, size, message):
    table = capped_daemon[1] / "cpu.json"
    table.write_text(content)
    os.truncate(table, size or len(content))
    assert message in refusal_of(connection, {"request": "reload"})
