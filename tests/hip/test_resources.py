"""The resource gate passes every built target, and each of its checks can fail."""

import json
import os
import re
import shutil

import pytest
from amd_tools import BUILT, OBJECTS, compile_kernels, need_program, need_target, run
from private_daemon import KILN

KNOWN = ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1101", "gfx1102", "gfx1103"]
KNOWN += ["gfx1150", "gfx1151", "gfx1152", "gfx1153", "gfx1200", "gfx1201", "gfx1250"]
each_built = pytest.mark.parametrize("arch", BUILT or ["gfx1151"])


def listing(output):
    """Each kernel's VGPRs, SGPRs, spills, scratch, LDS, occupancy and matrix instruction."""
    return {name: rest.split() for name, rest in re.findall(r"^(\w+)((?: +\d+){6} +\S+)$", output, re.M)}


def failures(tree):
    result = run(tree.kiln, "kernels", "--arch", tree.arch)
    assert result.returncode == 1, result.stdout
    assert "the resource gate failed" in result.stderr
    return "\n".join(re.findall(r"^FAIL (.*)$", result.stdout, re.M))


def edit_rows(tree, variant, edit):
    """`edit` changes a row in place, or returns True to remove it."""
    for path in tree.tables.glob("*.json"):
        table = json.loads(path.read_text())
        table["rows"] = [row for row in table["rows"] if row["variant"] != variant or edit(row) is not True]
        path.write_text(json.dumps(table))


@each_built
def test_the_gate_passes(arch):
    result = run(KILN, "kernels", "--arch", need_target(arch))
    assert result.returncode == 0, result.stdout + result.stderr
    kernels = listing(result.stdout)
    assert result.stdout.endswith(f"{arch}: {len(kernels)} kernels, problems: 0\n")
    assert kernels["tiled_128x128_bf16"][-1] == ("mfma" if arch.startswith("gfx9") else "wmma")


@pytest.mark.skipif(not os.environ.get("KILN_TEST_FULL"), reason="only ./run test --full builds every target")
def test_every_known_target_is_built():
    assert sorted(KNOWN) == BUILT


@each_built
def test_the_listing_agrees_with_llvm(arch):
    kernels = listing(run(KILN, "kernels", "--arch", need_target(arch)).stdout)
    objects = sorted(OBJECTS.glob(f"*.{arch}.hsaco"))
    notes = run(need_program("llvm-readelf-22"), "--notes", *objects).stdout
    code = run(need_program("llvm-objdump-22"), "-d", *objects).stdout
    bodies = dict(re.findall(r"^\w+ <(\w+)>:\n((?:\t.*\n)*)", code, re.M))
    keys = [
        "vgpr_count",
        "sgpr_count",
        "vgpr_spill_count",
        "private_segment_fixed_size",
        "group_segment_fixed_size",
    ]
    columns = [re.findall(rf"\.{key}: +(\w+)", notes) for key in ["symbol", *keys]]
    assert {name: row[:5] for name, row in kernels.items()} == {
        name: rest for name, *rest in zip(*columns, strict=True)
    }
    for name, row in kernels.items():
        assert (row[-1] != "-") == bool(re.search(r"\bv_(mfma|wmma)_", bodies[name])), name


@pytest.mark.parametrize("arch", KNOWN)
def test_occupancy_agrees_with_the_compiler(tree, arch):
    """One wave a block and LDS in whole granules, where the compiler's coarser model is exact."""
    source = "".join(
        f'KERNEL v{count}() {{ asm volatile("" ::: "v{count - 1}"); }}\n'
        for count in (8, 65, 97, 121, 169, 241)
    ).replace("KERNEL", 'extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, 32))) void')
    source += """KERNEL lds(int *p) {
        __attribute__((shared)) volatile int words[10240];
        words[p[0]] = 1;
        p[1] = words[p[2]];
    }"""
    for built in tree.objects.iterdir():
        built.unlink()
    compile_kernels(source, arch, tree.objects / f"probe.{arch}.hsaco")
    compile_kernels(source, arch, tree.objects / "probe.s", "-S")
    ours = [row[5] for row in listing(run(tree.kiln, "kernels").stdout).values()]
    assert len(ours) == 7
    assert ours == re.findall(r"; Occupancy: (\d+)", (tree.objects / "probe.s").read_text())


def test_a_spill_fails(tree):
    clobbers = ", ".join(f'"v{i}"' for i in range(256))
    source = f'KERNEL gemm_finish(volatile int *p) {{ int x = *p; asm volatile("" ::: {clobbers}); *p = x; }}'
    compile_kernels(source, tree.arch, tree.object("gemm_finish"))
    assert re.search(r"gemm_finish: it spills [1-9]\d* VGPRs", failures(tree))


def test_scratch_fails(tree):
    source = "KERNEL gemm_finish(int *p) { volatile int a[500]; a[p[0]] = 1; p[1] = a[p[2]]; }"
    compile_kernels(source, tree.arch, tree.object("gemm_finish"))
    assert re.fullmatch(r"gemm_finish: it uses 20\d\d bytes of scratch", failures(tree))


def test_the_wrong_wave_size_fails(tree):
    compile_kernels("KERNEL gemm_finish() {}", tree.arch, tree.object("gemm_finish"), "-mwavefrontsize64")
    assert failures(tree) == "gemm_finish: its waves have 64 lanes, not 32"


@pytest.mark.parametrize(
    ("claim", "message"),
    [
        ({"lds": 12}, r"it has \d+ bytes of LDS, but a row claims 12"),
        ({"lds": 65536}, r"it has \d+ bytes of LDS, but a row claims 65536"),
        ({"occupancy": 17}, r"its occupancy is \d+, but a row claims 17"),
        ({"matrix": True}, "it has no wmma instruction, but a row claims one"),
    ],
)
def test_a_false_claim_fails(tree, claim, message):
    edit_rows(tree, "fma_64x64", lambda row: row.get("resources", {}).update(claim))
    assert re.fullmatch(f"fma_64x64_f32: {message}", failures(tree))


def test_a_claim_of_lds_is_held_to_a_variants_largest_kernel(tree):
    kernels = listing(run(tree.kiln, "kernels", "--arch", tree.arch).stdout)
    decode, prefill = (int(kernels[f"flash_256_{kind}"][4]) for kind in ("decode", "prefill"))
    assert decode < prefill
    edit_rows(tree, "flash_256", lambda row: row.get("resources", {}).update(lds=decode))
    assert failures(tree) == f"flash_256_prefill: it has {prefill} bytes of LDS, but a row claims {decode}"


def test_a_kernel_without_a_claim_fails(tree):
    edit_rows(tree, "fma_64x64", lambda row: row.pop("resources", None))
    assert failures(tree) == "fma_64x64_f32: no row states its resources"


def test_an_unreachable_variant_fails(tree):
    edit_rows(tree, "fma_128x128", lambda row: True)
    assert failures(tree) == "fma_128x128_f32: it is built, but no row can reach it"


def test_an_unreachable_dtype_fails(tree):
    edit_rows(tree, "tiled_64x64", lambda row: row["when"].update(dtype=["f16"]))
    assert failures(tree) == "tiled_64x64_bf16: it is built, but no row can reach it"


def test_a_kernel_of_no_variant_fails(tree):
    compile_kernels("KERNEL stray() {}", tree.arch, tree.object("stray"))
    assert failures(tree) == "stray: it is built, but no row can reach it"


def test_a_missing_kernel_fails(tree):
    tree.object("gemm_fma").unlink()
    tree.object("gemm_finish").unlink()
    found = failures(tree)
    assert "fma_64x64: a row names it, but no kernel is built for that row" in found
    assert "gemm_finish: every target needs it" in found


def test_a_row_with_no_such_variant_fails(tree):
    edit_rows(tree, "fma_64x64", lambda row: row.update(variant="fma_65x65") if "launch" in row else None)
    assert "rows name a variant that does not exist" in failures(tree)


@pytest.mark.parametrize(
    ("resources", "message"),
    [
        ({"lds": 0}, 'needs "occupancy", an integer from 1'),
        ({"lds": -1, "occupancy": 1}, 'needs "lds", an integer from 0'),
        ({"lds": 0, "occupancy": 1, "matrix": "yes"}, '"matrix" must be true or false'),
        ({"vgprs": 1}, 'unknown field "vgprs"'),
        (3, 'needs "lds"'),
    ],
)
def test_a_malformed_claim_is_refused(tree, resources, message):
    edit_rows(tree, "fma_64x64", lambda row: row.update(resources=resources))
    assert message in run(tree.kiln, "kernels").stderr


def test_bad_objects_are_named(tree):
    shutil.copy(tree.object("gemm_fma"), tree.objects / "gemm_fma.gfx1150.hsaco")
    assert "gemm_fma.gfx1150.hsaco: it holds code for gfx1151" in run(tree.kiln, "kernels").stderr
    tree.object("gemm_dot").write_text("not an object")
    assert "gemm_dot.gfx1151.hsaco: not an ELF file" in run(tree.kiln, "kernels", "--arch", tree.arch).stderr


def test_unknown_and_unbuilt_architectures_are_explained(tree):
    result = run(tree.kiln, "kernels", "--arch", "gfx1030")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.endswith(f'"gfx1030"; kiln knows {", ".join(KNOWN)}\n')
    assert "no kernels were built for gfx942" in run(tree.kiln, "kernels", "--arch", "gfx942:xnack-").stderr
