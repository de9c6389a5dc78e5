"""A FAKE of buildkit/payload/backend, whose C++ cannot compile against the stand-in.

It takes the same settings, and really compiles against the installed torch and the MPI. The wheel
has a `status`, and no backend.
"""

import json
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import torch

settings = json.loads(Path(sys.argv[1]).read_text())
build = Path(settings["build"])
shutil.copytree(Path(__file__).with_name("csrc"), build)
(build / "torch").symlink_to(Path(torch.__file__).parent)
compiler = [*settings["cxx"], "-fPIC", "-MD", "-I.", *settings["compile_flags"]]
commands = [
    [*compiler, "-c", "backend.cpp", "-o", "backend.o"],
    [*compiler, *settings["mpi_flags"], "-c", "mpi_calls.cpp", "-o", "mpi_calls.o"],
    [*settings["cxx"], "-shared", "backend.o", "mpi_calls.o", "-o", "C.so"],
]
for number, command in enumerate(commands, 1):
    print(f"[{number}/{len(commands)}] {shlex.join(command)}", flush=True)
    if subprocess.run(command, cwd=build).returncode:
        sys.exit(1)

MODULE = f"""
import ctypes, os

revision = ctypes.CDLL(os.path.dirname(__file__) + "/C.so").backend_revision()

def status():
    answer = os.environ.get("FAKE_ANSWER", {settings["backend"]!r})
    problem = None if answer else "The fake was told not to attach."
    return {{"backend": answer or None, "problem": problem, "host_copies": 0}}
"""
stem, output = f"torch_mpi_backend-{settings['version']}", Path(settings["output"])
with zipfile.ZipFile(output / f"{stem}-py3-none-any.whl", "w") as wheel:
    wheel.write(build / "C.so", "torch_mpi_backend/C.so")
    wheel.writestr("torch_mpi_backend/__init__.py", MODULE)
    wheel.writestr("torch_mpi_backend.pth", "import torch_mpi_backend\n")
    metadata = f"Metadata-Version: 2.1\nName: torch-mpi-backend\nVersion: {settings['version']}\n"
    wheel.writestr(f"{stem}.dist-info/METADATA", metadata)
    wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: false\n")
    wheel.writestr(f"{stem}.dist-info/RECORD", "")
