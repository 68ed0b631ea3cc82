"""Both ends of protocol 1, written from docs/protocol.md with nothing of kiln's own."""

import fcntl
import mmap
import os
import select
import socket
import struct
import time
from dataclasses import dataclass
from pathlib import Path

import msgpack

SEGMENT_BYTES, RING_BYTES, OPENED_AT = 135_168, 65_536, 896
SUBMISSIONS, COMPLETIONS = (0, 4_096), (192, 69_632)  # where the state and the data are
WRITTEN, READ = 0, 64
ENTRY_HEADER = struct.Struct("=IHH")
FRAME = struct.Struct(">BQI")
REQ_GREETING, REP_GREETING = b"\0SP\0\0\x30\0\0", b"\0SP\0\0\x31\0\0"
TIMEOUT_S = 120


@dataclass
class Exchange:
    """A greeting, request or ring entry, and its answer. An entry has its header."""

    kind: str
    sent: bytes
    answer: bytes = b""
    file: bytes | None = None  # what the memfd that went ahead held
    file_after: bytes | None = None  # the same, once it was answered


def sealed_file(content: bytes) -> int:
    fd = os.memfd_create("wire", os.MFD_ALLOW_SEALING)
    os.write(fd, content)
    fcntl.fcntl(fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
    return fd


def content_of(fd: int) -> bytes:
    return os.pread(fd, os.fstat(fd).st_size, 0)


def unix_socket(kind: socket.SocketKind) -> socket.socket:
    made = socket.socket(socket.AF_UNIX, kind)
    made.settimeout(TIMEOUT_S)
    return made


def receive(stream: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := stream.recv(size - len(data))):
            raise EOFError("the other side has hung up")
        data += more
    return data


def send_frame(stream: socket.socket, request_id: int, body: bytes) -> None:
    stream.sendall(FRAME.pack(1, len(body) + 4, request_id) + body)


def receive_frame(stream: socket.socket) -> tuple[int, bytes]:
    _, length, request_id = FRAME.unpack(receive(stream, FRAME.size))
    return request_id, receive(stream, length - 4)


class Ring:
    """For conversations that are too short to wrap. It rings the bell after every entry."""

    def __init__(self, segment: mmap.mmap, place: tuple[int, int], bell: socket.socket) -> None:
        self.words, self.segment, self.bell = memoryview(segment).cast("Q"), segment, bell
        self.state, self.data = place
        self.position = 0

    def advance(self, counter: int, size: int) -> None:
        self.position += size + -size % 8
        assert self.position <= RING_BYTES
        self.words[(self.state + counter) // 8] = self.position

    def write(self, entry: bytes) -> None:
        start = self.data + self.position
        self.segment[start : start + len(entry)] = entry
        self.advance(WRITTEN, len(entry))
        self.bell.send(b"!")

    def read(self) -> bytes | None:
        if self.words[(self.state + WRITTEN) // 8] == self.position:
            return None
        start = self.data + self.position
        entry = self.segment[
            start : start + ENTRY_HEADER.size + ENTRY_HEADER.unpack_from(self.segment, start)[0]
        ]
        self.advance(READ, len(entry))
        return entry


class ClientEnd:
    """Talks to a daemon."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.tenant, self.control = unix_socket(socket.SOCK_SEQPACKET), unix_socket(socket.SOCK_STREAM)
        self.tenant.connect(str(folder / "tenant.sock"))

    def greet(self, greeting: bytes) -> bytes:
        self.tenant.send(greeting)
        welcome, (rings, bell), _, _ = socket.recv_fds(self.tenant, 1024, 2)
        segment, self.bell = mmap.mmap(rings, SEGMENT_BYTES), socket.socket(fileno=bell)
        os.close(rings)
        self.submissions, self.completions = (
            Ring(segment, at, self.bell) for at in (SUBMISSIONS, COMPLETIONS)
        )
        self.control.connect(str(self.folder / msgpack.unpackb(welcome)["result"]["endpoint"]))
        self.control.sendall(REQ_GREETING)
        assert receive(self.control, len(REP_GREETING)) == REP_GREETING
        return welcome

    def submit(self, entry: bytes) -> bytes:
        self.submissions.write(entry)
        deadline = time.monotonic() + TIMEOUT_S
        while (completion := self.completions.read()) is None:
            assert time.monotonic() < deadline, "no completion came"
            time.sleep(0.001)
        return completion

    def request(self, request: bytes, file: bytes | None) -> tuple[bytes, bytes | None]:
        fd = None if file is None else sealed_file(file)
        if fd is not None:
            socket.send_fds(self.tenant, [msgpack.packb({"memfd": msgpack.unpackb(request)["memfd"]})], [fd])
        send_frame(self.control, 0x80000001, request)
        reply = receive_frame(self.control)[1]
        if fd is not None:
            file = content_of(fd)
            os.close(fd)
        return reply, file

    def ask(self, asked: Exchange) -> Exchange:
        if asked.kind == "request":
            reply, file_after = self.request(asked.sent, asked.file)
            return Exchange(asked.kind, asked.sent, reply, asked.file, file_after)
        return Exchange(
            asked.kind, asked.sent, (self.greet if asked.kind == "greeting" else self.submit)(asked.sent)
        )


class DaemonEnd:
    """Serves one client with the answers that it is given."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.greeted = folder, False
        self.listener = self.listen("tenant.sock", socket.SOCK_SEQPACKET)

    def listen(self, name: str, kind: socket.SocketKind) -> socket.socket:
        listener = unix_socket(kind)
        listener.bind(str(self.folder / name))
        listener.listen()
        return listener

    def take_request(self) -> Exchange:
        self.request_id, request = receive_frame(self.control)
        if (label := msgpack.unpackb(request).get("memfd")) is None:
            return Exchange("request", request)
        packet, (self.file,), _, _ = socket.recv_fds(self.tenant, 1024, 1)
        assert msgpack.unpackb(packet)["memfd"] == label
        return Exchange("request", request, file=content_of(self.file))

    def take(self) -> Exchange | None:
        """What the client sends next, or None once it has hung up."""
        if not self.greeted:
            self.tenant, self.greeted = self.listener.accept()[0], True
            return Exchange("greeting", self.tenant.recv(1024))
        deadline = time.monotonic() + TIMEOUT_S
        while (entry := self.submissions.read()) is None:
            assert time.monotonic() < deadline, "the client is silent"
            if select.select([self.control], [], [], 0.001)[0]:
                return self.take_request() if self.control.recv(1, socket.MSG_PEEK) else None
        return Exchange("entry", entry)

    def welcome(self, welcome: bytes) -> None:
        rings = sealed_file(bytes(SEGMENT_BYTES))
        segment, (self.bell, theirs) = mmap.mmap(rings, SEGMENT_BYTES), socket.socketpair()
        struct.pack_into("=q", segment, OPENED_AT, time.monotonic_ns())
        self.submissions, self.completions = (
            Ring(segment, at, self.bell) for at in (SUBMISSIONS, COMPLETIONS)
        )
        with (
            self.listen(msgpack.unpackb(welcome)["result"]["endpoint"], socket.SOCK_STREAM) as endpoint,
            theirs,
        ):
            socket.send_fds(self.tenant, [welcome], [rings, theirs.fileno()])
            self.control = endpoint.accept()[0]
        os.close(rings)
        assert receive(self.control, len(REQ_GREETING)) == REQ_GREETING
        self.control.sendall(REP_GREETING)

    def answer(self, exchange: Exchange) -> None:
        if exchange.file_after is not None:
            if exchange.file_after != exchange.file:
                os.pwrite(self.file, exchange.file_after, 0)
            os.close(self.file)
        if exchange.kind == "request":
            send_frame(self.control, self.request_id, exchange.answer)
        else:
            (self.welcome if exchange.kind == "greeting" else self.completions.write)(exchange.answer)
