"""Reads the programs' own --help, from which the man pages and the completions are made."""

import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

# An option, and the word in capitals that stands for its value.
OPTION = re.compile(r"(?<![\w-])--([a-z][a-z-]*)(?:[ =]([A-Z][A-Z_:]*)\b)?")


@dataclass
class Row:
    """An indented line: a term, then after two blanks or more its meaning."""

    term: str
    meaning: str


@dataclass
class Heading:
    text: str


Block = Row | Heading | str


@dataclass
class Option:
    name: str
    value: str = ""  # empty for a switch
    meaning: str = ""


@dataclass
class Help:
    name: str
    summary: str = ""
    usage: list[str] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)
    examples: list[str] = field(default_factory=list)

    def options(self) -> list[Option]:
        """Every option that the usage or the description names."""
        rows = [block for block in self.blocks if isinstance(block, Row)]
        prose = [re.sub(r"`[^`]*`", "", block) for block in self.blocks if isinstance(block, str)]
        found: dict[str, Option] = {}
        for text in [*(row.term for row in rows), *self.usage, *(row.meaning for row in rows), *prose]:
            for name, value in OPTION.findall(text):
                option = found.setdefault(name, Option(name))
                option.value = option.value or value
        for row in rows:
            for name, _ in OPTION.findall(row.term):
                found[name].meaning = row.meaning
        return list(found.values())

    def modes(self) -> list[str]:
        """The fixed words that may follow a command, such as `latency` after `bench`."""
        return [word for line in self.usage for word in re.findall(r"^\S+ \S+ \[?([a-z]+)\b", line)]

    def takes_op(self) -> bool:
        return any(re.match(r"\S+ \S+ \[?OP\b", line) for line in self.usage)


def add_line(blocks: list[Block], line: str, previous: str, following: str) -> None:
    last = blocks[-1] if blocks and previous else None
    if line.startswith("   ") and isinstance(last, Row):
        last.meaning = f"{last.meaning} {line.strip()}".strip()
    elif line.startswith("  "):
        term, _, meaning = line.strip().partition("  ")
        blocks.append(Row(term, meaning.strip()))
    elif line.endswith(":") and following.startswith("  ") and not isinstance(last, str):
        blocks.append(Heading(line[:-1]))
    elif isinstance(last, str):
        blocks[-1] = f"{last} {line}"
    elif line:
        blocks.append(line)


def parse(name: str, text: str) -> Help:
    parts = re.fullmatch(r"Usage: (.*\n(?: {7}.*\n)*)((?s:.*))\nExamples?:\n((?s:.+))", text)
    if not parts:
        raise ValueError(f"the help of {name} must begin with 'Usage: ' and end with 'Examples:'")
    usage, body, examples = (part.splitlines() for part in parts.groups())
    parsed = Help(name, usage=[line.strip() for line in usage], examples=[line[2:] for line in examples])
    for previous, line, following in zip(["", *body], body, [*body[1:], ""], strict=False):
        if line:
            add_line(parsed.blocks, line, previous, following)
    return parsed


def output_of(program: Path, *arguments: str) -> str:
    return subprocess.run([program, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def read_daemon(kilnd: Path) -> Help:
    return parse("kilnd", output_of(kilnd, "--help"))


def read_client(kiln: Path) -> tuple[Help, list[Help]]:
    """The overview without its list of commands, and each of those."""
    text = output_of(kiln, "--help")
    listing = text[text.index("Commands:\n") :].split("\n\n")[0]
    commands = []
    for name, summary in (line.split(None, 1) for line in listing.splitlines()[1:]):
        commands.append(parse(name, output_of(kiln, name, "--help")))
        commands[-1].summary = summary
    return parse("kiln", text.replace(listing, "")), commands
