"""The generated parts of the man pages, in roff."""

import re
from collections.abc import Iterable

from help_text import Block, Heading, Help, Row


def literal(text: str) -> str:
    """Text that roff prints as it is, and that still works when it is copied to a shell."""
    names = {"\\": r"\e", "-": r"\-", "'": r"\(aq", "`": r"\(ga", "~": r"\(ti", "^": r"\(ha", '"': r"\(dq"}
    escaped = "".join(names.get(each, each if each.isascii() else rf"\[u{ord(each):04X}]") for each in text)
    return rf"\&{escaped}" if escaped.startswith(".") else escaped


def prose(text: str) -> str:
    return re.sub(r"\\\(ga(.*?)\\\(ga", r"\\fB\1\\fP", literal(text))


def example(lines: Iterable[str]) -> list[str]:
    return [".RS 4", ".EX", *map(literal, lines), ".EE", ".RE"]


def synopsis(usage: list[str]) -> list[str]:
    return "\n.br\n".join(rf"\fB{literal(line)}\fP" for line in usage).splitlines()


def block(part: Block) -> list[str]:
    if isinstance(part, Row):
        return [".TP", rf"\fB{literal(part.term)}\fP", prose(part.meaning) or r"\&"]
    return [".PP", prose(f"{part.text}:" if isinstance(part, Heading) else part)]


def description(program: Help) -> list[str]:
    return [line for part in program.blocks for line in block(part)]


def program_parts(program: Help) -> dict[str, list[str]]:
    return {
        "SYNOPSIS": synopsis(program.usage),
        "DESCRIPTION": description(program),
        "EXAMPLES": example(program.examples),
    }


def commands(each: list[Help]) -> list[str]:
    lines = []
    for command in each:
        lines += [f".SS {literal(f'kiln {command.name}')}", *synopsis(command.usage), *description(command)]
        lines += [".PP", "Examples:", *example(command.examples)]
    return lines


def summaries(each: list[Help]) -> list[str]:
    return [line for command in each for line in block(Row(command.name, command.summary))]


def settings(sample: str) -> list[str]:
    """A comment in the sample describes the section or the run of keys below it."""
    lines: list[str] = []
    for comment, entries in re.findall(r"((?:^# .*\n)*)((?:^(?:#?\[.*|#?\w+ =.*)\n)+)", sample, re.MULTILINE):
        meaning = " ".join(line[2:] for line in comment.splitlines())
        keys: list[str] = []
        for entry in entries.splitlines():
            if entry.startswith(("[", "#[")):
                lines += [*keys, f".SS {literal(entry.lstrip('#'))}", *([prose(meaning)] if meaning else [])]
                keys, meaning = [], ""
            else:
                keys += [".TQ" if keys else ".TP", rf"\fB{literal(entry.lstrip('#'))}\fP"]
        lines += [*keys, prose(meaning) or r"\&"] if keys else []
    return lines


def comment_text(comment: str) -> str:
    return " ".join(re.sub(r"^\s*/?\*+/?|\*/", "", comment, flags=re.MULTILINE).split())


def functions(header: str) -> list[str]:
    """A comment that stands alone in kiln.h is a heading, and any other describes what follows it."""
    lines = []
    for paragraph in header[header.index('extern "C"') :].split("\n\n"):
        if re.fullmatch(r"/\*.*\*/", paragraph):
            lines.append(f".SS {literal(re.split('[:.]', comment_text(paragraph))[0])}")
        elif "{" not in paragraph:
            pattern = r"(?:^(/\*(?s:.*?)\*/)\n)?^(\w[^;(]*\bkiln_\w+\([^;]*\);)(?: *(/\*.*\*/))?"
            for before, declaration, after in re.findall(pattern, paragraph, re.MULTILINE):
                lines += block(Row(" ".join(declaration.split()), comment_text(f"{before}\n{after}")))
    return lines


def contract(header: str) -> list[str]:
    """The header's first comment, less its title."""
    return [prose(comment_text(header[header.index("\n") : header.index("*/")]))]
