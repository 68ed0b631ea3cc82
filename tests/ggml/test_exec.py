"""`kiln exec`, and failures that must not end on llama.cpp's CPU."""

import json
import subprocess

import llama_cpp
import pytest
from gguf_files import Shape, tiny_model
from llama_cpp import PLUGIN, attempt, command_of
from private_daemon import KILN, ROOT, private_daemon

needs_llama = pytest.mark.usefixtures("_llama")
COMPLETE = ("-p", "kiln", "-n", 8, "--temp", 0, "-no-cnv", "--ignore-eos")


def whole_completion(daemon, model):
    """On a busy machine llama-completion can exit before its logging thread has written all the text."""
    for runs in range(1, 20):
        text = llama_cpp.run(daemon, "completion", "-m", model, *COMPLETE).stdout
        if text.endswith("\n\n"):
            return text, runs
    raise AssertionError(f"its text never ended: {text!r}")


@pytest.mark.parametrize("last", [["--class", "batch", "--"], ["--class", "batch"], ["--cla", "batch", "--"]])
def test_it_becomes_the_command(daemon, last):
    script = 'echo "$GGML_BACKEND_PATH $LLAMA_ARG_DEVICE $KILN_CLASS $KILN_SOCKET $1"; exit 7'
    options = ["--socket", str(daemon.socket), *last]
    result = attempt([str(KILN), "exec", *options, "sh", "-c", script, "sh", "--help"])
    assert (result.returncode, result.stdout) == (7, f"{PLUGIN} KILN0 batch {daemon.socket} --help\n")


@pytest.mark.parametrize(
    ("arguments", "environment", "message"),
    [
        (["--", "echo"], {"KILN_SOCKET": "nowhere"}, "no kiln daemon is running"),
        (["--", "echo"], {"KILN_GGML_PLUGIN": "absent.so"}, "KILN_GGML_PLUGIN is absent.so: No such file"),
        (["--tenant", "stranger", "--", "echo"], {}, "stranger"),
        (["--class", "urgent", "--", "echo"], {}, "urgent"),
        (["--", "./no-such-program"], {}, "cannot run ./no-such-program"),
        ([], {}, "exec needs a command"),
    ],
)
def test_it_fails_before_the_command_starts(daemon, arguments, environment, message):
    result = attempt([str(KILN), "exec", *arguments], {"KILN_SOCKET": str(daemon.socket), **environment})
    assert result.returncode in (1, 2)
    assert not result.stdout
    assert message in result.stderr


@needs_llama
def test_our_declarations_are_those_of_ggml(tmp_path):
    source, headers = ROOT / "tests/ggml/abi_test.c", llama_cpp.PREFIX / "include"
    subprocess.run(["cc", "-std=c11", "-fsyntax-only", "-I", ROOT, "-isystem", headers, source], check=True)


@needs_llama
def test_completion(daemon, tiny, work):
    text, runs = whole_completion(daemon, tiny())
    assert work()["passes"] == 7 * runs
    assert text == whole_completion(None, tiny())[0]


@needs_llama
@pytest.mark.parametrize("version", ["0.9.4", "0.22.0", "1.0.0"])
def test_an_unknown_ggml_is_refused(daemon, tiny, work, tmp_path, version):
    """llama-bench would go on without the plugin."""
    shim, source = tmp_path / "version.so", f'const char *ggml_version(void) {{ return "{version}"; }}'
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", shim], input=source, text=True, check=True)
    result = attempt(command_of(daemon, "bench", "-m", tiny(), preloads=[shim]))
    assert (result.returncode, result.stdout) == (1, "")
    assert f"this program has ggml {version}, but the plugin knows the tables of" in result.stderr
    assert work()["jobs_completed"] == 0


@needs_llama
@pytest.mark.parametrize(
    ("context", "intermediate", "message"),
    [(256, 4096, "storing blk."), (16384, 512, "a buffer of 16777216 bytes")],
    ids=["weights", "cache"],
)
def test_a_refused_allocation_names_the_cause(tmp_path, context, intermediate, message):
    model = tiny_model(tmp_path / "model.gguf", shape=Shape(intermediate=intermediate))
    with private_daemon(settings="[tenants]\ndevice_memory = 8 MiB\n") as daemon:
        result = attempt(
            command_of(daemon, "completion", "-m", model, "-c", context, "-fit", "off", *COMPLETE)
        )
    assert result.returncode != 0
    assert f"kiln: quota_exceeded: {message}" in result.stderr
    assert not result.stdout


@needs_llama
def test_a_quantized_cache_is_refused(daemon, tiny):
    result = attempt(command_of(daemon, "completion", "-m", tiny(), "-ctk", "q8_0", *COMPLETE))
    assert (result.returncode, result.stdout) == (1, "")
    assert "kiln: unsupported: cache_k_l0 is q8_0, but a cache must be f16, bf16 or f32" in result.stderr


@needs_llama
@pytest.mark.parametrize(("quota", "free"), [("unlimited", 512), ("8 MiB", 8)])
def test_the_device_is_listed_with_the_memory_that_the_tenant_may_use(quota, free):
    settings = f"[limits]\ndevice_memory = 512 MiB\n[tenants]\ndevice_memory = {quota}\n"
    with private_daemon(settings=settings) as daemon:
        name = json.loads(daemon.kiln("status", "--json"))["device"]["name"]
        listing = llama_cpp.run(daemon, "completion", "--list-devices").stdout
    assert f"KILN0: {name} through kiln (512 MiB, {free} MiB free)" in listing
