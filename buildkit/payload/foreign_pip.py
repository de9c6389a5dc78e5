"""Runs pip with another machine's environment markers. Usage: foreign_pip.py ARCH VERSION ARG...

`pip download --platform` chooses that machine's wheels, but follows this machine's markers.
"""

import platform
import runpy
import sys
from unittest import mock

if __name__ == "__main__":
    arch, version = sys.argv.pop(1), sys.argv.pop(1)
    with mock.patch.multiple(
        platform,
        machine=lambda: arch,
        python_version=lambda: version,
        python_version_tuple=lambda: tuple(version.split(".")),
    ):
        runpy.run_module("pip", run_name="__main__")
