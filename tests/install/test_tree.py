"""`meson install`."""

import subprocess

from installed import check_data, check_main_job, need, output_of


def test_a_moved_tree_runs_the_main_job(prefix):
    need("cc", "pkg-config")
    check_main_job(prefix)


def test_it_has_the_tables_presets_and_code_objects(prefix):
    check_data(prefix)


def test_the_command_finds_the_inspector_and_that_its_presets(prefix):
    command = [prefix / "bin/kiln", "bench", "--device", "cpu", "--preset", "absent"]
    assert "attention" in subprocess.run(command, capture_output=True, text=True).stderr


def test_the_sample_is_a_valid_configuration(prefix):
    sample = prefix / "share/kiln/kilnd.conf"
    assert "slice_us = 2000" in output_of(prefix / "bin/kilnd", "--config", sample, "--check-config")
