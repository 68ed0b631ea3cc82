"""The Debian package. Nothing is installed on this machine: dpkg works in an overlay that ends with it."""

import re
from pathlib import Path

from installed import check_data, check_main_job, need, need_namespaces, output_of
from private_daemon import BUILD, ROOT


def test_the_package():
    """One test, so that it is built once however the tests are spread."""
    need("meson", "dpkg-deb", "dpkg-shlibdeps", "cc", "pkg-config")
    output_of(ROOT / "scripts/package", BUILD, ".", DPKG_DEB_COMPRESSOR_TYPE="none")
    (package,) = Path.cwd().glob("kiln_*.deb")
    assert re.match(r"libc6 \(>= ", output_of("dpkg-deb", "--field", package, "Depends"))
    assert output_of("dpkg-deb", "--field", package, "Recommends") == "libopenblas0\n"

    output_of("dpkg-deb", "--extract", package, "unpacked")
    check_main_job(Path.cwd() / "unpacked/usr")
    check_data(Path.cwd() / "unpacked/usr")
    units = "".join(unit.read_text() for unit in Path("unpacked/usr/lib/systemd").glob("*/*.service"))
    assert (
        re.findall(r"^Exec(?:Start|Reload)=(\S+)", units, re.MULTILINE)
        == [
            "/usr/bin/kilnd",
            "/usr/bin/kiln",
        ]
        * 3
    )

    need("systemd-sysusers", "deb-systemd-helper")
    need_namespaces()
    isolated = ["unshare", "--mount", "--net", "--pid", "--fork", "--kill-child"]
    assert output_of(*isolated, ROOT / "tests/install/deb_lifecycle.sh", package).endswith("Passed\n")
