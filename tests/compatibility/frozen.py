"""A release as `record.py` froze it in tests/data/COMMIT.

`files.tar.xz` holds what the release wrote below /srv, and `interface.json` what it answered.
The files name their own paths, so a test mounts them on /srv again, in a private namespace.
"""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

from tests import components
from tests.driver import Kit

DATA = Path(__file__).parent.parent / "data"
MOUNT = Path("/srv")
#: Sections whose keys are data, such as the names of variables and files.
_OPEN_SECTIONS = {"env", "variables", "files", "seconds", "libraries", "packages", "folders"}


def key_paths(value, prefix=""):
    """Every key of a JSON document, such as `builds[].id`."""
    if isinstance(value, list):
        return {path for item in value for path in key_paths(item, f"{prefix}[]")}
    if not isinstance(value, dict) or prefix.rpartition(".")[2] in _OPEN_SECTIONS:
        return set()
    paths = {f"{prefix}.{key}".lstrip("."): inner for key, inner in value.items()}
    return set(paths).union(*(key_paths(inner, path) for path, inner in paths.items()))


def documents(folder):
    """Each stored JSON file below the folder, with its content."""
    found = {}
    for path in sorted(folder.rglob("*.json")):
        if path.read_bytes().startswith(b'{\n "format": "buildkit-'):
            found[path] = json.loads(path.read_text())
    return found


def interface(release):
    return json.loads((DATA / release / "interface.json").read_text())


def unpack(release, folder):
    subprocess.run(["tar", "-xf", DATA / release / "files.tar.xz", "-C", folder], check=True)


def restore(release, folder, wheels):
    """Returns a Kit that sees the release's files on /srv, and its wrapper for `Kit.run`."""
    components.require(
        subprocess.run([components.program("unshare"), "-rm", "true"]).returncode == 0,
        "mount namespaces",
    )
    unpack(release, folder)
    for record in folder.glob("home/*/builds/*/record.json"):
        (site_packages,) = record.parent.glob("lib/*/site-packages")
        for package in json.loads(record.read_text())["lock"]["run_packages"]["packages"]:
            _restore_package(package, site_packages, wheels)
    kit = Kit(folder)
    kit.env |= {
        "PATH": "/usr/bin:/bin",
        "BUILDKIT_HOME": f"{MOUNT}/home",
        "BUILDKIT_SITES": f"{MOUNT}/sites",
    }
    mount = f'mount --bind "$PWD" {MOUNT} && cd {MOUNT} && exec "$@"'
    return kit, ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]


def _restore_package(package, site_packages, wheels):
    """The archive leaves out other projects' code, which is the same in their wheels."""
    if not (wheels / package["file"]).exists():
        download = [sys.executable, "-m", "pip", "download", "-qq", "--no-deps", "--dest", wheels]
        subprocess.run([*download, f"{package['name']}=={package['version']}"], check=True)
    with zipfile.ZipFile(wheels / package["file"]) as wheel:
        missing = [name for name in wheel.namelist() if not (site_packages / name).exists()]
        wheel.extractall(site_packages, missing)
