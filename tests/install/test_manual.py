"""--help, and the man pages and completions that are made from it, held against the option tables."""

import re
import shlex

import pytest
from help_text import read_client, read_daemon
from installed import need, output_of
from private_daemon import ROOT, private_daemon

EVERYWHERE = {"help", "version", "socket"}
# The tables of the commands whose arguments kiln-inspect reads, and what `kiln` takes out or adds on the way.
INSPECTORS = {"bench": "kernels/inspect/bench_options.c", "tune": "kernels/tune/arguments.c"}
ADDED, TAKEN_OUT = {"daemon-site", "reloader"}, {"tune": {"seen": False}}


def table(source):
    """Each option's name, whether it takes a value, and its flag."""
    rows = re.findall(r'\{"([a-z-]+)", (no|required)_argument, NULL, ([^}]+)\}', (ROOT / source).read_text())
    assert rows
    return [(name, kind == "required", flag) for name, kind, flag in rows]


def options_in_source(command):
    sources = "".join(path.read_text() for path in (ROOT / "client/cli").glob("*.c"))
    definition = re.search(rf'(?s)struct command \w+ = \{{\s*\.name = "{command}",.*?\n\}};', sources)[0]
    flags = re.findall(r"\bOPTION_\w+", definition)
    rows = [row for row in table("client/cli/main.c") if row[2] in flags]
    rows += table(INSPECTORS[command]) if command in INSPECTORS else []
    options = {name: takes_value for name, takes_value, _ in rows if name not in EVERYWHERE | ADDED}
    return options | TAKEN_OUT.get(command, {})


def options_in_help(program):
    return {each.name: bool(each.value) for each in program.options()}


@pytest.fixture(scope="session")
def commands(prefix):
    return read_client(prefix / "bin/kiln")[1]


def page(prefix, name):
    """As a reader sees it, with single blanks."""
    need("groff")
    path = prefix / "share/man" / f"man{name[-1]}" / name
    text = output_of("sh", "-c", 'groff -man -Tutf8 -P-cbou -rLL=2000n -ww "$0" 2>&1', path)
    assert "warning" not in text
    return " ".join(text.split())


def test_each_help_has_examples_of_its_own_command(prefix, commands):
    listed = re.search(r"(?s)COMMANDS\[\] = \{(.*?)NULL", (ROOT / "client/cli/main.c").read_text())[1]
    assert len(commands) == listed.count("&")
    for command in commands:
        assert command.usage[0].startswith(f"kiln {command.name}")
        assert any(f"kiln {command.name}" in line for line in command.examples), command.name
    assert any("kilnd " in line for line in read_daemon(prefix / "bin/kilnd").examples)


def test_each_help_names_the_options_that_are_taken_and_no_others(prefix, commands):
    for command in commands:
        named = {name: value for name, value in options_in_help(command).items() if name not in EVERYWHERE}
        assert named == options_in_source(command.name), command.name
    wanted = {name: takes_value for name, takes_value, _ in table("server/main.c")}
    assert options_in_help(read_daemon(prefix / "bin/kilnd")) == wanted


def test_the_pages_of_the_programs_lose_no_line_of_help(prefix, commands):
    pages = {"kiln": page(prefix, "kiln.1"), "kilnd": page(prefix, "kilnd.8")}
    for program, *words in [["kilnd"], ["kiln"], *(["kiln", command.name] for command in commands)]:
        for line in output_of(prefix / "bin" / program, *words, "--help").splitlines():
            if not re.fullmatch("Examples?:|Commands:", line):
                assert " ".join(line.removeprefix("Usage:").replace("`", "").split()) in pages[program]


def test_the_page_of_settings_has_every_key(prefix):
    text = page(prefix, "kilnd.conf.5")
    keys = re.findall(r"(?m)^(\w+ =|\[\w+\])", output_of(prefix / "bin/kilnd", "--check-config"))
    assert len(keys) > 30
    assert [key for key in keys if f" {key} " not in text] == []


def test_the_page_of_the_library_has_every_function(prefix):
    text = page(prefix, "libkiln.3").split(" EXAMPLES ")[0]
    exported = re.findall(r"(kiln_\w+);", (ROOT / "client/libkiln.map").read_text())
    assert len(exported) > 30
    assert [name for name in exported if f"{name}(" not in text] == []


def bash_offers(prefix, line):
    words = [*line.replace("=", " = ").split(), *([""] if line.endswith(" ") else [])]
    script = f'source "$0"; COMP_WORDS=({shlex.join(words)}) COMP_CWORD={len(words) - 1}; _{words[0]}'
    source = prefix / f"share/bash-completion/completions/{words[0]}.bash"
    return output_of("bash", "-c", f'{script}; echo "${{COMPREPLY[@]}}"', source).split()


def fish_offers(prefix, line):
    source = prefix / f"share/fish/vendor_completions.d/{line.split()[0]}.fish"
    lines = output_of("fish", "--no-config", "-c", "source $argv[1]; complete -C $argv[2]", source, line)
    return [each.split("\t")[0].split("=")[-1] for each in lines.splitlines()]


def zsh_offers(prefix, line):
    script = ROOT / "tests/install/complete.zsh"
    return [
        each.rstrip("=")
        for each in output_of("zsh", "-f", script, prefix / "share/zsh/site-functions", line).split()
    ]


@pytest.mark.parametrize(
    ("shell", "offers"),
    [("bash", bash_offers), ("fish", fish_offers), ("zsh", zsh_offers)],
    ids=["bash", "fish", "zsh"],
)
def test_completion(prefix, commands, monkeypatch, shell, offers):
    need(shell)
    monkeypatch.setenv("PATH", str(prefix / "bin"), prepend=":")
    for variable in ("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(variable, str(prefix.parent))
    with private_daemon(installed=prefix / "bin") as daemon:
        monkeypatch.setenv("KILN_SOCKET", str(daemon.socket))
        for line, wanted in {
            "kiln ": {command.name for command in commands},
            "kiln --socket run sel": {"selftest"},
            "kiln tune --": {f"--{name}" for name in {*options_in_source("tune"), *EVERYWHERE}},
            "kiln exec --class ": {"interactive", "normal", "batch"},
            "kiln selftest --device=h": {"hip:0"},
            "kiln bench lat": {"latency"},
            "kiln run paged_a": {"paged_attention"},
            "kilnd --check": {"--check-config"},
        }.items():
            assert set(offers(prefix, line)) == wanted, line
