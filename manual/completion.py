"""The generated parts of the completions for bash, zsh and fish."""

import re
from pathlib import Path
from shlex import quote

from help_text import Help, Option

PRESETS = sorted(path.stem for path in (Path(__file__).parent.parent / "configs/presets").glob("*.cells"))
CHOICES = {
    "device": ["auto", "cpu", "cuda:0", "hip:0"],
    "class": ["interactive", "normal", "batch"],
    "preset": PRESETS,
}
FILE_VALUES = {"FILE", "PATH", "CONFIG"}


def brief(meaning: str) -> str:
    return re.split(r"[;.] | \(default", meaning)[0]


def bash_value(option: Option) -> str:
    if option.name in CHOICES:
        return ",".join(CHOICES[option.name])
    return "FILE" if option.value in FILE_VALUES else "DIR" if option.value == "DIR" else "TEXT"


def bash_options(options: list[Option]) -> str:
    """Each is --NAME, or --NAME=KIND if it takes a value."""
    return " ".join(
        f"--{each.name}={bash_value(each)}" if each.value else f"--{each.name}" for each in options
    )


def bash(daemon: Help, overview: Help, commands: list[Help]) -> dict[str, list[str]]:
    cases = []
    for command in commands:
        words = "$(_kiln_ops)" if command.takes_op() else " ".join(command.modes())
        cases.append(f'    {command.name}) options+=" {bash_options(command.options())}" words="{words}" ;;')
    return {
        "DAEMON_OPTIONS": [bash_options(daemon.options())],
        "OPTIONS": [bash_options(overview.options())],
        "COMMANDS": [" ".join(command.name for command in commands)],
        "CASES": cases,
    }


def zsh_option(option: Option) -> str:
    meaning = re.sub(r"([][:\\])", r"\\\1", brief(option.meaning))
    if not option.value:
        return quote(f"--{option.name}[{meaning}]")
    kind = bash_value(option)
    choices = kind.replace(",", " ").replace(":", r"\:")
    action = {"FILE": "_files", "DIR": "_files -/", "TEXT": " "}.get(kind, f"({choices})")
    return quote(f"*--{option.name}=[{meaning}]:{option.name}:{action}")


def zsh(daemon: Help, overview: Help, commands: list[Help]) -> dict[str, list[str]]:
    cases = []
    for command in commands:
        specifications = [zsh_option(option) for option in command.options()]
        if command.takes_op():
            specifications.append("'1:op:_kiln_ops'")
        elif command.modes():
            specifications.append(quote(f"1:mode:({' '.join(command.modes())})"))
        cases.append(f"    {command.name}) options+=({' '.join(specifications)}) ;;")
    return {
        "DAEMON_OPTIONS": [" ".join(map(zsh_option, daemon.options()))],
        "OPTIONS": [" ".join(map(zsh_option, overview.options()))],
        "COMMANDS": [" ".join(quote(f"{command.name}:{command.summary}") for command in commands)],
        "CASES": cases,
    }


def fish_option(start: str, option: Option) -> str:
    kind = bash_value(option)
    values = {"FILE": " -rF", "DIR": " -xa '(__fish_complete_directories)'", "TEXT": " -x"}
    value = values.get(kind, f" -xa '{kind.replace(',', ' ')}'") if option.value else ""
    return f"{start} -l {option.name}{value} -d {quote(brief(option.meaning))}"


def fish_options(program: Help) -> list[str]:
    return [fish_option(f"complete -c {program.name}", option) for option in program.options()]


def fish_commands(commands: list[Help]) -> list[str]:
    lines = []
    for command in commands:
        start = f"complete -c kiln -n '__kiln_is {command.name}'"
        words = "(__kiln_ops)" if command.takes_op() else " ".join(command.modes())
        lines.append(f"complete -c kiln -n __kiln_is -fa {command.name} -d {quote(command.summary)}")
        lines += [fish_option(start, option) for option in command.options()]
        lines += [f"{start} -n 'test (count (__kiln_words)) = 1' -fa '{words}'"] if words else []
    return lines
