"""Collecting job scripts, and the programs and images that they name."""

import os
import re
from pathlib import Path
from typing import List, Optional

from ..text import to_bytes
from .collection import Collection


def add_script(collection: Collection, path: Path) -> None:
    text = collection.add_file(path, "scripts/", "a job or install script")
    add_files_of_script(collection, text, [path.parent, Path.cwd()])


def add_files_of_script(collection: Collection, text: str, folders: List[Path]) -> None:
    """Adds the Python programs that a script starts, and describes its container images."""
    text = re.sub(r"(?m)^\s*#.*", "", text)
    variables = dict(collection.environ, **dict(re.findall(r"""(\w+)=["']?([^\s"']+)""", text)))

    def expanded(word: str) -> str:
        for _ in range(3):
            word = re.sub(r"\$\{?(\w+)\}?", lambda name: variables.get(name[1], "."), word)
        return os.fsdecode(to_bytes(re.sub(r"^~", lambda _: variables.get("HOME", "~"), word)))

    def find(word: str) -> Optional[Path]:
        return next(filter(os.path.isfile, (folder / expanded(word) for folder in folders)), None)

    words = ["".join(parts) for parts in re.findall(r""""(.*?)"|'(.*?)'|([^\s;"'=]+)""", text)]
    for word in re.findall(r"""\bcd +["']?([^\n;&"']*[^\s;&"'])""", text):
        folders = [folders[0] / expanded(word), *folders]
    for path in filter(None, map(find, [w for w in words if w.endswith((".py", ".sif"))][:20])):
        if path.suffix == ".sif":
            tool = "apptainer" if collection.which("apptainer") else "singularity"
            inside = [tool, "exec", str(path), "mpirun", "--version"]
            about = "an image's definition, and its MPI"
            collection.report("image.txt", about, [tool, "inspect", "--deffile", str(path)], inside)
        elif path.name not in ("setup.py", "build_amd.py", "collector.py"):
            collection.add_file(path, "programs/", "a program that a script starts", "code")
