"""What a build offers its users, as lines. Every later build must have all of a release's."""

import json
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from private_daemon import BUILD, Daemon

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/wire.txt"))
SCENARIO = BUILD / "tests/abi/scenario"
PLAIN_CPU = "[device]\ncpu_isa = generic\nsite_tables =\n"  # the same on every machine


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def library_lines() -> list[str]:
    library = BUILD / "client/libkiln.so"
    soname = re.findall(r"soname: \[(.*)\]", output_of("readelf", "--dynamic", library))
    exports = re.findall(r" \d+ (kiln_\w+)@@?(\S+)", output_of("readelf", "--dyn-syms", "--wide", library))
    return [f"soname {name}" for name in soname] + sorted(f"{name}@{version}" for name, version in exports)


def op_lines(daemon: Daemon) -> Iterator[str]:
    """What is required stands in one line, so that an op cannot come to require more."""
    for op in json.loads(daemon.kiln("ops", "--json"))["ops"]:
        name = op["name"]
        required = [each["name"] for each in op["operands"] if not each["optional"]]
        yield f"{name} requires {' '.join(sorted(required))}"
        if "alias" in op:
            yield f"{name} is also {op['alias']}"
        for operand in op["operands"]:
            role = "updates" if operand["in_place"] else "writes" if operand["output"] else "reads"
            yield f"{name} {role} {operand['name']}"
        for param in op["params"]:
            default = f" = {json.dumps(param['default'])}" if "default" in param else ""
            yield f"{name} takes {param['name']}: {param['type']}{default}"
            yield from (f"{name} takes {param['name']} of {choice}" for choice in param.get("choices", []))


def setting_lines(config: Path) -> Iterator[str]:
    section = ""
    for line in output_of(BUILD / "server/kilnd", "--config", config, "--check-config").splitlines():
        if line.startswith("["):
            section = line
        elif line:
            yield f"{section} {line}"


def read_lines(path: Path) -> list[str]:
    return [line for line in path.read_text().splitlines() if line and not line.startswith("#")]
