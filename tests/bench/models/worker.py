"""Another process of the benchmark: it prepares, says so, and answers each line with a line of JSON."""

import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


class Worker:
    def __init__(self, module: str, *arguments: str) -> None:
        self._name = " ".join([module, *arguments])
        code = f"import sys; sys.path.append({str(Path(__file__).parents[1])!r}); "
        code += f"from models.{module} import main; main(*sys.argv[1:])"
        self._process = subprocess.Popen(
            [sys.executable, "-c", code, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._is_ready = False

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()

    def _receive(self) -> Any:
        assert self._process.stdout
        for line in self._process.stdout:
            if line.startswith(_MARK):
                return json.loads(line.removeprefix(_MARK))
        raise RuntimeError(f"{self._name} exited with {self._process.wait()}")

    def wait_until_ready(self) -> None:
        if not self._is_ready:
            self._receive()
            self._is_ready = True

    def ask(self, question: object = None) -> Any:
        self.wait_until_ready()
        print(json.dumps(question), file=self._process.stdin, flush=True)
        return self._receive()


_MARK = "answer: "  # libraries print too


def serve(answer: Callable[[Any], object]) -> None:
    print(f"{_MARK}null", flush=True)
    for line in sys.stdin:
        print(f"{_MARK}{json.dumps(answer(json.loads(line)))}", flush=True)
