"""Compiles a changed copy of the backend, with the settings of a real build."""

import json
import shutil
import subprocess
import zipfile

from buildkit.pipeline.backend_wheel import PAYLOAD


def compile_variant(kit, folder, flags, texts):
    """Returns a folder for PYTHONPATH. `texts` replaces files, by their paths within csrc."""
    home, unpacked = kit.home / "test", folder / "unpacked"
    payload = shutil.copytree(PAYLOAD, folder / "payload", dirs_exist_ok=True)
    for name, text in texts.items():
        (payload / "csrc" / name).write_text(text)
    settings = json.loads(next(home.glob("trees/*/settings.json")).read_text())
    settings |= {"build": str(folder / "build"), "output": str(folder), "compile_flags": flags}
    (folder / "settings.json").write_text(json.dumps(settings))
    command = [home / "current/bin/python", "-B", payload / "make_wheel.py", "settings.json"]
    subprocess.run(command, cwd=folder, env=kit.env | {"CCACHE_DIR": folder / "ccache"}, check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(unpacked)
    return unpacked
