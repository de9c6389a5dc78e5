"""Builds that are real virtual environments, whose packages are small FAKES made here."""

import base64
import hashlib
import subprocess
import sys
import zipfile

from benchmarks.releases import fake_lock
from buildkit.lock.lockfile import PackageSet
from buildkit.machine.environment import Environment
from buildkit.machine.tools import find_python
from buildkit.process import Runner
from buildkit.store.builds import Build, Record
from buildkit.store.guard import install_guard
from buildkit.store.hard_links import link_identical
from buildkit.store.packages import Wheelhouse
from buildkit.store.shared_packages import link_packages
from buildkit.store.wheel_install import site_packages, write_bytecode
from tests.releases.conftest import ago

PYTHON = find_python(sys.executable, Environment({}))
_MAIN = "lambda: print(sys.prefix)"


def wheel(folder, name, version, files=None, requires=(), tag="py3-none-any"):
    """Its package has `version`, and a command of its name that prints `sys.prefix`."""
    info = f"{name}-{version}.dist-info"
    texts = {
        f"{name}/__init__.py": f"import sys\nversion = '{version}'\nmain = {_MAIN}",
        **(files or {}),
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + "".join(f"Requires-Dist: {one}\n" for one in requires),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name}={name}:main\n",
    }
    record = f"{info}/RECORD,,\n"
    for file, text in texts.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode()
        record += f"{file},sha256={digest.rstrip('=')},{len(text)}\n"
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path := folder / f"{name}-{version}-{tag}.whl", "w") as archive:
        for file, text in (texts | {f"{info}/RECORD": record}).items():
            archive.writestr(zipfile.ZipInfo(file), text)
    return path


def small_build(site, name, days, shared, own=(), earlier=None, base=PYTHON, **manifest):
    """As `install` makes one. `shared` are the ready-made wheels, and `own` the compiled ones."""
    build, wheelhouse = (
        Build(site.layout.builds / name),
        Wheelhouse(site.layout.cache, base, Runner({})),
    )
    shared, own = ([wheelhouse.keep(path) for path in paths] for paths in (shared, own))
    wheelhouse.make_venv(build.prefix, ())
    link_packages(build.prefix, shared, wheelhouse, 1)
    wheelhouse.install(build.prefix, own, earlier and earlier.prefix)
    if earlier:
        link_identical(build.prefix, earlier.prefix)
    install_guard(site_packages(build.prefix))
    write_bytecode(build.prefix, Runner({}), 1, earlier and earlier.prefix)
    lock = fake_lock("test", **manifest)
    changes = {"run_packages": PackageSet(request="", packages=shared)}
    changes["toolchain"] = lock.toolchain.model_copy(update={"python": base})
    facts = {"id": name, "created": ago(days), "run": "", "lock": lock.model_copy(update=changes)}
    facts |= {"compile_key": "", "build_key": name, "tool": "0", "trial": False, "mutable": False}
    build.complete(Record(**facts, lacks=[], wheel=own[0] if own else None))
    site.prove(name, days)
    return build


def python(prefix, code):
    command = [prefix / "bin/python", "-c", code]
    done = subprocess.run(command, capture_output=True, text=True, cwd="/", env={})
    return (done.stdout + done.stderr).strip()
