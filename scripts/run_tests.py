"""Runs the meson tests and pytest on a finished build, lists the skips, and ends with one line of totals."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent

# The Python package is tested beside torch and transformers, which have an environment of their own.
PACKAGE_TESTS = [folder for folder in ("tests/python", "tests/torch") if (ROOT / folder).is_dir()]
TORCH_PYTHON = os.environ.get("KILN_TORCH_PYTHON") or ROOT / ".torch/bin/python"

# How a C test program reports a part that it leaves out.
SKIP_LINE = re.compile(r"^skip(?:ped)?\b:? *(.*)$", re.IGNORECASE | re.MULTILINE)


@dataclass
class Results:
    passed: int = 0
    failed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)


# A name, a command, the log that it writes, and what reads the log.
Runner = tuple[str, list[str], Path, Callable[[Path, Results], None]]


def read_meson_log(log: Path, results: Results) -> None:
    for line in log.read_text().splitlines():
        test = json.loads(line)
        reasons = SKIP_LINE.findall(f"{test.get('stdout', '')}\n{test.get('stderr', '')}")
        if test["result"] == "SKIP":
            reasons = reasons or ["no reason given"]
        elif test["result"] in ("OK", "EXPECTEDFAIL"):
            results.passed += 1
        else:
            results.failed.append(test["name"])
        results.skipped += [f"{test['name']}: {reason}" for reason in reasons]


def read_pytest_log(log: Path, results: Results) -> None:
    for case in ElementTree.parse(log).iter("testcase"):
        name = f"{case.get('classname')}.{case.get('name')}"
        if case.find("failure") is not None or case.find("error") is not None:
            results.failed.append(name)
        elif (skip := case.find("skipped")) is not None:
            results.skipped.append(f"{name}: {skip.get('message')}")
        else:
            results.passed += 1
        results.skipped += [
            f"{name}: {part.get('value')}" for part in case.iterfind(".//*[@name='left_out']")
        ]


def pytest_runner(name: str, python: str | Path, build: Path, *arguments: str) -> Runner:
    log = build / f"meson-logs/{name}.xml"
    return (
        name,
        [str(python), "-m", "pytest", "-q", "-nauto", "--dist=worksteal", f"--junitxml={log}", *arguments],
        log,
        read_pytest_log,
    )


def why_no_package_tests(build: Path) -> str | None:
    if not Path(TORCH_PYTHON).exists():
        return "they need torch and transformers: install micromamba, or name a Python in KILN_TORCH_PYTHON"
    if "KILN_LIBRARY" not in os.environ and b"__asan_init" in (build / "client/libkiln.so").read_bytes():
        return "Python cannot load a libkiln built with ASan: name a plain one in KILN_LIBRARY"
    return None


def main(build: Path) -> int:
    meson_log = build / "meson-logs/testlog.json"
    runners: list[Runner] = [
        ("meson", ["meson", "test", "-C", str(build), "--print-errorlogs"], meson_log, read_meson_log),
        pytest_runner("pytest", sys.executable, build, *(f"--ignore={tests}" for tests in PACKAGE_TESTS)),
    ]
    results = Results()
    if reason := why_no_package_tests(build):
        results.skipped.append(f"{' and '.join(PACKAGE_TESTS)}: {reason}")
    else:
        runners.append(pytest_runner("pytest-package", TORCH_PYTHON, build, *PACKAGE_TESTS))
    environment = {
        "KILN_LIBRARY": str(build / "client/libkiln.so"),
        **os.environ,
        "KILN_BUILD_DIR": str(build),
    }
    for name, command, log, read_log in runners:
        log.unlink(missing_ok=True)
        status = subprocess.call(command, cwd=ROOT, env=environment)
        failed_before = len(results.failed)
        if log.exists():
            read_log(log, results)
        if len(results.failed) == failed_before and (status != 0 or not log.exists()):
            results.failed.append(f"{name} exited with {status} before it had run its tests")

    print()
    for skip in results.skipped:
        print(f"SKIPPED {skip}")
    for failure in results.failed:
        print(f"FAILED {failure}")
    print(f"{results.passed} passed, {len(results.failed)} failed, {len(results.skipped)} skipped")
    return 1 if results.failed else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()))
