"""A fetch on a login node that allows a user 100 processes and threads."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests import components
from tests.projects import Repository, git

#: A user id that nothing else on the machine runs as.
USER = 61_457
#: Of the 100, this leaves 40 for the user's shells and editor.
FETCH = f"""
import os, resource, sys
from pathlib import Path
from buildkit.process import Runner
from buildkit.site.source import Source
from buildkit.source.access import Access
from buildkit.source.kinds import pin_source

home = Path(sys.argv[1])
source = Source(git=(home / "pytorch").as_uri())
access = Access(home / "cache", Runner({{"PATH": "/usr/bin:/bin", "HOME": str(home)}}))
os.setuid({USER})
resource.setrlimit(resource.RLIMIT_NPROC, (60, 60))
print(len(pin_source(source, access).submodules))
"""


def test_a_fetch_of_many_submodules_fits():
    components.root()
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        home = Path(folder)
        # Files that are alike, so that git has deltas to work on in threads.
        shared = "".join(f"line {number}\n" for number in range(2000))
        library = Repository(home / "library", {f"{n}.c": f"{n}\n{shared}" for n in range(400)})
        commit = git(library.path, "rev-parse", "HEAD")
        project, listing = Repository(home / "pytorch"), ""
        for name in (f"library{number}" for number in range(10)):
            shutil.copytree(library.path / ".git", home / name)
            listing += f'[submodule "{name}"]\npath = {name}\nurl = ../{name}\n'
            (project.path / name).mkdir()
            git(project.path, "update-index", "--add", "--cacheinfo", f"160000,{commit},{name}")
        project.commit({".gitmodules": listing})
        # This is git's own default on a Grace login node, which has 144 cores.
        (home / ".gitconfig").write_text("[pack]\nthreads = 144\n")
        subprocess.run(["chown", "-R", str(USER), home], check=True)
        done = subprocess.run(
            [sys.executable, "-c", FETCH, home], cwd=home, capture_output=True, text=True
        )
    assert done.stdout == "10\n", done.stderr
