"""Which of the user's variables reach a child process."""

import os
import re
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from buildkit.errors import PreflightError
from buildkit.process import Runner

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"

#: Every child process gets these variables. They never enter a key, a record or a script.
_PASS_THROUGH = re.compile(
    r"""HOME|USER|LOGNAME|TMPDIR|TZ|XDG_(CONFIG_HOME|CONFIG_DIRS|CACHE_HOME|RUNTIME_DIR)
    |(?i:(https?|ftp|all|no)_proxy)
    |SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|NETRC|KRB5CCNAME|SSH_AUTH_SOCK|APT_CONFIG
    |PIP_(?!(USER|TARGET|PREFIX|ROOT|PYTHON|REQUIRE_VIRTUALENV)$)\w+
    |GIT_(SSH\w*|SSL_\w+|ASKPASS|PROXY_\w+|HTTP_\w+|ALLOW_PROTOCOL|CONFIG_\w+)
    |S?CCACHE_\w+
    |(SLURM|SLURMD|SBATCH|SALLOC|SRUN|PBS|PALS|SLINGSHOT)_\w+
    |(CUDA|HIP|ROCR)_VISIBLE_DEVICES
    |MODULEPATH""",
    re.VERBOSE,
)


def is_pass_through(name: str) -> bool:
    return _PASS_THROUGH.fullmatch(name) is not None


def pass_through(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if is_pass_through(name)}


def join_paths(*parts: str | Path | None) -> str:
    """A search path without repeats, or empty entries (which would mean the current folder)."""
    entries = (entry for part in parts if part for entry in str(part).split(os.pathsep))
    return os.pathsep.join(dict.fromkeys(entry for entry in entries if entry))


@dataclass(frozen=True)
class Environment:
    """The user's variables, and those that the site's modules set."""

    environ: Mapping[str, str]
    #: What the modules set. Children get these.
    from_modules: Mapping[str, str] = field(default_factory=dict)
    #: What a fresh login sets, such as $SCRATCH. Only manifests read these.
    from_login: Mapping[str, str] = field(default_factory=dict)
    #: Names that a module sets, but to which the user has given another value by hand.
    exported: frozenset[str] = frozenset()

    @property
    def variables(self) -> dict[str, str]:
        """The variables that `${NAME}` in a manifest can refer to."""
        by_hand = {name: self.environ[name] for name in self.exported}
        return {**self.from_login, **self.environ, **self.from_modules, **by_hand}

    @property
    def search_path(self) -> str:
        """The PATH for finding programs. It leaves out an active conda environment or venv."""
        own = _without_active_environments(self.environ)
        return join_paths(self.from_modules.get("PATH"), *own, SYSTEM_PATH)

    def runner(self) -> Runner:
        """Returns a runner for querying the machine's tools, with a minimal environment."""
        basics = {"PATH": self.search_path, "LC_ALL": "C"}
        return Runner({**self.from_modules, **pass_through(self.environ), **basics})

    def which(self, name: str, first: Iterable[str | Path] = ()) -> str | None:
        found = shutil.which(name, path=join_paths(*first, self.search_path))
        return self.stable_path(found) if found and "/" not in name else found

    def stable_path(self, program: str) -> str:
        """Resolves links in a program's folder, so that /bin and /usr/bin give one compile key.

        The file name is kept, because programs such as mpicc act on the name they are called by. A
        folder from a module is kept too, because the site chose a path that works on all nodes.
        """
        path = Path(program)
        if path.parent in map(Path, self.from_modules.get("PATH", "").split(os.pathsep)):
            return program
        return str(path.parent.resolve() / path.name)

    def require(self, name: str, key: str) -> str:
        """The absolute path of the program that the manifest's `key` names."""
        if found := self.which(name):
            return found
        if hidden := shutil.which(name, path=self.environ.get("PATH", "")):
            fix = f"An active conda env or venv is ignored. To use its copy, set {key} to {hidden}."
        else:
            fix = f"Install it, add its module to `modules`, or set {key} to its path."
        raise PreflightError(f"{name} ({key}) was not found.", fix=fix)


def _without_active_environments(environ: Mapping[str, str]) -> list[str]:
    active = [
        value
        for name, value in environ.items()
        if value and re.fullmatch(r"VIRTUAL_ENV|CONDA_PREFIX(_\d+)?", name)
    ]
    return [
        entry
        for entry in environ.get("PATH", "").split(os.pathsep)
        if entry.startswith("/") and not any(Path(entry).is_relative_to(root) for root in active)
    ]
