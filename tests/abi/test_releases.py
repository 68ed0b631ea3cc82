"""Today's build keeps what each release promised."""

import json
import os
import struct
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import msgpack
import pytest
from private_daemon import private_daemon
from surface import PLAIN_CPU, RELEASES, SCENARIO, library_lines, op_lines, read_lines, setting_lines
from transcript import DEADLINE, RUN, decode, decode_file, is_recording, read_exchanges, split_recording
from wire import ENTRY_HEADER, ClientEnd, DaemonEnd

IDS = ("buffer", "program")
# Of these only the type is promised, and of the reports' results only the keys and types.
INCIDENTAL = {"message", "version", "endpoint", "spin_us", "deadline", "max_protocol"}
REPORTS = {"query", "explain", "reload", "describe_program", "trace", "evict_weights"}
KEYED_BY_DATA = {"variants", "when", "launch", "keys", "op_names"}

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def kind_of(item):
    """Which events a trace holds depends on timing."""
    return item.get("kind") if isinstance(item, dict) and "connection" in item else None


def losses(old, new, exact, path=""):
    """The places where `new` does not say what `old` did. It may say more, unless that begins with '!'."""
    key = path.rpartition(".")[2]
    if type(old) is not type(new):
        yield f"{path} was {old!r}, and is {new!r}"
    elif isinstance(old, dict):
        yield from (f"{path}.{name} is new" for name in new if name.startswith("!") and name not in old)
        for name in old if exact or key not in KEYED_BY_DATA else ():
            yield from losses(
                old[name], new.get(name, ...), exact and name not in INCIDENTAL, f"{path}.{name}"
            )
    elif isinstance(old, list) and not exact:
        for item in old:
            alike = [each for each in new if kind_of(each) == kind_of(item)]
            yield from min(
                (list(losses(item, each, False, f"{path}[]")) for each in alike), key=len, default=[]
            )
    elif isinstance(old, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from losses(*pair, True, f"{path}[{index}]")
    elif exact and old != new:
        yield f"{path} was {old!r}, and is {new!r}"


class Renumbering:
    """A daemon need not give out the ids that the recorded one did. While it does, no byte is changed."""

    def __init__(self):
        self.ids = {}

    def learn(self, old, new):
        self.ids |= {(key, old[key]): new.get(key) for key in IDS if key in old}

    def value(self, value, key=None):
        if isinstance(value, dict):
            return {name: self.value(each, name) for name, each in value.items()}
        return self.ids.get((key, value), value) if key in IDS else value

    def message(self, message):
        value = msgpack.unpackb(message)
        return message if self.value(value) == value else msgpack.packb(self.value(value))

    def entry(self, entry):
        _, kind, flags = ENTRY_HEADER.unpack_from(entry)
        start = ENTRY_HEADER.size + (8 if flags & DEADLINE else 0)
        if kind == RUN:
            program, rows = struct.unpack_from("=Qq", entry, start)
            return entry[:start] + struct.pack("=Qq", self.value(program, "program"), rows)
        body = entry[ENTRY_HEADER.size : start] + self.message(entry[start:])
        return ENTRY_HEADER.pack(len(body), kind, flags) + body

    def exchange(self, old):
        if not is_recording(old):
            return replace(old, sent=(self.entry if old.kind == "entry" else self.message)(old.sent))
        file = b"".join(map(self.entry, split_recording(old.file)))
        sent = (
            old.sent if file == old.file else msgpack.packb(msgpack.unpackb(old.sent) | {"size": len(file)})
        )
        return replace(old, sent=sent, file=file, file_after=file)


@pytest.fixture(scope="module")
def daemon():
    with private_daemon("cpu") as running:
        yield running


def missing(pins, lines):
    pinned = read_lines(pins)
    assert pinned
    return sorted(set(pinned) - set(lines))


def test_the_first_release_is_pinned():
    assert RELEASES[0].name == "0.1"


@pytest.mark.parametrize(
    ("new", "exact", "lost"),
    [
        ({"a": 1, "b": [{"c": "x", "d": 0}], "e": 5}, True, []),
        ({"a": 2, "b": [{"d": 0}, {"c": "y"}]}, False, []),
        ({"a": 2, "b": [{"c": "x"}]}, True, [".a was 1, and is 2"]),
        ({"a": 1.0, "b": [{"c": "x"}]}, False, [".a was 1, and is 1.0"]),
        ({"a": 1, "b": [{"d": 0}]}, False, [".b[].c was 'x', and is Ellipsis"]),
        ({"a": 1, "b": [{"c": "x"}], "!e": 0}, True, [".!e is new"]),
    ],
)
def test_a_message_may_grow_but_not_change(new, exact, lost):
    assert list(losses({"a": 1, "b": [{"c": "x"}]}, new, exact)) == lost


@each_release
def test_the_library_exports_what_it_did(release):
    assert not missing(release / "library.txt", library_lines())


@each_release
def test_ops_have_only_grown(release, daemon):
    assert not missing(release / "ops.txt", op_lines(daemon))


@each_release
def test_its_configuration_means_the_same(release):
    assert not missing(release / "settings.txt", setting_lines(release / "kilnd.conf"))


@each_release
def test_its_table_loads_and_serves(release):
    rows = json.loads((release / "cpu.json").read_text())["rows"]
    with private_daemon("cpu", settings=f"[device]\ncpu_isa = generic\nsite_tables = {release}\n") as served:
        (step,) = json.loads(served.kiln("explain", "--json", "linear", "x=2x64", "w=8x64"))["steps"]
        assert json.loads(served.kiln("reload", "--json"))["site_rows"] == len(rows)
    assert (step["row"]["site"], step["row"]["number"]) == (True, 1)
    assert not list(
        losses({key: rows[0][key] for key in ("variant", "launch", "measured_on")}, step["row"], True)
    )


@each_release
def test_the_daemon_answers_its_client_as_it_did(release):
    renumbering = Renumbering()
    with private_daemon("cpu", settings=PLAIN_CPU) as fresh:
        end = ClientEnd(fresh.socket)
        for recorded in read_exchanges((release / "wire.txt").read_text()):
            old = renumbering.exchange(recorded)
            new = end.ask(old)
            asked, then, now = (decode(old.kind, each) for each in (old.sent, old.answer, new.answer))
            assert now["status"] == then["status"], (asked, now)
            exact = asked.get("request") not in REPORTS
            if exact:
                renumbering.learn(then.get("result", {}), now.get("result", {}))
            assert not list(losses(renumbering.value(then), now, exact)), asked
            assert new.file_after == old.file_after
        end.control.close()


@each_release
def test_the_library_speaks_to_its_daemon_as_it_did(release):
    """A later scenario goes on after this release has ended, and is stopped there."""
    with tempfile.TemporaryDirectory(prefix="kiln-") as folder:
        end = DaemonEnd(Path(folder))
        client = subprocess.Popen([SCENARIO], env=os.environ | {"KILN_SOCKET": folder})
        try:
            for old in read_exchanges((release / "wire.txt").read_text()):
                then, new = decode(old.kind, old.sent), end.take()
                assert new, f"the client gave up before {then}"
                assert new.kind == old.kind
                if is_recording(old):
                    then["size"] = len(new.file)
                assert not list(losses(then, decode(new.kind, new.sent), True)), then
                assert not list(losses(decode_file(old), decode_file(new), True)), then
                end.answer(old)
            assert end.take() or client.wait() == 0
        finally:
            client.kill()
            client.wait()
