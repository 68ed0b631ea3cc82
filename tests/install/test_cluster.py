"""The manifests, as far as can be without a cluster: their schemas, and their commands in bare namespaces."""

import subprocess
import time
from pathlib import Path

import pytest
import yaml
from installed import need_namespaces, output_of
from private_daemon import ROOT, TIMEOUT_S

OBJECTS = {
    each["metadata"]["name"]: each
    for path in (ROOT / "deploy/kubernetes").glob("*.yaml")
    for each in yaml.safe_load_all(path.read_text())
}


def test_the_schemas():
    schemas = pytest.importorskip("kubernetes_validate", reason="`./run test --full` fetches the schemas")
    version = schemas.utils.latest_version()
    for each in OBJECTS.values():
        schemas.validate(each, version, strict=True)
    with pytest.raises(schemas.ValidationError, match="hostPid"):
        schemas.validate(
            OBJECTS["kiln-tenant"] | {"spec": {"containers": [], "hostPid": True}}, version, strict=True
        )


def test_the_images_user_is_the_manifests():
    recipe = (ROOT / "deploy/Containerfile").read_text()
    for vendor in ("nvidia", "amd"):
        user = OBJECTS[f"kilnd-{vendor}"]["spec"]["template"]["spec"]["securityContext"]
        assert f"\nUSER {user['runAsUser']}:{user['runAsGroup']}\n" in recipe


def contained(pod, container, command, folder):
    """The command with the container's user, groups and capabilities, in a PID namespace of its own."""
    context = pod["securityContext"] | container["securityContext"]
    groups = ",".join(map(str, context.get("supplementalGroups", [context["runAsGroup"]])))
    kept = "".join(f",+{name.lower()}" for name in context["capabilities"].get("add", []))
    return [
        *("unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--net"),
        *("setpriv", f"--reuid={context['runAsUser']}", f"--regid={context['runAsGroup']}"),
        *(f"--groups={groups}", f"--bounding-set=-all{kept}", "--no-new-privs", "--pdeathsig=KILL"),
        *(word.replace("/run/", f"{folder}/").replace("/etc/kiln/", f"{folder}/") for word in command),
    ]


@pytest.mark.parametrize("vendor", ["nvidia", "amd"])
def test_the_pods_commands_serve_the_tenants(prefix, monkeypatch, vendor):
    need_namespaces()
    folder = prefix.parent / vendor
    (folder / "kiln").mkdir(parents=True)
    folder.chmod(0o755)
    settings = Path(folder, "kilnd.conf")
    settings.write_text(OBJECTS["kilnd"]["data"]["kilnd.conf"].replace("/run/", f"{folder}/"))
    settings.chmod(0o644)
    monkeypatch.setenv("PATH", str(prefix / "bin"), prepend=":")
    monkeypatch.setenv("KILN_SOCKET", str(folder / "kiln"))
    monkeypatch.chdir(folder)

    pod, tenant = OBJECTS[f"kilnd-{vendor}"]["spec"]["template"]["spec"], OBJECTS["kiln-tenant"]["spec"]
    (first,), (server,), (client,) = pod["initContainers"], pod["containers"], tenant["containers"]
    output_of(*contained(pod, first, first["command"], folder))
    probe = contained(pod, server, server["readinessProbe"]["exec"]["command"], folder)
    assert subprocess.run(probe, capture_output=True).returncode == 1
    daemon = subprocess.Popen(contained(pod, server, ["kilnd", *server["args"], "--device", "cpu"], folder))
    try:
        deadline = time.monotonic() + TIMEOUT_S
        while subprocess.run(probe, capture_output=True).returncode != 0:
            assert (daemon.poll(), time.monotonic() < deadline) == (None, True)
            time.sleep(0.05)
        assert output_of(*contained(tenant, client, client["command"], folder)).endswith(" ok\n")
        refused = subprocess.run(contained(tenant, client, ["kiln", "reload"], folder), capture_output=True)
        assert b"permission_denied" in refused.stderr
    finally:
        daemon.kill()
        daemon.wait()
