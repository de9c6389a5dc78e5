"""The stand-in project as real git repositories."""

import shutil
import subprocess
from pathlib import Path

STANDIN = Path(__file__).with_name("standin")
_SETTINGS = ("user.name=Tests", "user.email=tests@example.invalid", "protocol.file.allow=always")
#: For a manifest. These checks compile and start programs, which is a quarter of a stand-in build.
#: tests/doctor tries them, and so do the builds of real torch and the first test of the pipeline.
SKIP_PROBES = {
    "skip": [
        *("compilers", "cxx-runtime", "mpi-link", "python-link", "mpi-load", "launch"),
        *("python", "cxx-standard", "gpu-compile", "gpu-allreduce"),
    ]
}


def git(folder, *arguments):
    settings = [word for setting in _SETTINGS for word in ("-c", setting)]
    command = ["git", *settings, "-C", folder, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


class Repository:
    def __init__(self, path, files=None):
        self.path = path
        path.mkdir(parents=True, exist_ok=True)
        git(path, "init", "--initial-branch=main")
        self.commit(files or {})

    @property
    def url(self):
        return self.path.as_uri()

    def commit(self, files):
        """Writes the files, or removes those given as None. Returns the commit."""
        for name, text in files.items():
            if text is None:
                (self.path / name).unlink()
            else:
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                (self.path / name).write_text(text)
        git(self.path, "add", "--all")
        git(self.path, "commit", "--allow-empty", "--message=Change")
        return git(self.path, "rev-parse", "HEAD")

    def edit(self, name, old, new):
        text = (self.path / name).read_text()
        assert old in text
        return self.commit({name: text.replace(old, new)})

    def add_submodule(self, other, path):
        git(self.path, "submodule", "add", f"../{other.path.name}", path)
        self.commit({})


def make_standin(folder):
    """pytorch, with third_party/outer, which has third_party/inner."""
    inner = Repository(folder / "inner", {"inner.h": "#define INNER_REVISION 1\n"})
    outer = Repository(folder / "outer", {"LICENSE": "none\n"})
    outer.add_submodule(inner, "third_party/inner")
    inner.commit({"inner.h": "#error The commit that outer pins is the one before.\n"})
    shutil.copytree(STANDIN, folder / "pytorch", ignore=shutil.ignore_patterns("__pycache__"))
    (folder / "pytorch/gitignore").rename(folder / "pytorch/.gitignore")
    project = Repository(folder / "pytorch")
    project.add_submodule(outer, "third_party/outer")
    return project


def use_scikit_build(project):
    """Gives the stand-in the shape of PyTorch 2.14, whose build backend computes its metadata."""
    folder = STANDIN.with_name("standin-scikit-build")
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    texts = {str(path.relative_to(folder)): path.read_text() for path in files}
    project.commit(texts | {"setup.py": None})
