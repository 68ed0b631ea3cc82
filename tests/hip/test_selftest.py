import json
from pathlib import Path

from amd_tools import compile_kernels, run, stand_in
from private_daemon import KILN


def selftest(tree, **settings):
    """The result, the report, and its variants by name."""
    result = run(tree.kiln, "selftest", environment=stand_in(target=tree.arch, **settings))
    report = json.loads(Path("kiln-selftest.json").read_text())
    return result, report, {variant["name"]: variant for variant in report["variants"]}


def test_every_variant_is_run_with_yields_and_reported(tree):
    result, report, variants = selftest(tree, integrated=1, version=60342134)
    assert result.returncode == 0, result.stdout + result.stderr
    assert report["passed"]
    assert f"kiln {report['kiln']}\n" == run(KILN, "--version").stdout
    assert (report["device"]["arch"], report["device"]["runtime"]) == ("gfx1151", "HIP 6.3.42134")
    assert "integrated, wave 32, 64 KiB of LDS a block, 1536 VGPRs" in report["device"]["traits"]
    rows = json.loads((tree.tables / "gfx1151.json").read_text())["rows"]
    assert set(variants) == {row["variant"] for row in rows}
    verdicts = {name: variant["verdict"] for name, variant in variants.items()}
    assert verdicts == {name: "absent" if name.startswith("vendor_") else "right" for name in variants}
    assert variants["tiled_128x128"]["yields"] > 0
    assert variants["dot_8"]["yields"] > 0


def test_it_outlives_a_fault_and_lists_only_built_variants(tree):
    tree.keep_only("gemm_fma", "gemm_finish")
    result, report, variants = selftest(tree, fault_in="fma_128x128_*")
    assert (result.returncode, report["passed"]) == (1, False)
    assert [(name, each["verdict"]) for name, each in variants.items()] == [
        ("fma_128x128", "crashed"),
        ("fma_64x64", "right"),
    ]
    assert "signal 6" in variants["fma_128x128"]["detail"]


def test_arguments_that_disagree_with_the_object_are_refused(tree):
    tree.keep_only("gemm_finish")
    source = "struct Short { long words[2]; }; KERNEL fma_64x64_f32(Short gate, Short args) {}"
    compile_kernels(source, tree.arch, tree.object("gemm_fma"))
    result, _, variants = selftest(tree)
    assert (result.returncode, variants["fma_64x64"]["verdict"]) == (1, "wrong")
    assert variants["fma_64x64"]["detail"].endswith("launching a kernel: invalid argument")


def test_the_report_holds_no_path(tree):
    tree.keep_only("gemm_fma", "gemm_finish")
    tree.object("gemm_fma").rename(tree.object("misplaced"))
    result, report, variants = selftest(tree)
    assert str(tree.objects) in result.stdout
    assert variants["fma_64x64"]["detail"].endswith("hip:0: (a file): refused by the stand-in")
    assert "/" not in json.dumps(report)


def test_without_a_gpu_it_says_so_and_checks_the_cpu():
    result = run(KILN, "selftest", "--report", "r.json", environment=stand_in())
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("No usable GPU, so the CPU is checked: ")
    assert json.loads(Path("r.json").read_text())["device"]["spec"] == "cpu"


def test_failures_name_their_cause():
    result = run(KILN, "selftest", "--device", "hip:0", environment=stand_in())
    assert (result.returncode, list(Path().iterdir())) == (1, [])
    assert result.stderr.startswith("kiln: no_device: hip:0: HIP 7.0.0 finds no AMD GPU")
    result = run(KILN, "selftest", "--device", "cpu", "--report", "absent/r.json")
    assert "cannot write the report to absent/r.json: No such file" in result.stderr
    assert run(KILN, "selftest", "hip:0").returncode == run(KILN, "kernels", "gfx1151").returncode == 2
