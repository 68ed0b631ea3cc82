import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import llama_cpp
import pytest
from gguf_files import tiny_model
from private_daemon import private_daemon


@pytest.fixture(scope="session")
def daemon():
    with private_daemon() as running:
        yield running


@pytest.fixture(scope="session")
def _llama():
    if reason := llama_cpp.why_no_llama():
        pytest.skip(reason)


@pytest.fixture(autouse=True)
def _quiet_threads(monkeypatch):
    """llama.cpp's threads would spin beside the other tests. No program can fall back to a default socket."""
    monkeypatch.setenv("LLAMA_ARG_THREADS", "1")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("KILN_SOCKET", "no-daemon")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The file of a tiny random model, by architecture and type."""
    folder = tmp_path_factory.mktemp("models")

    @cache
    def make(architecture="llama", kind="F16"):
        path = folder / f"{architecture}-{kind}.gguf"
        if kind in ("F32", "F16", "BF16"):
            return tiny_model(path, architecture, kind)
        return llama_cpp.quantize(make(architecture), path, kind)

    return make


@pytest.fixture
def work(daemon):
    """What the daemon has done since the last call. None of it may have failed."""
    last = {}

    def since():
        stats = llama_cpp.stats(daemon)
        now = {name: stats[name] for name in ("jobs_completed", "jobs_failed", "program_runs")}
        now |= {name: stats["merging"][name] for name in ("passes", "merged_runs")}
        done = {name: now[name] - last.get(name, now[name]) for name in now}
        last.update(now)
        assert done["jobs_failed"] == 0
        return done

    since()
    return since


@pytest.fixture(scope="session")
def apart(daemon, _llama):
    """Calls a function in a process that can load the plugin."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with pytest.MonkeyPatch.context() as patch:
            for name, value in (
                llama_cpp.sanitizer_environment() | {"KILN_SOCKET": str(daemon.socket)}
            ).items():
                patch.setenv(name, value)
            pool.submit(int).result()
        yield lambda function, *arguments: pool.submit(function, *arguments).result()
