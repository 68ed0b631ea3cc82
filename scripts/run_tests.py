"""Runs the meson tests and pytest on a finished build, lists the skips, and ends with one line of totals."""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent

# How a C test program reports a part that it leaves out.
SKIP_LINE = re.compile(r"^skip(?:ped)?\b:? *(.*)$", re.IGNORECASE | re.MULTILINE)


@dataclass
class Results:
    passed: int = 0
    failed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)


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


def main(build: Path) -> int:
    meson_log, pytest_log = build / "meson-logs/testlog.json", build / "meson-logs/pytest.xml"
    runners = [
        ("meson", ["meson", "test", "-C", str(build), "--print-errorlogs"], meson_log, read_meson_log),
        (
            "pytest",
            [sys.executable, "-m", "pytest", "-q", "-n", "auto", f"--junitxml={pytest_log}"],
            pytest_log,
            read_pytest_log,
        ),
    ]
    results = Results()
    for name, command, log, read_log in runners:
        log.unlink(missing_ok=True)
        status = subprocess.call(command, cwd=ROOT, env=os.environ | {"KILN_BUILD_DIR": str(build)})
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
