"""What the AMD tests share: the built targets, the stand-in's settings, and trees that may be damaged."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from private_daemon import BUILD, KILN, TIMEOUT_S

OBJECTS = BUILD / "kernels/gpu"
BUILT = sorted(path.suffixes[0][1:] for path in OBJECTS.glob("gemm_finish.*.hsaco"))


def need_target(arch: str) -> str:
    if arch not in BUILT:
        pytest.skip(f"{arch} is not built")
    return arch


def need_program(name: str) -> str:
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def stand_in(**settings: object) -> dict[str, str]:
    """The environment in which a process finds the stand-in, and no other GPU."""
    named = {f"HIP_STAND_IN_{name.upper()}": str(value) for name, value in settings.items()}
    return {"LD_LIBRARY_PATH": str(BUILD / "tests/hip"), "CUDA_VISIBLE_DEVICES": "", **named}


def run(*command: str | Path, environment: dict[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    everything = os.environ | (environment or {})
    return subprocess.run(command, env=everything, capture_output=True, text=True, timeout=TIMEOUT_S)


def compile_kernels(source: str, arch: str, output: Path, *flags: str) -> None:
    """In `source`, KERNEL declares a kernel of 256 threads."""
    command = [
        need_program("clang-22"),
        "-x",
        "hip",
        "-O3",
        f"--offload-arch={arch}",
        "--offload-device-only",
    ]
    command += ["--no-gpu-bundle-output", "-nogpulib", "-nogpuinc", "-mcode-object-version=5", *flags]
    command += ['-DKERNEL=extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, 256))) void']
    subprocess.run([*command, "-", "-o", output], input=source, text=True, check=True)


class Tree:
    """A copy of `kiln`, the tables and one target's objects."""

    def __init__(self, root: Path, arch: str) -> None:
        self.arch = need_target(arch)
        self.kiln = root / KILN.relative_to(BUILD)
        self.objects, self.tables = root / "kernels/gpu", root / "configs/tables"
        patterns = [
            "client/cli/kiln",
            "client/libkiln.so*",
            "kernels/inspect/kiln-inspect",
            "kernels/gpu/kiln-blas-probe",
        ]
        for pattern in [*patterns, "configs/tables/*.json", f"kernels/gpu/*.{arch}.hsaco"]:
            for path in filter(Path.is_file, BUILD.glob(pattern)):
                copy = root / path.relative_to(BUILD)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, copy)

    def keep_only(self, *names: str) -> None:
        """Removes the other code objects."""
        for path in self.objects.iterdir():
            if path.name.split(".")[0] not in names:
                path.unlink()

    def object(self, name: str) -> Path:
        return self.objects / f"{name}.{self.arch}.hsaco"
