"""The manual's links, and its lists against what the product has."""

import re
import shutil
import subprocess

import pytest
from private_daemon import KILN, ROOT


def read(name):
    return (ROOT / name).read_text()


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def unmentioned(names, text):
    assert names
    return [name for name in names if not re.search(rf"`{re.escape(name)}[` ]", text)]


def test_every_link_leads_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!http)(\S+?)\)", prose(page))]
    assert links
    assert [(page.name, link) for page, link in links if not leads_somewhere(page, link)] == []


@pytest.mark.parametrize(
    ("source", "pattern", "page"),
    [
        ("configs/kilnd.conf", r"^(\w+) =", "configuration.md"),
        ("tests/kernels/suite.c", r'^    \{"(\w+)", check_', "tables.md"),
        ("meson_options.txt", r"^option\('(\w+)'", "development.md"),
    ],
)
def test_a_page_names_all_that_its_source_has(source, pattern, page):
    assert unmentioned(re.findall(pattern, read(source), re.MULTILINE), read(f"docs/{page}")) == []


def test_the_page_of_the_command_names_every_subcommand():
    overview = subprocess.check_output([KILN, "--help"], text=True).partition("Options:")[0]
    names = re.findall(r"^  (\w+) ", overview, re.MULTILINE)
    assert unmentioned([f"kiln {name}" for name in names], read("docs/cli.md")) == []


def test_run_reaches_and_lists_every_group_of_benchmarks(tmp_path):
    groups = re.findall(r"^([\w-]+)\) \w+.* ;;$", read("scripts/bench"), re.MULTILINE)
    assert unmentioned(groups, read("docs/development.md")) == []

    # A copy that builds nothing, and whose benchmarks only say which was asked for.
    run = shutil.copy(ROOT / "run", tmp_path)
    (tmp_path / "scripts").mkdir()
    steps = ("compile", "wanted_gpu_targets", "need_python", "want_torch", "want_llama")
    (tmp_path / "scripts/setup.sh").write_text("".join(f"{step}() {{ :; }}\n" for step in steps))
    (tmp_path / "scripts/bench").write_text('#!/bin/sh\necho "$2"\n')
    (tmp_path / "scripts/bench").chmod(0o755)
    listed = re.findall(r"[\w-]+", subprocess.check_output([run, "--help"], text=True))
    for group in groups:
        assert group in listed
        assert subprocess.check_output([run, "bench", group], text=True) == f"{group}\n"
