"""What every kind of installation must be able to do."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from private_daemon import BUILD, ROOT, private_daemon

FULL = bool(os.environ.get("KILN_TEST_FULL"))


def output_of(*command: str | Path, **environment: str) -> str:
    result = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=600
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def need(*programs: str) -> None:
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"{' and '.join(missing)} must be installed")


def need_namespaces() -> None:
    need("unshare", "setpriv")
    if os.geteuid() != 0 or subprocess.run(["unshare", "--mount", "--pid", "--fork", "true"]).returncode:
        pytest.skip("it needs root, with the right to make namespaces")


def option(name: str) -> str:
    options = json.loads((BUILD / "meson-info/intro-buildoptions.json").read_text())
    return str(next(each["value"] for each in options if each["name"] == name))


def check_main_job(prefix: Path) -> None:
    """Starts the tree's daemon, and has the tree's command and a C program that is built here use it."""
    libraries = prefix / option("libdir")
    flags = output_of("pkg-config", "--cflags", "--libs", "kiln", PKG_CONFIG_LIBDIR=f"{libraries}/pkgconfig")
    source = shutil.copy(ROOT / "client/examples/gemm.c", ".")
    output_of("cc", "-std=c11", "-Wall", "-Werror", source, *flags.split(), f"-Wl,-rpath,{libraries}")
    with private_daemon(installed=prefix / "bin") as daemon:
        assert daemon.run("./a.out").stdout == "58 64\n139 154\n"
        assert daemon.kiln("bench", "gemm", "3x40x24", "--seconds", "0.001").endswith(" ok\n")
        plugin = daemon.kiln("exec", "--", "printenv", "GGML_BACKEND_PATH")
        assert plugin == f"{libraries}/kiln/libggml-kiln.so\n"
    assert f"=> {prefix}/" in output_of("ldd", prefix / "bin/kiln") or option("static_deps") == "True"


def check_data(prefix: Path) -> None:
    """Every table, preset and code object is there, byte for byte."""
    data = prefix / option("libdir") / "kiln"
    plan = json.loads((BUILD / "meson-info/intro-installed.json").read_text())
    objects = [Path(built) for built in plan if built.endswith((".cubin", ".hsaco"))]
    for folder, originals in (
        ("tables", (ROOT / "configs/tables").glob("*.json")),
        ("presets", (ROOT / "configs/presets").glob("*.cells")),
        ("objects", objects),
    ):
        for original in originals:
            assert (data / folder / original.name).read_bytes() == original.read_bytes(), original
    assert os.access(data / "objects/kiln-blas-probe", os.X_OK)
