"""Pins this build as a release: `pin.py FOLDER`. See docs/development.md."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgpack
from private_daemon import ROOT, Daemon, private_daemon
from surface import PLAIN_CPU, SCENARIO, library_lines, op_lines, output_of, setting_lines
from transcript import write_exchange
from wire import ClientEnd, DaemonEnd

LONGEST_REPLY = 1024
HEADERS = [ROOT / "protocol/kiln_types.h", ROOT / "client/include/kiln.h"]


def tidied(value: Any, most_items: int | None) -> Any:
    if isinstance(value, dict):
        return {key: tidied(each, most_items) for key, each in value.items()}
    if isinstance(value, list):
        return [tidied(each, most_items) for each in value[:most_items]]
    return Path(value).name if isinstance(value, str) and value.startswith("/") else value


def record(daemon: Daemon) -> Iterator[str]:
    yield "# What scenario.c and the daemon said. Paths, and lists in long replies, are cut short.\n"
    with tempfile.TemporaryDirectory(prefix="kiln-") as folder:
        front, back = DaemonEnd(Path(folder)), ClientEnd(daemon.socket)
        with subprocess.Popen([SCENARIO], env=os.environ | {"KILN_SOCKET": folder}) as client:
            while asked := front.take():
                exchange = back.ask(asked)
                if exchange.kind == "request":
                    most_items = 1 if len(exchange.answer) > LONGEST_REPLY else None
                    exchange.answer = msgpack.packb(tidied(msgpack.unpackb(exchange.answer), most_items))
                front.answer(exchange)
                yield write_exchange(exchange)
    if client.returncode:
        sys.exit("the scenario failed")


def without_name(declaration: str) -> str:
    return re.sub(r"(?<=[ *])\w+$", "", declaration.strip()).strip()


def field_pins(struct: str, body: str) -> Iterator[str]:
    body = re.sub(
        r"union \{(.*?)\} (\w+);", lambda m: re.sub(r"(\w+)(\[.*?\])?;", rf"{m[2]}.\1\2;", m[1]), body
    )
    for field in filter(None, map(str.strip, body.split(";"))):
        if function := re.fullmatch(r"(.*)\(\*(\w+)\)(.*)", field):
            result, name, parameters = function.groups()
            yield f"FIELD({struct}, {name}, <offsetof({struct}, {name})>, {result}(*){parameters});"
            continue
        kind, names = re.findall(r"^((?:const )?\w+ \**)(.*)", field)[0]
        for name, length in re.findall(r"([\w.]+)(?:\[(\w+)\])?", names):
            whole = kind.strip() + (f"[<{length}>]" if length else "")
            yield f"FIELD({struct}, {name}, <offsetof({struct}, {name})>, {whole});"


def header_pins() -> Iterator[str]:
    """Each <expression> is still to be replaced by its value."""
    text = re.sub(r"/\*.*?\*/", "", "".join(header.read_text() for header in HEADERS), flags=re.DOTALL)
    for name in re.findall(r"^(?:    |#define )(KILN_\w+) [=(\d]", text, re.MULTILINE):
        yield f"VALUE({name}, <{name}>);"
    text = " ".join(re.sub(r"^#(.*\\\n)*.*", "", text, flags=re.MULTILINE).split())
    for kind, name in re.findall(r"typedef (\w+) (\w+);", text):
        yield f"TYPE({name}, {kind});"
    for name in re.findall(r"typedef enum (\w+)", text):
        yield f"SIZE({name}, <sizeof({name})>);"
    for name, body in re.findall(r"typedef struct (\w+) \{(.*?)\} \1;", text):
        yield f"\n{'GROWS_FROM' if 'struct_size' in body else 'SIZE'}({name}, <sizeof({name})>);"
        yield from field_pins(name, body)
    yield ""
    for result, name, parameters in re.findall(r"(?<=[;{] )([\w *]+?[ *])(kiln_\w+)\(([^()]*)\);", text):
        yield f"TYPE({name}, {result.strip()}({', '.join(map(without_name, parameters.split(',')))}));"


def header_source() -> str:
    source = "\n".join(header_pins())
    expressions = sorted(set(re.findall(r"<(.*?)>", source)))
    prints = "".join(f'printf("%lld\\n", (long long){each});' for each in expressions)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "values.c").write_text(
            f'#include <stdio.h>\n#include "kiln.h"\nint main(void) {{{prints}}}'
        )
        output_of(
            "cc", *(f"-I{each.parent}" for each in HEADERS), f"{folder}/values.c", "-o", f"{folder}/values"
        )
        values = dict(zip(expressions, output_of(f"{folder}/values").split(), strict=True))
    start = (
        '/* This release\'s headers. It compiles only while they hold. */\n#include "tests/abi/pins.h"\n\n'
    )
    return start + re.sub(r"<(.*?)>", lambda match: values[match[1]], source) + "\n"


def main(folder: Path) -> None:
    (folder / "headers.c").write_text(header_source())
    subprocess.run(["clang-format", "-i", folder / "headers.c"], check=True)
    with private_daemon("cpu", settings=PLAIN_CPU) as daemon:
        (folder / "wire.txt").write_text("\n".join(record(daemon)))
        pins = {
            "library": library_lines(),
            "ops": op_lines(daemon),
            "settings": setting_lines(folder / "kilnd.conf"),
        }
        for name, lines in pins.items():
            (folder / f"{name}.txt").write_text("".join(f"{line}\n" for line in lines))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
