"""Usage: generate.py KILN KILND FOLDER. Fills the templates beside this file, and writes them to FOLDER."""

import os
import re
import sys
import time
from pathlib import Path

import completion
import man_pages
from help_text import output_of, read_client, read_daemon

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent


def fill(template: str, parts: dict[str, list[str]]) -> str:
    text = re.sub(r"@([A-Z_]+)@", lambda mark: "\n".join(parts[mark[1]]), (HERE / template).read_text())
    return re.sub(r"(?m)^(\.S[HS] .*\n)\.PP\n", r"\1", text)  # a heading starts its own paragraph


def main(kiln: Path, kilnd: Path, folder: Path) -> None:
    overview, commands = read_client(kiln)
    daemon = read_daemon(kilnd)
    header = (ROOT / "client/include/kiln.h").read_text()
    program = (ROOT / "client/examples/gemm.c").read_text()
    outputs = {
        "kiln.1": man_pages.program_parts(overview)
        | {"SUMMARIES": man_pages.summaries(commands), "COMMANDS": man_pages.commands(commands)},
        "kilnd.8": man_pages.program_parts(daemon),
        "kilnd.conf.5": {"SETTINGS": man_pages.settings((ROOT / "configs/kilnd.conf").read_text())},
        "libkiln.3": {
            "CONTRACT": man_pages.contract(header),
            "FUNCTIONS": man_pages.functions(header),
            "EXAMPLES": man_pages.example(program.splitlines()[1:]),
        },
        "kiln.bash": completion.bash(daemon, overview, commands),
        "_kiln": completion.zsh(daemon, overview, commands),
        "kiln.fish": {"LINES": completion.fish_options(overview) + completion.fish_commands(commands)},
        "kilnd.fish": {"LINES": completion.fish_options(daemon)},
    }
    made = time.gmtime(int(os.environ.get("SOURCE_DATE_EPOCH", time.time())))
    edition = {"VERSION": [output_of(kiln, "--version").strip()], "DATE": [time.strftime("%Y-%m-%d", made)]}
    for name, parts in outputs.items():
        (folder / name).write_text(fill(f"{name}.in", parts | edition))


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
