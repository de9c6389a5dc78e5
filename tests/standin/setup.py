import os
import subprocess
import sys
from pathlib import Path

install_requires = ["six"]
root = Path(__file__).resolve().parent

# As in PyTorch 2.6: every command but these compiles, even `dist_info`.
compiles = not {"clean", "egg_info", "sdist"} & set(sys.argv)

if compiles and not (root / "build/CMakeCache.txt").exists():
    forwarded = [
        f"-D{name}={value}"
        for name, value in os.environ.items()
        if name.startswith(("USE_", "BUILD_", "CMAKE_"))
    ]
    prefix = f"-DCMAKE_INSTALL_PREFIX={root}/torch"
    subprocess.run(["cmake", "-GNinja", "-B", "build", prefix, *forwarded, root], check=True)
if "--cmake-only" in sys.argv:
    sys.exit()
if compiles and subprocess.run(["cmake", "--build", "build", "--target", "install"]).returncode:
    sys.exit(1)

from setuptools import setup  # noqa: E402 (configuring is a third quicker without it)

setup(
    name="torch",
    version=(root / "version.txt").read_text().strip(),
    packages=["torch"],
    package_data={"torch": ["lib/*.so"]},
    has_ext_modules=lambda: True,
    install_requires=install_requires,
)
