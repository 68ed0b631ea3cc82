"""`kiln tenants`, `kiln weights` and `kiln evict`, with tenants that stay connected."""

import grp
import json
import os
import re
import signal
import subprocess
import sys
import unicodedata

import kiln
import numpy as np
import pytest
from private_daemon import KILN, private_daemon

NOBODY = 65534
SETTINGS = """
[daemon]
group = {group}
[tenant ann]
sharing_group = lab
publish_to_group = yes
device_memory = 8 MiB
weight = 3
[tenant bob]
sharing_group = lab
users = {own}, 65534
[tenant cy]
[weights base]
file = {file}
tenants = cy
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    file = tmp_path_factory.mktemp("weights") / "base.bin"
    file.write_bytes(b"base" * 256)
    group = grp.getgrgid(NOBODY if os.geteuid() == 0 else os.getegid()).gr_name
    with private_daemon(settings=SETTINGS.format(file=file, group=group, own=os.geteuid())) as running:
        running.socket.parent.chmod(0o755)
        yield running


@pytest.fixture
def join(site):
    """Connects as a tenant. Afterwards the daemon is left with no client and an empty cache."""
    clients = []

    def connect(tenant, **options):
        clients.append(kiln.connect(site.socket, tenant=tenant, timeout=120, **options))
        return clients[-1]

    yield connect
    site.run(KILN, "evict", "pid", str(os.getpid()))
    for client in clients:
        client.close()
    site.kiln("evict", "cache")


def ask(site, *words):
    return json.loads(site.kiln(*words, "--json"))


def refusal(site, *words, status=1):
    result = site.run(KILN, *words)
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    return result.stderr


def rows(text):
    return [re.split(r" {2,}", line.strip()) for line in text.splitlines()]


def tenant_named(site, name):
    return next(each for each in ask(site, "tenants")["tenants"] if each["name"] == name)


def assert_served(client):
    values = np.arange(1, 7, dtype=np.float32)
    np.testing.assert_array_equal(client.run("add", values, values).numpy(), 2 * values)


def test_tenants_and_weights_add_up(site, join):
    ann, bob, data = join("ann", service_class="batch"), join("bob"), b"w" * (1 << 20)
    held = [ann.weights_buffer(data), bob.weights_buffer(data), bob.weights_buffer(data)]
    held += [ann.device_buffer(1 << 19), ann.shared_buffer(8192)]
    held[0].publish("model", "lab")
    assert_served(bob)
    table = rows(site.kiln("tenants"))
    assert table[0] == [
        "TENANT",
        "USER",
        "WEIGHT",
        "PRIVATE",
        "SHARED",
        "DEVICE",
        "HOST",
        "JOBS",
        "TIME",
        "WAIT",
    ]
    by_name = {row[0]: row for row in table}
    assert by_name["ann"][2:7] == ["3", "512.0 KiB", "1.0 MiB", "1.5 MiB / 8.0 MiB", "8.0 KiB"]
    assert int(by_name["bob"][7]) == tenant_named(site, "bob")["jobs"] > 0
    assert re.fullmatch(r"[\d.]+ [num]?s", by_name["bob"][9])
    assert by_name[str(tenant_named(site, "ann")["clients"][0]["id"])][3:5] == [str(os.getpid()), "batch"]

    base, model = ask(site, "weights")["copies"]
    assert model["holders"] == [{"tenant": "bob", "buffers": 2}, {"tenant": "ann", "buffers": 1}]
    assert model["saved_bytes"] == ask(site, "status")["stats"]["weights_saved_bytes"] == 2 << 20
    assert rows(site.kiln("weights"))[1:] == [
        [str(base["id"]), "1.0 KiB", "preloaded", "0 B", "-", "base"],
        [str(model["id"]), "1.0 MiB", "in_use", "2.0 MiB", "bob x2, ann", "model (ann), model (group lab)"],
        [""],
        ["1.0 MiB stored, 0 B of it cached; 2.0 MiB saved by sharing"],
    ]


def test_names_are_harmless_and_aligned(site, join):
    cy = join("cy")
    weights = cy.weights_buffer(b"1234")
    weights.publish("a\x1b[2J\n\x9b\u202e")
    cy.connection.call(cy.connection.library.weights_publish, weights._handle, b"\xff\xe4", None)
    code = (
        "import kiln, pathlib, sys; pathlib.Path('/proc/self/comm').write_text('模型\\x1b[m');"
        "c = kiln.connect(sys.argv[1], tenant='cy'); print(flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-Xutf8", "-c", code, site.socket], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        outputs = [
            site.kiln(command, *form) for command in ("weights", "tenants") for form in ([], ["--json"])
        ]
        other.communicate(b"\n")
    assert r"a\x1b[2J\x0a\xc2\x9b\xe2\x80\xae (cy), \xff\xe4 (cy)" in outputs[0]
    assert r"模型\x1b[m" in outputs[2]
    assert not [each for each in "".join(outputs) if unicodedata.category(each)[0] == "C" and each != "\n"]
    assert r"\xff\xe4" in [row.get("name") for row in cy.query("weights")["weights"]]
    heading, *lines = outputs[2].split("\n\n")[1].splitlines()
    edge = heading.index("PID") + 3
    assert all(line[edge - 1].isdigit() and line[edge] == " " for line in lines)


def test_more_copies_than_one_reply_holds(site, join):
    cy = join("cy")
    held = [cy.weights_buffer(number.to_bytes(4, "little")) for number in range(750)]
    ids = [copy["id"] for copy in ask(site, "weights")["copies"]]
    assert "next" in cy.query("copies")
    assert (len(ids), ids) == (1 + len(held), sorted(set(ids)))


def test_evicting_a_tenant_ends_its_connections_alone(site, join):
    anns, bob = [join("ann"), join("ann")], join("bob")
    held = [each.device_buffer(1 << 20) for each in anns]
    answer = ask(site, "evict", "tenant", "ann")
    assert (answer["connections"], answer["lingering"]) == (2, 0)
    assert [(each["tenant"], each["pid"]) for each in answer["evicted"]] == [("ann", os.getpid())] * 2
    assert tenant_named(site, "ann")["device_memory"]["used"] == 0
    for buffer in held:
        with pytest.raises(kiln.EvictedError, match=rf"evicted by uid {os.geteuid()} \(kiln, pid") as end:
            buffer.read()
        assert end.value.status == kiln.Status.EVICTED
    assert_served(bob)
    assert "not_found: no other connection belongs to a tenant 'ann'" in refusal(
        site, "evict", "tenant", "ann"
    )
    assert_served(join("ann"))


def test_evicting_one_connection_or_a_stopped_process(site, join):
    older, newer = join("cy"), join("cy")
    newest = tenant_named(site, "cy")["clients"][0]["id"]
    assert site.kiln("evict", "connection", str(newest)).endswith("Evicted 1 connection.\n")
    with pytest.raises(kiln.EvictedError, match=f"connection {newest} of tenant cy"):
        newer.device_buffer(64)
    code = (
        "import kiln, os, signal, sys; b = kiln.connect(sys.argv[1], tenant='cy').device_buffer(4096);"
        "os.kill(os.getpid(), signal.SIGSTOP); b.read()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", code, site.socket], stderr=subprocess.PIPE, text=True
    ) as other:
        os.waitpid(other.pid, os.WUNTRACED)
        try:
            assert ask(site, "evict", "pid", str(other.pid))["lingering"] == 0
            assert tenant_named(site, "cy")["device_memory"]["used"] == 0
        finally:
            other.send_signal(signal.SIGCONT)
        assert "was evicted by" in other.communicate()[1]
    assert_served(older)


def test_only_cached_weights_are_evicted(site, join):
    ann, bob, cy = join("ann"), join("bob"), join("cy")
    held = [ann.weights_buffer(b"same"), bob.weights_buffer(b"same"), cy.attach("base")]
    spare = [cy.weights_buffer(b"x" * size) for size in (100, 200, 300, 400)]
    for buffer, name in (held[0], "twice"), (spare[0], "twice"), (spare[1], "once"):
        buffer.publish(name)
    for buffer in spare:
        buffer.release()
    ids = {copy["bytes"]: str(copy["id"]) for copy in ask(site, "weights")["copies"]}
    assert f"in_use: weights {ids[4]} are held by bob, ann" in refusal(site, "evict", "weights", "twice")
    assert "preloaded by [weights base], and held by cy" in refusal(site, "evict", "weights", ids[1024])
    assert ask(site, "evict", "weights", "once") == {"copies": 1, "bytes": 200, "kept": 0}
    with pytest.raises(kiln.NotFoundError):
        cy.attach("once")
    assert site.kiln("evict", "weights", ids[300]) == "Evicted 1 cached copy of weights: 300 B.\n"
    assert f"no stored weights have the id {ids[300]}" in refusal(site, "evict", "weights", ids[300])
    assert "no stored weights are named 'once'" in refusal(site, "evict", "weights", "once")
    assert ask(site, "evict", "cache") == {"copies": 2, "bytes": 500, "kept": 2}
    assert ask(site, "status")["stats"]["weights_stored_bytes"] == 1028
    assert [bytes(buffer.read()[:4]) for buffer in held] == [b"same", b"same", b"base"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can run a client as another user")
def test_another_user_sees_its_own_and_evicts_nothing(site, join):
    def as_bob(*words):
        command, environment = [KILN, "--socket", site.socket, *words], os.environ | {"KILN_TENANT": "bob"}
        return subprocess.run(
            command, user=NOBODY, group=NOBODY, env=environment, capture_output=True, text=True, cwd="/"
        )

    ann, cy = join("ann"), join("cy")
    held = [ann.weights_buffer(b"of the group"), cy.weights_buffer(b"secret")]
    held[0].publish("own")
    held[0].publish("common", "lab")
    try:
        tenants = json.loads(as_bob("tenants", "--json").stdout)["tenants"]
    except PermissionError:
        pytest.skip("another user cannot reach this build")
    assert [each["name"] for each in tenants] == ["bob"]
    (copy,) = json.loads(as_bob("weights", "--json").stdout)["copies"]
    assert (copy["bytes"], copy["holder_count"], copy["holders"]) == (12, 0, [])
    assert (copy["name_count"], copy["names"]) == (1, [{"name": "common", "scope": "group", "owner": "lab"}])
    for words in ["tenant", "ann"], ["pid", str(os.getpid())], ["weights", "own"], ["cache"]:
        assert "permission_denied" in as_bob("evict", *words).stderr
    assert_served(ann)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("evict", "say what to evict"),
        ("evict ann", "say what to evict"),
        ("evict tenant", "takes one value, but got 0"),
        ("evict cache all", "takes no value"),
        ("evict pid 0", "a number above 0, not '0'"),
        ("evict connection 7x", "not '7x'"),
        ("evict pid " + "9" * 30, "a number above 0"),
        ("tenants ann", "takes no 'ann'"),
        ("weights base", "takes no 'base'"),
    ],
)
def test_misuse_exits_2(site, line, cause):
    assert cause in refusal(site, *line.split(), status=2)
