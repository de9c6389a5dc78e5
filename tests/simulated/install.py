"""Compiles the simulated device for this Python's torch, and installs it. Usage: install.py FOLDER

FOLDER must be on the `sys.path` of the Python that is to have the device.
"""

import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent


def install(folder):
    torch = Path(importlib.util.find_spec("torch").origin).parent
    package = shutil.copytree(
        HERE / "torch_simulated", folder / "torch_simulated", dirs_exist_ok=True
    )
    compiler = ["g++", "-std=c++20", "-fPIC", "-DNDEBUG"]
    objects = {source: package / f"{source.stem}.o" for source in HERE.glob("device/*.cpp")}
    for source, target in objects.items():
        command = [*compiler, "-isystem", torch / "include", "-c", source, "-o", target]
        subprocess.run(command, check=True)
    libraries = [torch / "lib" / name for name in ("libtorch_cpu.so", "libc10.so")]
    link = ["g++", "-shared", *objects.values(), *libraries, "-o", package / "device.so"]
    subprocess.run(link, check=True)
    info = folder / "torch_simulated-0.dist-info"
    info.mkdir(exist_ok=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: torch-simulated\nVersion: 0\n")
    (info / "entry_points.txt").write_text(
        "[torch.backends]\nsimulated = torch_simulated:register\n"
    )


if __name__ == "__main__":
    install(Path(sys.argv[1]))
